//! Log events and metrics. Metrics carry a lock's label and never its key, which has no bound.

use std::time::Duration;

use tracing::level_filters::LevelFilter;

use crate::error::Error;
use crate::status::End;
use crate::store::Fault;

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
        let routine = matches!(
            self,
            Self::Acquired { .. }
                | Self::Ended {
                    end: End::Released,
                    ..
                }
        );
        !routine || cfg!(feature = "metrics") || LevelFilter::current() >= LevelFilter::DEBUG
    }

    /// Runs the user's subscriber and recorder, so it is never called with the engine locked.
    pub(crate) fn report(&self, key: &str, label: Label) {
        self.log(key, label);
        #[cfg(feature = "metrics")]
        self.measure(label);
    }

    fn loss(&self) -> Option<End> {
        match self {
            Self::Ended { end, .. } if *end != End::Released => Some(*end),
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
            Self::Ended {
                end: End::Released,
                held,
            } => log!(debug, ?held, "released"),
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
                metrics::gauge!("lock_held", "lock" => label).decrement(1);
            }
            Self::RenewalFailed { .. } => {
                metrics::counter!("lock_renewal_failures_total", "lock" => label).increment(1)
            }
            _ => {}
        }
        if self.loss().is_some() {
            metrics::counter!("lock_losses_total", "lock" => label).increment(1);
        }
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
