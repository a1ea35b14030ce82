//! The log lines. Only the reporter calls this.

use crate::engine::{LockEvent, Overrun};
use crate::model::{EndReason, Label};
use crate::protocol::ClientEvent;
use crate::util::one_line;

macro_rules! log {
    ($level:ident, $($rest:tt)*) => { tracing::$level!(target: "lock_core", $($rest)*) };
}

pub(super) fn lock_event(key: &str, label: Label, event: &LockEvent) {
    macro_rules! log_lock {
        ($level:ident, $($rest:tt)*) => { log!($level, key, label, $($rest)*) };
    }
    let lost = |reason: EndReason| log_lock!(warn, reason = &*reason.describe(), "lock lost");
    match event {
        LockEvent::Acquired { token, waited } => log_lock!(debug, token, ?waited, "acquired"),
        LockEvent::NotAcquired { outcome, waited } => {
            log_lock!(debug, outcome, ?waited, "not acquired")
        }
        LockEvent::Ended { reason, held } => match reason {
            _ if reason.is_loss() => lost(*reason),
            EndReason::Detached => log_lock!(debug, ?held, "detached"),
            _ => log_lock!(debug, ?held, "released"),
        },
        LockEvent::FoundLost => lost(EndReason::Removed),
        LockEvent::RenewalFailed { error, in_a_row: 1 } => {
            log_lock!(warn, fault = %error, "renewal failed; retrying until the lease ends")
        }
        LockEvent::RenewalFailed { error, in_a_row } => {
            log_lock!(debug, fault = %error, in_a_row, "renewal failed again")
        }
        LockEvent::ReleaseFailed(error) => log_lock!(warn, fault = %error, "release not confirmed"),
        LockEvent::LongWait(overrun) => in_its_span(overrun, || {
            let (site, waited) = (one_line(overrun.site), overrun.length);
            log_lock!(warn, site, ?waited, "still waiting for the lock")
        }),
        LockEvent::LongHold(overrun) => in_its_span(overrun, || {
            let (site, token, held) = (one_line(overrun.site), overrun.token, overrun.length);
            log_lock!(warn, site, token, ?held, "still holding the lock")
        }),
        LockEvent::Deadlock(cycle) => log_lock!(warn, %cycle, "deadlock; this wait gives way"),
        LockEvent::WaitsForItself => {
            let advice = "nest with `Guard::reenter` or `Guard::scope`";
            log_lock!(warn, "this task waits for a lock that it holds; {advice}")
        }
    }
}

fn in_its_span(overrun: &Overrun, log: impl FnOnce()) {
    match overrun.warnings.upgrade() {
        Some(warnings) => warnings.span.in_scope(log),
        None => log(),
    }
}

pub(super) fn client_event(event: &ClientEvent) {
    match event {
        ClientEvent::MayEvict { server, policy } => {
            let advice = "set maxmemory-policy to noeviction";
            log!(warn, server, policy, "Redis may evict held locks; {advice}")
        }
        ClientEvent::Grace {
            server,
            incident,
            left,
        } => {
            let (what, remedy, cause) = (incident.describe(), incident.remedy(), incident.name());
            log!(
                warn,
                server,
                cause,
                ?left,
                "{what}; new locks wait out its grace, until any earlier holder has stopped{remedy}"
            )
        }
        ClientEvent::Unvouched(error) => {
            log!(warn, fault = %error, "the primary is in doubt; its locks end unless that clears")
        }
        ClientEvent::PartlyDenied(error) => {
            log!(warn, fault = %error, "Redis denies a key or a command; some locks may be refused")
        }
        ClientEvent::IgnoredInUrl(warning) => log!(warn, "{}", one_line(warning)),
        ClientEvent::NotConnected(error) => {
            log!(warn, fault = %error, "not connected yet; trying on in the background")
        }
        ClientEvent::NoCredentials(error) => {
            log!(warn, fault = %error, "no new credentials; open connections stay in use")
        }
        #[cfg(feature = "tls-no-provider")]
        ClientEvent::NoCertificates(error) => {
            log!(warn, fault = %error, "no new certificates; the last ones stay in use")
        }
        ClientEvent::NoSentinel { primary, error } => {
            log!(warn, primary, fault = %error, "no sentinel answers; a failover would go unseen")
        }
        ClientEvent::SentinelsNotBelieved { primary, named } => {
            let advice = "it takes a later epoch, or a majority";
            log!(
                warn,
                primary,
                named,
                "too few sentinels name another primary; {advice}"
            )
        }
        ClientEvent::NoNotices(error) => {
            log!(warn, fault = %error, "no wake-up notices; waiters poll until they are back")
        }
        ClientEvent::Polling { what, error } => log!(debug, fault = %error, "polling {what}"),
        ClientEvent::TaskPanicked { task, cause } => {
            log!(error, task, cause, "a task of the lock client panicked")
        }
        ClientEvent::Skipped { events } => {
            log!(warn, events, "the log fell behind, and events were skipped")
        }
    }
}
