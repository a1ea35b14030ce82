//! The state of all waiters and holders of one client, as a deterministic state machine.
//!
//! # How it works
//!
//! The engine does no I/O, reads no clock and wakes no task. Its owner sets the time, tells it what
//! happened, and then takes out what to do:
//!
//! | In | Out |
//! |---|---|
//! | Calls: [`acquire`](Engine::acquire), [`cancel`](Engine::cancel), [`exit`](Engine::exit), … | [`poll_requests`](Engine::poll_requests): what to send to the store |
//! | [`handle_replies`](Engine::handle_replies), [`handle_notice`](Engine::handle_notice) | [`poll_effects`](Engine::poll_effects): whom to answer, what to log |
//! | [`handle_timers`](Engine::handle_timers) | [`next_timer`](Engine::next_timer): when to come back |
//!
//! Each name in use has a [`Key`], which goes from *waiters* to *holds* to *releases*:
//!
//! 1. A caller joins the key's local queue. Its head asks the store and, if the lock is busy, gets an
//!    entry in the store's queue. It asks again on a notice, or when its poll is due. A notice may also
//!    bring the grant itself.
//! 2. A grant becomes a hold. Its deadline counts from when the request was *sent*, so it falls
//!    before the store's expiry. Each confirmed renewal moves it; reaching it ends the hold. So
//!    does the end of the *trust* that came with the grant or a renewal, which the store moves on.
//! 3. When the last guard exits, the hold is handed to the next local waiter, or becomes a release.
//!    So does anything else that the store may have of ours: a cancelled wait, a late grant. Only a
//!    detached hold stays there, and what an [unsettled] resume may have taken.
//!
//! A key sends its requests in *rounds*: releases, then hold counts, then acquires. Renewals are
//! outside the rounds, since their order doesn't matter. Every request is safe to run twice, so the
//! answer to any doubt is to send it again. A `lock_all` sends the first rounds of its keys together,
//! as a [chain].
//!
//! # Invariants
//!
//! The simulation checks these after every step, through `check_invariants`.
//!
//! 1. A key has at most one round in flight, so its requests never overtake each other.
//! 2. A key exists exactly while it has a waiter, a hold, a release or a round in flight.
//! 3. A key that could send a round is in the backlog, with that round's priority or a higher one.
//! 4. The holds of a key admit each other: one writer, or only readers, or only permit holders.
//! 5. An owner id belongs to one waiter, hold or release. A released owner never asks again, so a
//!    late release can't free a later grant.
//! 6. A hold's timer is set no later than its deadline, and its deadline is before the expiry that it
//!    has asked for. A wait with an end has a timer. Every timer belongs to something that exists.
//! 7. The totals of holds and of pending releases match the keys.
//! 8. Each [`Caller`] is answered or cancelled exactly once.

mod backlog;
mod calls;
mod chain;
mod closing;
mod context;
mod eras;
mod interface;
mod key;
mod release_target;
mod timers;
mod unsettled;

use std::time::Duration;

#[cfg(test)]
pub(crate) use self::backlog::MAX_ASKS;
use self::chain::Chains;
use self::context::{Common, Context, Recheck};
pub(crate) use self::interface::*;
use self::key::Key;
use crate::model::{EndReason, Error, Name, NameMap};
use crate::protocol::{Batch, Notice, Outcome, Request, Router};
use crate::util::Timestamp;

/// Timers fired per call, so that callers never wait long for the engine.
const MAX_TIMERS: usize = 1024;

#[derive(Debug)]
pub(crate) struct Engine {
    /// Only those in use. They are boxed, so that the map is cheap to grow and to shrink.
    keys: NameMap<Box<Key>>,
    chains: Chains,
    /// What new waits get, once the client is closed.
    closed_with: Option<Error>,
    /// It is closed, and no longer waits for holders.
    has_stopped: bool,
    /// Apart from `keys`, so that a key can be changed together with it.
    common: Common,
}

/// What the owner feeds in and takes out.
impl Engine {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            keys: NameMap::default(),
            chains: Chains::default(),
            closed_with: None,
            has_stopped: false,
            common: Common::new(config),
        }
    }

    /// Gives each node of a Cluster its own limit of requests in flight.
    pub(crate) fn route_by(&mut self, router: Option<Router>) {
        self.common.backlog.router = router;
    }

    pub(crate) fn set_time(&mut self, now: Timestamp) {
        self.common.now = self.common.now.max(now);
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.common.now
    }

    /// The pause before a caller's own retry, with jitter from the engine's seed.
    pub(crate) fn backoff(&mut self, failures: u32) -> Duration {
        self.common.backoff(failures)
    }

    /// No timer is due before this time. Perhaps none is due then either.
    pub(crate) fn next_timer(&self) -> Option<Timestamp> {
        self.common.next_timer()
    }

    pub(crate) fn handle_timers(&mut self) {
        if self.common.eras.on_timer(self.common.now) && self.common.holds > 0 {
            self.with_each_key(Key::arm_holds);
        }
        for _ in 0..MAX_TIMERS {
            let Some((name, timer)) = self.common.timers.pop_due(self.common.now) else {
                return;
            };
            self.with_key(&name, |key, cx| key.on_timer(cx, timer));
        }
    }

    /// Takes one outcome for each request of `batch`.
    pub(crate) fn handle_replies(&mut self, batch: &Batch, outcomes: Vec<Outcome>) {
        for (request, outcome) in batch.requests.iter().zip(outcomes) {
            self.common
                .backlog
                .count_answered(request, &outcome, self.common.now);
            self.with_key(&request.name, |key, cx| {
                key.on_reply(cx, request, batch.sent, outcome)
            });
        }
        for request in &batch.requests {
            if let Some(forfeited) = self.chains.take_forfeited(request, &mut self.keys) {
                for (name, id) in forfeited {
                    self.cancel(&name, id);
                }
            }
        }
    }

    pub(crate) fn handle_notice(&mut self, notice: &Notice) {
        match notice {
            Notice::Free(name) => drop(self.with_key(name, Key::on_notice)),
            Notice::Granted(name, pushed, trust) => {
                let winner = self.with_key(name, |key, cx| key.on_pushed_grant(cx, *pushed, trust));
                // The notice can overtake the reply to a chain.
                _ = winner.flatten().map(|first| self.chains.keep(first));
            }
            Notice::Opened(_) => {}
            Notice::Forced(name, token) => self.displace(name, *token..=*token, EndReason::Forced),
            Notice::PrimaryChanged => {
                self.with_each_key(|key, cx| key.recheck(cx, Recheck::EndedEras))
            }
            Notice::Reconnected => self.with_each_key(|key, cx| key.recheck(cx, Recheck::All)),
        }
    }

    pub(crate) fn poll_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.common.effects.drain(..)
    }

    pub(crate) fn has_requests(&self) -> bool {
        !self.common.renewals.is_empty()
            || !self.chains.unsent.is_empty()
            || self.common.backlog.has_work()
    }

    /// Gives `send` each renewal, each chain, and each round that may go. `send` empties what it is given.
    pub(crate) fn poll_requests(&mut self, mut send: impl FnMut(&mut Vec<Request>)) {
        let mut round = Vec::new();
        for renewal in std::mem::take(&mut self.common.renewals) {
            self.common
                .backlog
                .count_sent(&renewal, None, self.common.now);
            round.push(renewal);
            send(&mut round);
        }
        for mut chain in self.chains.unsent.drain(..) {
            send(&mut chain);
        }
        self.common.draw_secret();
        while self.common.backlog.has_work() {
            self.take_round(&mut round);
            send(&mut round);
        }
    }

    /// Whether `name` has a round to send, and no other round is due or in flight.
    pub(crate) fn is_only_round(&self, name: &Name) -> bool {
        self.common.backlog.has_only(name)
    }

    /// Fills the empty `round` from the next key in the backlog.
    pub(crate) fn poll_round(&mut self, round: &mut Vec<Request>) {
        self.common.draw_secret();
        self.take_round(round);
    }

    fn take_round(&mut self, round: &mut Vec<Request>) {
        if let Some((name, node)) = self.common.backlog.pop() {
            self.with_key(&name, |key, cx| key.take_round(cx, round));
            for request in round {
                (self.common.backlog).count_sent(request, Some(node), self.common.now);
            }
        }
    }
}

impl Engine {
    /// Runs `change` on a key that is in use, and then whatever follows from it.
    fn with_key<T>(
        &mut self,
        name: &Name,
        change: impl FnOnce(&mut Key, &mut Context) -> T,
    ) -> Option<T> {
        let result = self.change_key(name, change);
        while let Some((id, state)) = self.common.to_lose.pop() {
            self.change_key(&state.name, |key, cx| {
                key.lose(cx, id, EndReason::OtherKeyLost)
            });
        }
        result
    }

    fn change_key<T>(
        &mut self,
        name: &Name,
        change: impl FnOnce(&mut Key, &mut Context) -> T,
    ) -> Option<T> {
        let key = self.keys.get_mut(name)?;
        let cx = &mut Context::new(name, &mut self.common);
        let result = change(key, cx);
        if let Some(priority) = key.settle(cx) {
            self.common.backlog.push(name.clone(), priority);
        } else if key.is_unused() {
            self.forget(name);
        }
        Some(result)
    }

    fn with_each_key(&mut self, change: impl Fn(&mut Key, &mut Context)) {
        let mut names = Vec::from_iter(self.keys.keys().cloned());
        // The map's own order differs from one process to the next.
        names.sort_unstable();
        for name in names {
            self.with_key(&name, &change);
        }
    }

    fn forget(&mut self, name: &Name) {
        self.keys.remove(name);
        if self.keys.capacity() > 1024 && self.keys.len() < self.keys.capacity() / 8 {
            self.keys.shrink_to(self.keys.len() * 2);
            self.common.backlog.shrink_to(self.keys.len());
            self.common.effects.shrink_to(self.keys.len());
        }
    }
}

#[cfg(test)]
impl Engine {
    pub(crate) fn requests_in_flight(&self) -> usize {
        self.common.backlog.in_flight()
    }

    /// The owner under which the store keeps the hold with this token.
    pub(crate) fn owner_of(&self, name: &Name, token: u64) -> Option<crate::protocol::OwnerId> {
        self.keys.get(name)?.owner_of(token)
    }

    pub(crate) fn state_of(
        &self,
        name: &Name,
        owner: crate::protocol::OwnerId,
    ) -> Option<std::sync::Arc<crate::model::HoldState>> {
        self.keys.get(name)?.state_of(owner)
    }

    /// Checks the invariants 2 to 7, and returns the callers that have yet to be answered. Whoever
    /// carries the requests and effects can see the other two.
    pub(crate) fn check_invariants(&self) -> Vec<Caller> {
        let mut census = context::Census::default();
        for (name, key) in &self.keys {
            assert!(!key.is_unused(), "{name:?} is kept for nothing");
            let listed = self.common.backlog.priority_of(name);
            assert!(
                key.work(self.now()) <= listed,
                "{name:?} is not in the backlog"
            );
            key.check_invariants(&mut census);
        }
        self.common.check_invariants(census)
    }
}
