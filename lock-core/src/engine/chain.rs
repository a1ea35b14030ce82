//! Trying several keys at once, for a `lock_all`.
//!
//! A chain is one attempt at each key. They are sent together and in order, and a store may skip
//! those that follow a refusal. None of them queues, so a chain can't take part in a deadlock.

use super::Engine;
use super::interface::{AcquireRequest, Caller, Wait};
use crate::model::Name;
use crate::protocol::{Queueing, WaiterId};

impl Engine {
    /// Starts attempts at the first of `names`, as far as nothing in this client is in their way.
    /// Each ends in an [`Effect::WaitEnded`](super::Effect::WaitEnded). It starts none rather than
    /// one, which an ordinary wait does better.
    pub(crate) fn acquire_chain(
        &mut self,
        names: &[&Name],
        request: AcquireRequest,
        mut new_caller: impl FnMut() -> Caller,
    ) -> Vec<WaiterId> {
        let is_clear =
            |name: &&&Name| (self.keys.get(**name)).is_none_or(|key| key.is_clear_for(&request));
        let within_limit = names.iter().take(self.common.backlog.room_for_asks());
        let length = within_limit.take_while(is_clear).count();
        if length < 2 || self.is_closed() {
            return Vec::new();
        }
        let queueing = Queueing::Chained {
            gives_way: request.wait != Wait::OneAttempt || request.options.fair,
        };
        let request = AcquireRequest {
            wait: Wait::OneAttempt,
            ..request
        };
        let mut chain = Vec::with_capacity(length);
        for &name in &names[..length] {
            let (id, caller) = (WaiterId(self.common.next_id()), new_caller());
            self.keys.entry(name.clone()).or_default();
            chain.extend(self.with_key(name, |key, cx| {
                key.attempt_now(cx, id, request, caller, queueing)
            }));
        }
        for attempt in &chain {
            self.common.backlog.count_sent(attempt, self.common.now);
        }
        let ids = Vec::from_iter(chain.iter().map(|attempt| attempt.waiter));
        self.common.chains.push(chain);
        ids
    }
}
