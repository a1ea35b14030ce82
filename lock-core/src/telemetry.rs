//! Log events and metrics. Metrics carry a lock's label and never its key, which has no bound.

use std::time::Duration;

use crate::error::Error;
use crate::status::End;
use crate::store::Fault;

pub(crate) type Label = &'static str;

pub(crate) const NO_LABEL: Label = "unlabelled";

pub(crate) fn acquired(key: &str, label: Label, token: u64, waited: Duration) {
    tracing::debug!(target: "lock_core", key, label, token, ?waited, "acquired");
    #[cfg(feature = "metrics")]
    {
        record_wait(label, "acquired", waited);
        metrics::gauge!("lock_held", "lock" => label).increment(1);
    }
}

/// A wait ended with `error`, or was dropped.
pub(crate) fn not_acquired(key: &str, label: Label, error: Option<&Error>, waited: Duration) {
    let outcome = match error {
        None => "cancelled",
        Some(Error::Busy { .. }) => "busy",
        Some(Error::Closed { .. }) => "closed",
        Some(Error::Rejected { .. } | Error::Invalid { .. }) => "rejected",
        Some(Error::Unavailable { .. } | Error::Lost { .. }) => "unavailable",
    };
    tracing::debug!(target: "lock_core", key, label, outcome, ?waited, "not acquired");
    #[cfg(feature = "metrics")]
    record_wait(label, outcome, waited);
}

#[cfg(feature = "metrics")]
fn record_wait(label: Label, outcome: &'static str, waited: Duration) {
    metrics::counter!("lock_acquires_total", "lock" => label, "outcome" => outcome).increment(1);
    metrics::histogram!("lock_wait_seconds", "lock" => label).record(waited);
}

pub(crate) fn ended(key: &str, label: Label, end: End, held: Duration) {
    if end == End::Released {
        tracing::debug!(target: "lock_core", key, label, ?held, "released");
    } else {
        lost(key, label, end);
    }
    #[cfg(feature = "metrics")]
    {
        metrics::histogram!("lock_hold_seconds", "lock" => label).record(held);
        metrics::gauge!("lock_held", "lock" => label).decrement(1);
    }
}

pub(crate) fn lost(key: &str, label: Label, end: End) {
    tracing::warn!(target: "lock_core", key, label, reason = end.describe(), "lock lost");
    #[cfg(feature = "metrics")]
    metrics::counter!("lock_losses_total", "lock" => label).increment(1);
}

/// Only the first of several faults in a row is a warning.
pub(crate) fn renewal_failed(key: &str, label: Label, fault: &Fault, in_a_row: u32) {
    if in_a_row == 1 {
        tracing::warn!(target: "lock_core", key, label, %fault, "renewal failed; retrying until the lease ends");
    } else {
        tracing::debug!(target: "lock_core", key, label, %fault, in_a_row, "renewal failed again");
    }
    #[cfg(feature = "metrics")]
    metrics::counter!("lock_renewal_failures_total", "lock" => label).increment(1);
}

pub(crate) fn long_wait(key: &str, label: Label, waited: Duration) {
    tracing::warn!(target: "lock_core", key, label, ?waited, "still waiting for the lock");
}

pub(crate) fn long_hold(key: &str, label: Label, held: Duration) {
    tracing::warn!(target: "lock_core", key, label, ?held, "still holding the lock");
}

pub(crate) fn waits_for_itself(key: &str) {
    tracing::warn!(
        target: "lock_core",
        key,
        "this task waits for a lock that it holds; nest with `Guard::reenter` or `Guard::scope`"
    );
}
