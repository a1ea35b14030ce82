//! One count of one key's hold, which is given back however its owner ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::driver::Driver;
use crate::engine::{Confirmation, Engine, Exit, Grant, Patience, Reply, Unconfirmed, Wish};
use crate::error::{Error, Obstacle, Result};
use crate::lease;
use crate::moment::Moment;
use crate::name::Name;
use crate::scope::Level;
use crate::status::{End, Interest};
use crate::store::redis::Receipt;
use crate::store::{Fault, Id, UnknownErrors};
use crate::telemetry::{Event, Label};

pub(crate) struct Claim {
    pub(crate) driver: Arc<Driver>,
    pub(crate) level: Arc<Level>,
    released: bool,
}

/// A wait for a new hold. Dropping it cancels the wait, or the grant that it led to.
struct Waiting<'a> {
    driver: &'a Driver,
    name: &'a Name,
    label: Label,
    since: Moment,
    id: Id,
}

impl Waiting<'_> {
    fn report(&self, event: Event) {
        self.driver
            .reporter
            .lock_event(self.name, self.label, event);
    }

    fn finish(self, event: impl FnOnce(Moment) -> Event) {
        let this = std::mem::ManuallyDrop::new(self);
        this.report(event(this.since));
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if !self.driver.is_inherited() {
            let now = self.driver.update(|engine| {
                engine.cancel(self.name, self.id);
                engine.now()
            });
            self.report(Event::not_acquired(None, now - self.since));
        }
    }
}

impl Claim {
    /// Waits for a new hold. Also returns whether somebody was in the way.
    pub(crate) async fn acquire(
        driver: &Arc<Driver>,
        name: &Name,
        wish: &Wish,
    ) -> Result<(Self, bool)> {
        let mut waiting = None;
        let error = loop {
            let answer = {
                let start = |engine: &mut Engine| Ok((engine.acquire(name, *wish)?, engine.now()));
                let (started, receipt) = driver.submit(name, start, Result::is_ok);
                let ((id, reply), since) = match started {
                    Ok(started) => started,
                    Err(error) => break error,
                };
                let label = wish.label;
                waiting
                    .get_or_insert_with(|| Waiting {
                        driver,
                        name,
                        label,
                        since,
                        id,
                    })
                    .id = id;
                driver.answer(reply, receipt)
            };
            let Grant { status, contended } = match answer.await {
                Some(Ok(grant)) => grant,
                Some(Err(error)) => break error,
                None => break driver.why_unanswered(),
            };

            // The caller may have been too busy to see the grant in time. The engine releases it.
            let now = Moment::now();
            match status.collect(now, Interest::Lasting) {
                Ok(()) => {
                    let Some(waiting) = waiting else { continue };
                    let (id, token) = (waiting.id, status.token);
                    waiting.finish(|since| Event::Acquired {
                        token,
                        waited: now - since,
                    });
                    let level = Level::outermost(id, status, wish.terms.kind);
                    return Ok((Self::new(driver, level), contended));
                }
                Err(End::Closed | End::Defect) => break driver.why_unanswered(),
                Err(end) if now >= wish.patience.deadline() => {
                    break too_late(end.describe(), name);
                }
                Err(_) => {}
            }
        };
        if let Some(waiting) = waiting {
            waiting.finish(|since| Event::not_acquired(Some(&error), Moment::now() - since));
        }
        Err(error)
    }

    fn new(driver: &Arc<Driver>, level: Arc<Level>) -> Self {
        Self {
            driver: driver.clone(),
            level,
            released: false,
        }
    }

    /// Re-enters the hold of a scope, once it is this caller's turn there.
    pub(crate) async fn nest(
        driver: &Arc<Driver>,
        outer: &Arc<Level>,
        wish: &Wish,
    ) -> Result<Self> {
        let (name, kind) = (&outer.status.name, outer.admit(wish.terms.kind)?);
        let waits_for_itself = outer.is_blocked_by(wish.taker, kind);
        if waits_for_itself && wish.patience != Patience::OneAttempt {
            driver
                .reporter
                .lock_event(name, wish.label, Event::WaitsForItself);
        }
        let deadline = wish.patience.deadline();
        let turn = driver.before(
            deadline,
            outer.descend(kind, wish.bare.then_some(wish.taker)),
        );
        let level = tokio::select! {
            biased;
            end = outer.status.ended() => return Err(end.error(name, false)),
            level = turn => level.flatten(),
        };
        let obstacle = if waits_for_itself {
            Obstacle::ThisTask
        } else {
            Obstacle::Sibling
        };
        Self::reenter(
            driver,
            level.ok_or_else(|| Error::busy(name, obstacle))?,
            deadline,
        )
        .await
    }

    /// Adds one to the hold count. Passing faults are retried until `deadline`.
    pub(crate) async fn reenter(
        driver: &Arc<Driver>,
        level: Arc<Level>,
        deadline: Moment,
    ) -> Result<Self> {
        driver.check_process()?;
        driver.update(|engine| engine.enter(&level.status.name, level.id));
        let claim = Self::new(driver, level);
        claim
            .confirm("re-enter", deadline, Engine::store_count)
            .await?;
        Ok(claim)
    }

    /// Has the store leave the key at least `ttl`.
    pub(crate) async fn extend(&self, ttl: Duration) -> Result<()> {
        let deadline = Moment::now() + self.driver.settings.timeout;
        self.confirm("extend", deadline, |engine, name, id| {
            engine.extend(name, id, ttl)
        })
        .await
    }

    /// Repeats a request until the store confirms it. Only the first may run past `deadline`.
    async fn confirm(&self, verb: &str, deadline: Moment, request: impl Request) -> Result<()> {
        self.driver.check_process()?;
        let first = self.send(&request);
        self.persist(verb, deadline, first, request).await
    }

    fn send(&self, request: &impl Request) -> (Reply<Confirmation>, Option<Receipt>) {
        let Level { id, status, .. } = &*self.level;
        self.driver.submit(
            &status.name,
            |engine| request(engine, &status.name, *id),
            |_| true,
        )
    }

    /// Like `confirm`, once the first request has been `sent`.
    async fn persist(
        &self,
        verb: &str,
        deadline: Moment,
        mut sent: (Reply<Confirmation>, Option<Receipt>),
        request: impl Request,
    ) -> Result<()> {
        let (status, timeout) = (&self.level.status, self.driver.settings.timeout);
        let mut limit = deadline.max(Moment::now() + timeout);
        let (mut fault, mut unknown_errors) = (Fault::timeout(timeout), UnknownErrors::default());
        for failures in 1.. {
            let answer = self.driver.answer(sent.0, sent.1);
            let answer = self.driver.before(limit, answer).await.flatten();
            let now = Moment::now();
            if let Some(end) = status.end(now) {
                return Err(end.error(&status.name, false));
            }
            match answer {
                Some(Ok(())) => return Ok(()),
                Some(Err(Unconfirmed::Ended(end))) => return Err(end.error(&status.name, false)),
                Some(Err(Unconfirmed::Failed(latest))) => fault = latest,
                None => break,
            }
            let retry_at = now + lease::backoff(failures);
            if !fault.is_passing()
                || retry_at >= deadline
                || unknown_errors.record(&fault, now) >= timeout
            {
                break;
            }
            self.driver.sleep_until(retry_at).await;
            (sent, limit) = (self.send(&request), deadline);
        }
        Err(fault.error(verb, &status.name))
    }

    pub(crate) async fn release(mut self) -> Result<()> {
        let Level { id, status, .. } = &*self.level;
        self.released = true;
        if self.driver.is_inherited() {
            return Err(End::Forked.error(&status.name, true));
        }
        let mut reply = None;
        let answer = || {
            let (answer, receiver) = oneshot::channel();
            reply = Some(receiver);
            Some(answer)
        };
        let exit = |engine: &mut Engine| engine.exit(&status.name, *id, answer);
        let waits = |exit: &Exit| matches!(exit, Exit::Releasing | Exit::StillHeld);
        let (exit, receipt) = self.driver.submit(&status.name, exit, waits);
        match (exit, reply) {
            (Exit::HandedOver, _) => return Ok(()),
            (Exit::Releasing, Some(reply)) => {
                return match self.driver.answer(reply, receipt).await {
                    Some(Ok(())) => Ok(()),
                    Some(Err(Unconfirmed::Ended(end))) => Err(end.error(&status.name, true)),
                    Some(Err(Unconfirmed::Failed(fault))) => Err(fault.error_while(format_args!(
                        "the release of lock {:?} goes on in the background",
                        status.name
                    ))),
                    None => Err(self.driver.why_unanswered()),
                };
            }
            (Exit::StillHeld, Some(reply)) => {
                let deadline = Moment::now() + self.driver.settings.timeout;
                let stored =
                    self.persist("release", deadline, (reply, receipt), Engine::store_count);
                match Box::pin(stored).await {
                    Err(Error::Lost { .. }) => {}
                    result => return result,
                }
            }
            _ => {}
        }
        match status.end(Moment::now()) {
            // The last other guard was released meanwhile.
            Some(End::Released) | None => Ok(()),
            Some(end) => Err(end.error(&status.name, true)),
        }
    }
}

/// The error for a wait whose grant ended before the caller had it. No hold was lost: none began.
pub(crate) fn too_late(reason: &str, name: &str) -> Error {
    Fault::passing(format_args!(
        "the grant ended before it could be used: {reason}"
    ))
    .error("acquire", name)
}

/// Has the engine make one attempt at something for a hold.
trait Request: Fn(&mut Engine, &Name, Id) -> Reply<Confirmation> {}

impl<F: Fn(&mut Engine, &Name, Id) -> Reply<Confirmation>> Request for F {}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.released && !self.driver.is_inherited() {
            self.driver
                .update(|engine| engine.exit(&self.level.status.name, self.level.id, || None));
        }
    }
}
