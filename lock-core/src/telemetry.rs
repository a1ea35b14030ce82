//! Log events and metrics. Metrics carry a lock's label and never its key, which has no bound.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use crate::error::Error;
use crate::status::End;
use crate::store::{ClientEvent, Fault};

pub(crate) type Label = &'static str;

pub(crate) const NO_LABEL: Label = "unlabelled";

#[derive(Debug)]
pub(crate) enum Event {
    Acquired {
        token: u64,
        waited: Duration,
    },
    NotAcquired {
        outcome: &'static str,
        waited: Duration,
    },
    Ended {
        end: End,
        held: Duration,
    },
    /// A release found that the hold had been lost.
    FoundLost,
    RenewalFailed {
        fault: Fault,
        in_a_row: u32,
    },
    ReleaseFailed(Fault),
    LongWait(Duration),
    LongHold(Duration),
    WaitsForItself,
}

impl Event {
    /// A wait ended with `error`, or was dropped.
    pub(crate) fn not_acquired(error: Option<&Error>, waited: Duration) -> Self {
        let outcome = match error {
            None => "cancelled",
            Some(Error::Busy { .. }) => "busy",
            Some(Error::Closed { .. }) => "closed",
            Some(Error::Rejected { .. } | Error::Invalid { .. }) => "rejected",
            Some(Error::Unavailable { .. } | Error::Lost { .. }) => "unavailable",
        };
        Self::NotAcquired { outcome, waited }
    }

    /// False for the events of every hold while nothing records them.
    pub(crate) fn may_be_heard(&self) -> bool {
        !self.is_routine()
            || cfg!(feature = "metrics")
            || LevelFilter::current() >= LevelFilter::DEBUG
    }

    fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Acquired { .. }
                | Self::NotAcquired { .. }
                | Self::Ended {
                    end: End::Released,
                    ..
                }
        )
    }

    /// Whether only a caller's own thread raises it, about its own call.
    pub(crate) fn is_part_of_a_call(&self) -> bool {
        self.is_routine() || matches!(self, Self::WaitsForItself)
    }

    pub(crate) fn counts(&self) -> Counts {
        Counts {
            holds_ended: matches!(self, Self::Ended { .. }).into(),
            losses: self.loss().is_some().into(),
            renewal_failures: matches!(self, Self::RenewalFailed { .. }).into(),
        }
    }

    /// Only for the reporter. Metrics come first, so that a subscriber's panic costs no count.
    pub(crate) fn report(&self, key: &str, label: Label) {
        #[cfg(feature = "metrics")]
        self.measure(label);
        self.log(key, label);
    }

    fn loss(&self) -> Option<End> {
        match self {
            Self::Ended { end, .. } if end.is_loss() => Some(*end),
            Self::FoundLost => Some(End::Removed),
            _ => None,
        }
    }

    fn log(&self, key: &str, label: Label) {
        macro_rules! log {
            ($level:ident, $($rest:tt)*) => { tracing::$level!(target: "lock_core", key, label, $($rest)*) };
        }
        match self {
            Self::Acquired { token, waited } => log!(debug, token, ?waited, "acquired"),
            Self::NotAcquired { outcome, waited } => log!(debug, outcome, ?waited, "not acquired"),
            Self::Ended { end, held } if !end.is_loss() => log!(debug, ?held, "released"),
            Self::Ended { .. } | Self::FoundLost => {
                log!(warn, reason = self.loss().map(End::describe), "lock lost")
            }
            Self::RenewalFailed { fault, in_a_row: 1 } => {
                log!(warn, %fault, "renewal failed; retrying until the lease ends")
            }
            Self::RenewalFailed { fault, in_a_row } => {
                log!(debug, %fault, in_a_row, "renewal failed again")
            }
            Self::ReleaseFailed(fault) => log!(warn, %fault, "release not confirmed"),
            Self::LongWait(waited) => log!(warn, ?waited, "still waiting for the lock"),
            Self::LongHold(held) => log!(warn, ?held, "still holding the lock"),
            Self::WaitsForItself => {
                log!(
                    warn,
                    "this task waits for a lock that it holds; nest with `Guard::reenter` or `Guard::scope`"
                );
            }
        }
    }

    #[cfg(feature = "metrics")]
    fn measure(&self, label: Label) {
        let wait_ended = |outcome: &'static str, waited: &Duration| {
            metrics::counter!("lock_acquires_total", "lock" => label, "outcome" => outcome)
                .increment(1);
            metrics::histogram!("lock_wait_seconds", "lock" => label).record(*waited);
        };
        match self {
            Self::Acquired { waited, .. } => {
                wait_ended("acquired", waited);
                metrics::gauge!("lock_held", "lock" => label).increment(1);
            }
            Self::NotAcquired { outcome, waited } => wait_ended(outcome, waited),
            Self::Ended { held, .. } => {
                metrics::histogram!("lock_hold_seconds", "lock" => label).record(*held);
            }
            _ => {}
        }
        self.counts().measure(label);
    }
}

/// What must reach the metrics even if the events themselves are skipped.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    holds_ended: u32,
    pub(crate) losses: u64,
    renewal_failures: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.holds_ended = self.holds_ended.saturating_add(more.holds_ended);
        self.losses += more.losses;
        self.renewal_failures += more.renewal_failures;
    }
}

#[cfg(feature = "metrics")]
impl Counts {
    fn measure(self, label: Label) {
        if self.holds_ended > 0 {
            metrics::gauge!("lock_held", "lock" => label).decrement(self.holds_ended);
        }
        for (name, count) in [
            ("lock_losses_total", self.losses),
            ("lock_renewal_failures_total", self.renewal_failures),
        ] {
            if count > 0 {
                metrics::counter!(name, "lock" => label).increment(count);
            }
        }
    }
}

pub(crate) fn report_skipped(events: u64, _counts: BTreeMap<Label, Counts>) {
    #[cfg(feature = "metrics")]
    _counts
        .into_iter()
        .for_each(|(label, counts)| counts.measure(label));
    tracing::warn!(target: "lock_core", events, "the log fell behind, and events were skipped");
}

pub(crate) fn log_client_event(event: &ClientEvent) {
    macro_rules! log {
        ($level:ident, $($rest:tt)*) => { tracing::$level!(target: "lock_core", $($rest)*) };
    }
    match event {
        ClientEvent::MayEvict { server, policy } => {
            log!(
                warn,
                server,
                policy,
                "Redis may evict held locks; set maxmemory-policy to noeviction"
            )
        }
        ClientEvent::IgnoredInUrl(warning) => log!(warn, "{warning}"),
        ClientEvent::NoNotices(fault) => {
            log!(warn, %fault, "no wake-up notices; waiters poll until they are back")
        }
        ClientEvent::NoSentinelEvents(fault) => {
            log!(debug, %fault, "polling a sentinel that sends no events")
        }
        ClientEvent::NoRedissonNotices(fault) => {
            log!(debug, %fault, "polling for Redisson's releases")
        }
        ClientEvent::TaskPanicked { task, cause } => {
            log!(error, task, cause, "a task of the lock client panicked")
        }
    }
}

#[cfg(feature = "metrics")]
pub(crate) fn start_counters(label: Label) {
    for name in ["lock_losses_total", "lock_renewal_failures_total"] {
        metrics::counter!(name, "lock" => label).increment(0);
    }
    for outcome in [
        "acquired",
        "busy",
        "cancelled",
        "closed",
        "rejected",
        "unavailable",
    ] {
        metrics::counter!("lock_acquires_total", "lock" => label, "outcome" => outcome)
            .increment(0);
    }
}

/// Tells the installed recorder what the metrics mean.
#[cfg(feature = "metrics")]
pub(crate) fn describe_metrics() {
    use metrics::{Unit, describe_counter, describe_gauge, describe_histogram};

    describe_counter!(
        "lock_acquires_total",
        "Waits for a lock that have ended, by outcome"
    );
    describe_counter!("lock_losses_total", "Holds that ended before their release");
    describe_counter!(
        "lock_renewal_failures_total",
        "Renewals that Redis did not confirm"
    );
    describe_gauge!("lock_held", "Locks that this process holds");
    describe_histogram!(
        "lock_wait_seconds",
        Unit::Seconds,
        "How long waits for a lock took"
    );
    describe_histogram!(
        "lock_hold_seconds",
        Unit::Seconds,
        "How long locks were held"
    );
}
