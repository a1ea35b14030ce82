//! One count of one key's hold, which is given back however its owner ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::driver::Driver;
use crate::engine::{Engine, Exit, Patience, Reply, Wish};
use crate::error::{Error, Obstacle, Result};
use crate::lease;
use crate::moment::Moment;
use crate::name::Name;
use crate::scope::Level;
use crate::status::End;
use crate::store::redis::Receipt;
use crate::store::{Fault, Id};
use crate::telemetry::Event;

pub(crate) struct Claim {
    pub(crate) driver: Arc<Driver>,
    pub(crate) level: Arc<Level>,
    released: bool,
}

/// Cancels a wait, or the grant that it led to, unless it is forgotten first.
struct Waiting<'a> {
    driver: &'a Driver,
    name: &'a Name,
    id: Id,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.driver
            .update(|engine| engine.cancel(self.name, self.id));
    }
}

impl Claim {
    /// Waits for a new hold.
    pub(crate) async fn acquire(driver: &Arc<Driver>, name: &Name, wish: &Wish) -> Result<Self> {
        loop {
            let (waiting, answer) = {
                let (started, receipt) =
                    driver.submit(name, |engine| engine.acquire(name, *wish), Result::is_ok);
                let (id, reply) = started?;
                (Waiting { driver, name, id }, driver.answer(reply, receipt))
            };
            let answer = answer.await.ok_or(Error::Closed {})?;
            let id = waiting.id;
            std::mem::forget(waiting);
            let status = answer?;

            // The caller may have been too busy to see the grant in time. The engine releases it.
            let now = Moment::now();
            match status.end(now) {
                None => {
                    return Ok(Self::new(
                        driver,
                        Level::outermost(id, status, wish.terms.kind),
                    ));
                }
                Some(End::Closed) => return Err(Error::Closed {}),
                Some(end) if now >= wish.patience.deadline() => {
                    return Err(too_late(end.describe(), name));
                }
                Some(_) => {}
            }
        }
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
            Event::WaitsForItself.report(name, wish.label);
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
        let first = self.send(&request);
        self.persist(verb, deadline, first, request).await
    }

    fn send(&self, request: &impl Request) -> (Reply<()>, Option<Receipt>) {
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
        mut sent: (Reply<()>, Option<Receipt>),
        request: impl Request,
    ) -> Result<()> {
        let (status, timeout) = (&self.level.status, self.driver.settings.timeout);
        let mut limit = deadline.max(Moment::now() + timeout);
        let mut result = None;
        for failures in 1.. {
            let answer = self.driver.answer(sent.0, sent.1);
            result = self.driver.before(limit, answer).await.flatten().or(result);
            let now = Moment::now();
            if let Some(end) = status.end(now) {
                return Err(end.error(&status.name, false));
            }
            let retry_at = now + lease::backoff(failures);
            if !matches!(result, Some(Err(Error::Unavailable { .. }))) || retry_at >= deadline {
                break;
            }
            self.driver.sleep_until(retry_at).await;
            (sent, limit) = (self.send(&request), deadline);
        }
        result.unwrap_or_else(|| Err(Fault::timeout(timeout).error(verb, &status.name)))
    }

    pub(crate) async fn release(mut self) -> Result<()> {
        let Level { id, status, .. } = &*self.level;
        self.released = true;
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
                return self.driver.answer(reply, receipt).await.unwrap_or(Ok(()));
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
trait Request: Fn(&mut Engine, &Name, Id) -> Reply<()> {}

impl<F: Fn(&mut Engine, &Name, Id) -> Reply<()>> Request for F {}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.released {
            self.driver
                .update(|engine| engine.exit(&self.level.status.name, self.level.id, || None));
        }
    }
}
