//! One count of one key's hold, which is given back however its owner ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::driver::Driver;
use crate::engine::{Engine, Exit, Patience, Reply, Wish};
use crate::error::{Error, Obstacle, Result};
use crate::moment::Moment;
use crate::name::Name;
use crate::scope::Level;
use crate::status::End;
use crate::store::{Fault, Id};
use crate::{lease, telemetry};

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
                let (started, receipt) = driver.submit(|engine| engine.acquire(name, *wish));
                let (id, reply) = started?;
                (Waiting { driver, name, id }, driver.answer(reply, receipt))
            };
            let answer = answer.await;
            let id = waiting.id;
            std::mem::forget(waiting);
            let status = answer.unwrap_or(Err(Error::Closed {}))?;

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
                Some(end) if now >= wish.patience.deadline() => return Err(end.error(name, false)),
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
            telemetry::waits_for_itself(name);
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
    async fn confirm(
        &self,
        verb: &str,
        deadline: Moment,
        request: impl Fn(&mut Engine, &Name, Id) -> Reply<()>,
    ) -> Result<()> {
        let Level { id, status, .. } = &*self.level;
        let timeout = self.driver.settings.timeout;
        let mut limit = deadline.max(Moment::now() + timeout);
        let mut result = Err(Fault::timeout(timeout).error(verb, &status.name));
        for failures in 1.. {
            let (reply, receipt) = self
                .driver
                .submit(|engine| request(engine, &status.name, *id));
            if let Some(answer) = self
                .driver
                .before(limit, self.driver.answer(reply, receipt))
                .await
                .flatten()
            {
                result = answer;
            }
            let now = Moment::now();
            if let Some(end) = status.end(now) {
                return Err(end.error(&status.name, false));
            }
            let retry_at = now + lease::backoff(failures);
            if !matches!(result, Err(Error::Unavailable { .. })) || retry_at >= deadline {
                break;
            }
            self.driver.sleep_until(retry_at).await;
            limit = deadline;
        }
        result
    }

    pub(crate) async fn release(mut self) -> Result<()> {
        let Level { id, status, .. } = &*self.level;
        let (answer, reply) = oneshot::channel();
        let mut answer = Some(answer);
        self.released = true;
        let (exit, receipt) = self
            .driver
            .submit(|engine| engine.exit(&status.name, *id, &mut answer));
        match exit {
            Exit::HandedOver => return Ok(()),
            Exit::Releasing => return self.driver.answer(reply, receipt).await.unwrap_or(Ok(())),
            Exit::Lost => {}
            Exit::StillHeld => {
                let deadline = Moment::now() + self.driver.settings.timeout;
                match Box::pin(self.confirm("release", deadline, Engine::store_count)).await {
                    Err(Error::Lost { .. }) => {}
                    result => return result,
                }
            }
        }
        match status.end(Moment::now()) {
            // The last other guard was released meanwhile.
            Some(End::Released) | None => Ok(()),
            Some(end) => Err(end.error(&status.name, true)),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.released {
            self.driver
                .update(|engine| engine.exit(&self.level.status.name, self.level.id, &mut None));
        }
    }
}
