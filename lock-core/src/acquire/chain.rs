//! Trying the next keys of a `lock_all` all at once, and keeping only what their order allows.

use std::collections::VecDeque;
use std::sync::Arc;

use super::key_guard::KeyGuard;
use super::one_key::Waiting;
use crate::engine::{AcquireRequest, Grant, Wait};
use crate::model::{Interest, Name, Result};
use crate::protocol::WaiterId;
use crate::runtime::{Answer, Driver};
use crate::store::MAX_CHAIN;

/// How many keys are tried after a refusal. Each grant adds one, so that the keys which are taken
/// only to be given back stay in proportion to those that are kept.
const REACH_AFTER_REFUSAL: usize = 4;

/// The attempts whose answers are still to be read. Dropping it gives back what they were granted.
pub(super) struct Chain<'a> {
    driver: &'a Arc<Driver>,
    attempts: VecDeque<(&'a Name, WaiterId, Answer<'a, Result<Grant>>)>,
    reach: usize,
}

impl<'a> Chain<'a> {
    pub(super) fn new(driver: &'a Arc<Driver>) -> Self {
        Self {
            driver,
            attempts: VecDeque::new(),
            reach: usize::MAX,
        }
    }

    pub(super) fn is_under_way(&self) -> bool {
        !self.attempts.is_empty()
    }

    /// Takes the first of `names` if it is free. Those after it are tried too, and the next calls
    /// must be for them. After `None`, no later key is held, so the caller may wait for this one.
    pub(super) async fn take_next(
        &mut self,
        names: &[&'a Name],
        request: &AcquireRequest,
    ) -> Result<Option<KeyGuard>> {
        if !self.is_under_way() {
            self.start(names, request);
        }
        let Some((name, id, answer)) = self.attempts.pop_front() else {
            return Ok(None);
        };
        let waiting = Waiting::new(self.driver, name, request, id);
        let answer = answer.await;
        let now = self.driver.now();
        match answer {
            Some(Ok(Grant { state, .. })) if state.collect(now, Interest::Lasting).is_ok() => {
                self.reach = self.reach.saturating_add(1);
                return Ok(Some(waiting.succeed(now, state, request.options.kind)));
            }
            Some(Err(error)) if request.wait.is_over(now) => return Err(waiting.fail(error)),
            _ => waiting.forget(),
        }
        self.reach = REACH_AFTER_REFUSAL;
        self.give_back();
        Ok(None)
    }

    fn start(&mut self, names: &[&'a Name], request: &AcquireRequest) {
        let mut names = &names[..names.len().min(self.reach)];
        if request.wait == Wait::OneAttempt {
            // Only one script call stops at a refusal. With more, two callers could each win a key
            // and both fail.
            let batcher = self.driver.store.batcher();
            let is_near = |name: &&&Name| batcher.can_share_a_batch(names[0], name);
            names = &names[..names.iter().take(MAX_CHAIN).take_while(is_near).count()];
        }
        let attempts = self.driver.acquire_chain(names, *request);
        let named = |(&name, (id, answer))| (name, id, answer);
        self.attempts.extend(names.iter().zip(attempts).map(named));
    }

    fn give_back(&mut self) {
        if self.is_under_way() && !self.driver.is_inherited() {
            self.driver.change(|engine| {
                for (name, id, _) in &self.attempts {
                    engine.cancel(name, *id);
                }
            });
        }
        self.attempts.clear();
    }
}

impl Drop for Chain<'_> {
    fn drop(&mut self) {
        self.give_back();
    }
}
