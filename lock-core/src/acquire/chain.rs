//! Trying the next keys of a `lock_all` all at once, and keeping only what their order allows.

use std::collections::VecDeque;
use std::sync::Arc;

use super::key_guard::KeyGuard;
use super::one_key::{self, Waiting};
use crate::engine::{AcquireRequest, Grant, Wait};
use crate::model::{Interest, Name, Result};
use crate::protocol::WaiterId;
use crate::runtime::{Answer, Driver, WaitResult};
use crate::store::MAX_CHAIN;

/// How many keys are tried after a refusal. Each grant adds one, so that the keys which are taken
/// only to be given back stay in proportion to those that are kept.
const REACH_AFTER_REFUSAL: usize = 4;

/// The waits whose answers are still to be read. Dropping it gives back what they were granted.
pub(super) struct Chain<'a> {
    driver: &'a Arc<Driver>,
    waits: VecDeque<(&'a Name, WaiterId, Answer<'a, WaitResult>)>,
    reach: usize,
}

impl<'a> Chain<'a> {
    pub(super) fn new(driver: &'a Arc<Driver>) -> Self {
        Self {
            driver,
            waits: VecDeque::new(),
            reach: usize::MAX,
        }
    }

    pub(super) fn is_under_way(&self) -> bool {
        !self.waits.is_empty()
    }

    /// Waits for the first of `names`, and also returns whether somebody was in the way. Those after
    /// it may be tried too, so the next calls must be for them.
    pub(super) async fn take_next(
        &mut self,
        names: &[&'a Name],
        request: &AcquireRequest,
    ) -> Result<(KeyGuard, bool)> {
        let mut is_first = !self.is_under_way();
        if is_first {
            self.start(names, request);
        }
        while let Some((name, id, answer)) = self.waits.pop_front() {
            let waiting = Waiting::new(self.driver, name, request, id);
            let answer = answer.await;
            let now = self.driver.now();
            let is_final = is_first || request.wait.is_over(now);
            match answer {
                Some(Ok(Grant { state, contended }))
                    if state.collect(now, Interest::Lasting).is_ok() =>
                {
                    self.reach = self.reach.saturating_add(1);
                    if contended {
                        // The other answers date from before the wait.
                        self.break_off();
                    }
                    return Ok((waiting.succeed(now, state), contended));
                }
                Some(Err(error)) if is_final => return Err(waiting.fail(*error)),
                // An attempt that the engine gave back has no answer.
                _ => waiting.forget(),
            }
            self.break_off();
            if !std::mem::replace(&mut is_first, true) {
                self.start(names, request);
            }
        }
        one_key::acquire(self.driver, names[0], &Arc::new(request.clone())).await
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
        let waits = self.driver.acquire_chain(names, request);
        let named = |(&name, (id, answer))| (name, id, answer);
        self.waits.extend(names.iter().zip(waits).map(named));
    }

    fn break_off(&mut self) {
        self.reach = REACH_AFTER_REFUSAL;
        self.give_back();
    }

    fn give_back(&mut self) {
        if self.is_under_way() && !self.driver.is_inherited() {
            self.driver.change(|engine| {
                for (name, id, _) in &self.waits {
                    engine.cancel(name, *id);
                }
            });
        }
        self.waits.clear();
    }
}

impl Drop for Chain<'_> {
    fn drop(&mut self) {
        self.give_back();
    }
}
