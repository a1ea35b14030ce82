//! A circuit breaker: it spaces out attempts on a connection or a quorum that keeps failing, and turns away
//! most new acquires meanwhile.
//!
//! Each acquire that may have run needs a release later, so an outage must not be fed with them.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use crate::locked;
use crate::moment::Moment;
use crate::store::{Fault, Outcome};

/// Failures must go on for this long before acquires are turned away. One reset is no outage.
const TRIPS_AFTER: Duration = Duration::from_millis(250);
/// The pause between attempts is half the time that they have been failing, up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How many batches of acquires may try a failing connection at once.
const PROBES: usize = 4;
/// How long the others wait for a probe to succeed.
const PROBE_WAIT: Duration = Duration::from_millis(40);

pub(super) struct Breaker {
    /// How long the last failure says something about the present.
    memory: Duration,
    failing: Mutex<Option<Failing>>,
    probes: Semaphore,
    recovered: Notify,
}

/// The failures since the last success.
struct Failing {
    since: Moment,
    latest: Moment,
    fault: Fault,
    retry_at: Moment,
}

impl Breaker {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            memory: 2 * timeout + LONGEST_PAUSE,
            failing: Mutex::new(None),
            probes: Semaphore::new(PROBES),
            recovered: Notify::new(),
        }
    }

    /// Lets acquires pass, as a probe if need be, or gives the fault to answer them with.
    pub(super) async fn admit(&self) -> Result<Option<SemaphorePermit<'_>>, Fault> {
        let recovered = self.recovered.notified();
        if self.tripped_by().is_none() {
            return Ok(None);
        }
        if let Ok(probe) = self.probes.try_acquire() {
            return Ok(Some(probe));
        }
        let _ = tokio::time::timeout(PROBE_WAIT, recovered).await;
        self.tripped_by().map_or(Ok(None), Err)
    }

    fn tripped_by(&self) -> Option<Fault> {
        let failing = locked(&self.failing);
        let failing = failing.as_ref()?;
        let tripped = failing.latest - failing.since >= TRIPS_AFTER
            && Moment::now() - failing.latest < self.memory;
        tripped.then(|| failing.fault.clone().before_sending())
    }

    /// Waits until the next attempt is due.
    pub(super) async fn pause(&self) {
        let recovered = self.recovered.notified();
        let retry_at = locked(&self.failing).as_ref().map(|state| state.retry_at);
        if let Some(retry_at) = retry_at.filter(|at| *at > Moment::now()) {
            let _ = tokio::time::timeout_at(retry_at.instant(), recovered).await;
        }
    }

    pub(super) fn is_failing(&self) -> bool {
        locked(&self.failing).is_some()
    }

    /// Records a batch that was `sent` then. It failed if each request met a fault that `counts`.
    pub(super) fn record(
        &self,
        sent: Moment,
        outcomes: &[Outcome],
        counts: impl Fn(&Fault) -> bool,
    ) {
        let failed = |outcome: &Outcome| outcome.fault().is_some_and(&counts);
        match outcomes.first().and_then(Outcome::fault) {
            Some(fault) if outcomes.iter().all(failed) => self.record_failure(sent, fault),
            _ => self.record_success(),
        }
    }

    pub(super) fn record_success(&self) {
        if locked(&self.failing).take().is_some() {
            self.recovered.notify_waiters();
        }
    }

    /// The length of the attempt itself counts as a pause.
    fn record_failure(&self, sent: Moment, fault: &Fault) {
        let (now, mut failing) = (Moment::now(), locked(&self.failing));
        let since = failing.as_ref().map_or(sent, |failing| failing.since);
        let pause = ((now - since) / 2).min(LONGEST_PAUSE);
        *failing = Some(Failing {
            since,
            latest: now,
            fault: fault.clone(),
            retry_at: sent + pause.mul_f32(0.5 + fastrand::f32() / 2.0),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_lasting_failure_turns_acquires_away_and_only_beyond_the_probes() {
        let breaker = Breaker::new(Duration::from_secs(60));
        let (first_sent, fault) = (Moment::now(), Fault::passing("reset").after_sending());
        tokio::time::sleep(TRIPS_AFTER).await;
        assert!(breaker.admit().await.unwrap().is_none());

        breaker.record_failure(first_sent, &fault);
        let mut probes = Vec::new();
        for _ in 0..PROBES {
            probes.push(breaker.admit().await.unwrap().unwrap());
        }
        assert!(!breaker.admit().await.unwrap_err().may_have_run);

        breaker.record_success();
        assert!(breaker.admit().await.unwrap().is_none());
    }
}
