//! Trying several keys at once, for a `lock_all`.
//!
//! A chain is an ordinary wait for its first key, and one attempt at each of the others. They are
//! sent together and in order, and a store may skip those that follow a refusal. If the first key
//! must be waited for, the others are given back, so a chain can't take part in a deadlock.

use std::collections::BTreeMap;

use super::context::Context;
use super::interface::{AcquireRequest, Caller, Wait};
use super::key::{Key, Standing};
use crate::model::{Name, NameMap};
use crate::protocol::{Queueing, Request, WaiterId};

#[derive(Debug, Default)]
pub(super) struct Chains {
    /// Each is sent as it is, past the backlog, to keep its order.
    pub(super) unsent: Vec<Vec<Request>>,
    /// The attempts behind each first wait whose first answer is yet to come.
    behind: BTreeMap<WaiterId, Vec<(Name, WaiterId)>>,
}

/// Starts a wait for `key`, and puts its request at the end of `chain`.
pub(super) fn lengthen(
    chain: &mut Vec<Request>,
    key: &mut Key,
    cx: &mut Context,
    request: AcquireRequest,
    caller: Caller,
) -> WaiterId {
    let id = WaiterId(cx.next_id());
    if chain.is_empty() {
        cx.draw_secret();
        key.arrive(cx, id, request.into(), caller);
        key.take_round(cx, chain);
    } else {
        let gives_way = request.wait != Wait::OneAttempt || request.options.fair;
        chain.push(key.attempt_now(cx, id, request, caller, Queueing::Chained { gives_way }));
    }
    id
}

impl Chains {
    pub(super) fn add(&mut self, chain: Vec<Request>) {
        if let [first, rest @ ..] = &chain[..] {
            let wait = |attempt: &Request| (attempt.name.clone(), attempt.waiter);
            self.behind
                .insert(first.waiter, rest.iter().map(wait).collect());
            self.unsent.push(chain);
        }
    }

    /// `first` has won its key, so what is behind it is now its caller's to give back.
    pub(super) fn keep(&mut self, first: WaiterId) {
        self.behind.remove(&first);
    }

    /// The waits to give back, if `answered` began a chain and has not won its key.
    pub(super) fn take_forfeited(
        &mut self,
        answered: &Request,
        keys: &mut NameMap<Box<Key>>,
    ) -> Option<Vec<(Name, WaiterId)>> {
        let first = answered.waiter;
        self.behind.get(&first)?;
        match keys.get_mut(&answered.name).map(|key| key.standing(first)) {
            Some(Standing::Confirming) => None,
            Some(Standing::Holding) => {
                self.keep(first);
                None
            }
            Some(Standing::Outside) | None => self.behind.remove(&first),
        }
    }
}
