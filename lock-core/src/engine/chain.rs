//! Trying several keys at once, for a `lock_all`.
//!
//! A chain is an ordinary wait for its first key, and one attempt at each of the others. They are
//! sent together and in order, and a store may skip those that follow a refusal. If the first key
//! must be waited for, the others are given back, so a chain can't take part in a deadlock.

use std::collections::BTreeMap;

use super::Engine;
use super::interface::{AcquireRequest, Caller, Wait};
use super::key::Standing;
use crate::model::Name;
use crate::protocol::{Queueing, Request, WaiterId};

#[derive(Debug, Default)]
pub(super) struct Chains {
    pub(super) unsent: Vec<Vec<Request>>,
    /// The attempts behind each first wait whose first answer is yet to come.
    behind: BTreeMap<WaiterId, Vec<(Name, WaiterId)>>,
}

impl Engine {
    /// Starts a chain over the first of `names`, as far as nothing in this client is in their way, if
    /// that is two or more. Each of its waits ends in an [`Effect::WaitEnded`](super::Effect::WaitEnded);
    /// those that were given back end as cancelled ones do.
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
        let gives_way = request.wait != Wait::OneAttempt || request.options.fair;
        let (mut ids, mut chain) = (Vec::with_capacity(length), Vec::with_capacity(length));
        for &name in &names[..length] {
            let (id, caller) = (WaiterId(self.common.next_id()), new_caller());
            self.keys.entry(name.clone()).or_default();
            self.with_key(name, |key, cx| {
                if ids.is_empty() {
                    cx.draw_secret();
                    key.arrive(cx, id, request, caller);
                    key.take_round(cx, &mut chain);
                } else {
                    let queueing = Queueing::Chained { gives_way };
                    chain.push(key.attempt_now(cx, id, request, caller, queueing));
                }
            });
            ids.push(id);
        }
        for request in &chain {
            self.common.backlog.count_sent(request, self.common.now);
        }
        let behind = chain
            .iter()
            .skip(1)
            .map(|attempt| (attempt.name.clone(), attempt.waiter));
        self.chains.behind.insert(ids[0], behind.collect());
        self.chains.unsent.push(chain);
        ids
    }

    /// Gives back the rest of each chain whose first key these answered requests have not won.
    pub(super) fn settle_chains(&mut self, answered: &[Request]) {
        for first in answered {
            if !self.chains.behind.contains_key(&first.waiter) {
                continue;
            }
            let key = self.keys.get_mut(&first.name);
            match key.map_or(Standing::Outside, |key| key.standing(first.waiter)) {
                Standing::Confirming => {}
                Standing::Holding => drop(self.chains.behind.remove(&first.waiter)),
                Standing::Outside => {
                    for (name, id) in self.chains.behind.remove(&first.waiter).unwrap_or_default() {
                        self.cancel(&name, id);
                    }
                }
            }
        }
    }
}
