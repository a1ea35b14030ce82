//! Waiting for one key: for a new hold, or for admission to the hold of an enclosing scope.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::key_guard::KeyGuard;
use super::scope::Level;
use crate::engine::{AcquireRequest, Grant, LockEvent, Wait};
use crate::model::{EndReason, Error, HoldState, Interest, Name, Obstacle, Result};
use crate::protocol::{StoreError, WaiterId};
use crate::runtime::Driver;
use crate::util::Timestamp;

/// A wait in the engine. Dropping it cancels the wait, or the grant that it led to.
pub(super) struct Waiting<'a> {
    driver: &'a Arc<Driver>,
    name: &'a Name,
    request: &'a AcquireRequest,
    id: WaiterId,
}

impl<'a> Waiting<'a> {
    pub(super) fn new(
        driver: &'a Arc<Driver>,
        name: &'a Name,
        request: &'a AcquireRequest,
        id: WaiterId,
    ) -> Self {
        Self {
            driver,
            name,
            request,
            id,
        }
    }

    /// Ends with a grant that was collected at `now`.
    pub(super) fn succeed(self, now: Timestamp, state: Arc<HoldState>) -> KeyGuard {
        let (waiting, token) = (ManuallyDrop::new(self), state.token);
        let level = Level::outermost(waiting.driver, waiting.id, state, waiting.request);
        let waited = now - waiting.request.started;
        waiting.report(LockEvent::Acquired { token, waited });
        KeyGuard::new(level)
    }

    pub(super) fn fail(self, error: Error) -> Error {
        let now = self.driver.now();
        ManuallyDrop::new(self).report_failure(now, Some(&error));
        error
    }

    /// Ends with no report, since another wait for the same key follows.
    pub(super) fn forget(self) {
        std::mem::forget(self);
    }

    fn report(&self, event: LockEvent) {
        self.driver
            .reporter
            .lock_event(self.name, self.request.label, event);
    }

    fn report_failure(&self, now: Timestamp, error: Option<&Error>) {
        let outcome = match error {
            None => "cancelled",
            Some(Error::Busy { .. } | Error::Lost { .. }) => "busy",
            Some(Error::Closed { .. }) => "closed",
            Some(Error::Rejected { .. } | Error::Invalid { .. }) => "rejected",
            Some(Error::Unavailable { .. }) => "unavailable",
        };
        let waited = now - self.request.started;
        self.report(LockEvent::NotAcquired { outcome, waited });
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if !self.driver.is_inherited() {
            let now = self.driver.change(|engine| {
                engine.cancel(self.name, self.id);
                engine.now()
            });
            self.report_failure(now, None);
        }
    }
}

/// Waits for a new hold. Also returns whether somebody was in the way.
pub(super) async fn acquire(
    driver: &Arc<Driver>,
    name: &Name,
    request: &Arc<AcquireRequest>,
) -> Result<(KeyGuard, bool)> {
    // In this order, a cancelled task drops its answer first, and so is not woken by its own cancellation.
    let (mut waiting, mut answer) = {
        let (id, answer) = driver.acquire(name, request)?;
        (Waiting::new(driver, name, request, id), answer)
    };
    let error = loop {
        let Grant { state, contended } = match (&mut answer).await {
            Some(Ok(grant)) => grant,
            Some(Err(error)) => break *error,
            None => break driver.why_unanswered(),
        };
        // The caller may have been too busy to see the grant in time. The engine has then released it.
        let now = driver.now();
        match state.collect(now, Interest::Lasting) {
            Ok(()) => return Ok((waiting.succeed(now, state), contended)),
            Err(EndReason::Closed | EndReason::Defect) => break driver.why_unanswered(),
            // A resume asks again, to learn what has become of its key.
            Err(reason) if request.wait.is_over(now) && request.resumes.is_none() => {
                break too_late(&reason.describe(), name);
            }
            Err(_) => match driver.acquire(name, &request.repeated()) {
                Ok(again) => (waiting.id, answer) = again,
                Err(error) => break error,
            },
        }
    };
    Err(waiting.fail(error))
}

/// Re-enters the hold of a scope, once its other futures have let this one in. The caller must have
/// the entry confirmed.
pub(super) async fn reenter(
    driver: &Arc<Driver>,
    outer: &Arc<Level>,
    request: &AcquireRequest,
) -> Result<KeyGuard> {
    let (name, kind) = (&outer.state.name, outer.admit(&request.options)?);
    let waits_for_itself = outer.is_blocked_by(request.task, kind);
    if waits_for_itself && request.wait != Wait::OneAttempt {
        driver
            .reporter
            .lock_event(name, request.label, LockEvent::WaitsForItself);
    }
    let descent = outer.descend(kind, request.unscoped.then_some(request.task));
    let level = tokio::select! {
        biased;
        reason = outer.state.ended(|| driver.now()) => return Err(reason.error(name, false)),
        level = driver.before(request.wait.deadline(), descent) => level.flatten(),
    };
    let obstacle = if waits_for_itself {
        Obstacle::ThisTask
    } else {
        Obstacle::Sibling
    };
    let level = level.ok_or_else(|| Error::busy(name, obstacle))?;
    let guard = KeyGuard::enter(level)?;
    // Until it was counted, the hold could be downgraded.
    outer.admit(&request.options)?;
    Ok(guard)
}

/// The error for a wait whose grant ended before the caller had it. No hold was lost: none began.
pub(super) fn too_late(reason: &str, name: &str) -> Error {
    let error = StoreError::transient(format_args!(
        "the grant ended before it could be used: {reason}"
    ));
    error.to_error("acquire", name)
}
