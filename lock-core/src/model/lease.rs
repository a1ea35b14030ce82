//! The arithmetic of leases and retries. No I/O.

use std::time::Duration;

use crate::util::Timestamp;

/// The longest that a waiter goes without asking.
pub(crate) const POLL: Duration = Duration::from_secs(1);

/// For how long after a request the store takes its sender for alive. `scripts/lib/queue.lua` says so too.
pub(crate) const HEARTBEAT: Duration = Duration::from_millis(2500);

/// What a holder gives up of `ttl`: 1% for clocks that run at different rates, and 2 ms because
/// Redis counts whole milliseconds.
pub(crate) fn drift(ttl: Duration) -> Duration {
    ttl / 100 + Duration::from_millis(2)
}

/// Until when a holder may count on a confirmed request. Redis started `ttl` no sooner than `sent`.
pub(crate) fn deadline(sent: Timestamp, ttl: Duration) -> Timestamp {
    sent + ttl.saturating_sub(drift(ttl))
}

/// The expiry to ask for, so that `wanted` remains after the drift allowance.
pub(crate) fn ttl_leaving(wanted: Duration) -> Duration {
    wanted + wanted / 99 + Duration::from_millis(3)
}

/// A third of the lease after `sent`, rounded down so that renewals gather into batches.
pub(crate) fn next_renewal(sent: Timestamp, lease: Duration) -> Timestamp {
    (sent + lease / 3).rounded_down(lease / 256)
}

/// How long a renewal may go unanswered before its connection is replaced: soon enough for the next
/// renewal to have a new one.
pub(crate) fn renewal_patience(lease: Duration) -> Duration {
    (lease / 4).max(Duration::from_millis(100))
}

/// The pause after `failures` in a row: about 10 ms, doubling up to half a second. `jitter` is 0 to 1.
pub(crate) fn backoff(failures: u32, jitter: f32) -> Duration {
    let most = Duration::from_millis(8 << failures.min(6));
    most / 2 + (most / 2).mul_f32(jitter)
}

/// When to ask again for a lock that may be free in `hint`. The floor grows with the time already
/// `waited`, since a short lease that is being renewed is always about to expire.
pub(crate) fn poll_delay(hint: Option<Duration>, waited: Duration) -> Duration {
    let hint = hint.unwrap_or(POLL);
    if hint.is_zero() {
        return hint;
    }
    hint.clamp((waited / 4).min(POLL / 2), POLL)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::options::MAX_LEASE;

    fn leases() -> impl Strategy<Value = Duration> {
        let longest = u64::try_from(MAX_LEASE.as_micros()).unwrap();
        prop_oneof![10_000..2_000_000u64, 10_000..=longest].prop_map(Duration::from_micros)
    }

    fn moments() -> impl Strategy<Value = Timestamp> {
        (0..1u64 << 60).prop_map(|nanos| Timestamp::START + Duration::from_nanos(nanos))
    }

    proptest! {
        #![proptest_config(crate::util::seeded(1000))]

        #[test]
        fn a_holder_gives_up_before_a_server_whose_clock_is_one_percent_fast(sent in moments(), ttl in leases()) {
            let on_the_server = (ttl - Duration::from_millis(1)).div_f64(1.01);
            prop_assert!(deadline(sent, ttl) < sent + on_the_server);
        }

        #[test]
        fn two_renewals_fall_before_the_deadline(sent in moments(), lease in leases()) {
            let first = next_renewal(sent, lease);
            prop_assert!(sent + lease / 4 < first && first <= sent + lease / 3);
            prop_assert!(next_renewal(first, lease) < deadline(sent, lease));
        }

        #[test]
        fn an_extension_leaves_what_was_wanted(sent in moments(), wanted in leases()) {
            prop_assert!(deadline(sent, ttl_leaving(wanted)) >= sent + wanted);
        }

        #[test]
        fn polls_keep_the_heartbeat_and_calm_down(hint in leases(), waited in leases()) {
            let delay = poll_delay(Some(hint), waited);
            prop_assert!(delay <= POLL);
            prop_assert!(waited < 2 * POLL || delay >= POLL / 2);
        }

        #[test]
        fn retries_neither_spin_nor_stall(failures in any::<u32>(), jitter in 0f32..1.0) {
            prop_assert!((Duration::from_millis(4)..=Duration::from_millis(512)).contains(&backoff(failures, jitter)));
        }
    }

    #[test]
    fn an_endless_wait_never_ends() {
        assert_eq!(Timestamp::now().checked_add(Duration::MAX), None);
    }
}
