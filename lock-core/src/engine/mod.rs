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
//! 8. Each [`Caller`] is answered exactly once.

mod backlog;
mod chain;
mod context;
mod interface;
mod key;
mod release_target;
mod unsettled;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

#[cfg(test)]
pub(crate) use self::backlog::MAX_ASKS;
use self::chain::Chains;
use self::context::{Common, Context, Recheck};
pub(crate) use self::interface::*;
use self::key::Key;
use crate::model::{EndReason, Error, HoldId, Kind, LockOptions, Name, NameMap, Result};
use crate::protocol::{Batch, CardUpdate, Notice, Outcome, Request, Router, WaiterId};
use crate::util::Timestamp;

/// Timers fired per call, so that callers never wait long for the engine.
const MAX_TIMERS: usize = 1024;

#[derive(Debug)]
pub(crate) struct Engine {
    keys: NameMap<Box<Key>>,
    chains: Chains,
    /// What new waits get, once the client is closed.
    closed_with: Option<Error>,
    /// It is closed, and no longer waits for holders.
    has_stopped: bool,
    common: Common,
}

/// What callers ask for. A hold goes by the id of the waiter that it was granted to.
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

    /// Starts a wait, which ends in an [`Effect::WaitEnded`].
    pub(crate) fn acquire(
        &mut self,
        name: &Name,
        request: Arc<AcquireRequest>,
        caller: Caller,
    ) -> Result<WaiterId> {
        if request.is_nested {
            self.check_running()?;
        } else {
            self.check_open()?;
        }
        let id = WaiterId(self.common.next_id());
        self.keys.entry(name.clone()).or_default();
        self.with_key(name, |key, cx| key.arrive(cx, id, request, caller));
        Ok(id)
    }

    /// Starts a [chain] over the first of `names`, as far as nothing in this client is in their way,
    /// if that is two or more. Each of its waits ends in an [`Effect::WaitEnded`]; those that were
    /// given back end as cancelled ones do.
    pub(crate) fn acquire_chain(
        &mut self,
        names: &[&Name],
        request: &AcquireRequest,
        mut new_caller: impl FnMut() -> Caller,
    ) -> Vec<WaiterId> {
        let is_clear = |&(ahead, &name): &(usize, &&Name)| {
            ahead < self.common.backlog.room_for_asks(name)
                && (self.keys.get(name)).is_none_or(|key| key.is_clear_for(request))
        };
        let length = names.iter().enumerate().take_while(is_clear).count();
        if length < 2 || self.is_closed() {
            return Vec::new();
        }
        let (mut ids, mut chain) = (Vec::with_capacity(length), Vec::with_capacity(length));
        for &name in &names[..length] {
            self.keys.entry(name.clone()).or_default();
            ids.extend(self.with_key(name, |key, cx| {
                chain::lengthen(&mut chain, key, cx, request.clone(), new_caller())
            }));
        }
        for request in &chain {
            self.common
                .backlog
                .count_sent(request, None, self.common.now);
        }
        self.chains.add(chain);
        ids
    }

    /// Ends a wait whose future was dropped, or the grant that it has not seen.
    pub(crate) fn cancel(&mut self, name: &Name, id: WaiterId) {
        self.with_key(name, |key, cx| key.cancel(cx, id));
    }

    /// Whether the wait that would lead to the hold `hold_id` is still in the local queue of `name`.
    pub(crate) fn is_waiting(&self, name: &Name, hold_id: HoldId) -> bool {
        (self.keys.get(name)).is_some_and(|key| key.waiter_for(hold_id).is_some())
    }

    /// Ends that wait with `error`. Returns whether there was one.
    pub(crate) fn end_wait(&mut self, name: &Name, hold_id: HoldId, error: Error) -> bool {
        let end = |key: &mut Key, cx: &mut Context| {
            key.waiter_for(hold_id)
                .map(|id| key.end_wait(cx, id, error))
        };
        self.with_key(name, end).flatten().is_some()
    }

    /// Changes the card of a hold that stands. Its caller has the result written.
    pub(crate) fn change_card(
        &mut self,
        name: &Name,
        id: WaiterId,
        change: CardChange,
    ) -> Option<CardUpdate> {
        self.with_key(name, |key, cx| key.change_card(cx, id, change))?
    }

    /// Whether the hold of `update` stands, and has not changed its card since.
    pub(crate) fn is_latest_card(&self, update: &CardUpdate) -> bool {
        let key = self.keys.get(&update.name);
        let latest = key.and_then(|key| key.card_version(update.granted_token));
        (update.card.as_ref()).is_some_and(|card| Some(card.version) == latest)
    }

    /// Counts one more guard of a hold. Its caller has the count stored next.
    pub(crate) fn enter(&mut self, name: &Name, id: WaiterId) {
        self.with_key(name, |key, cx| key.enter(cx, id));
    }

    /// Counts one more guard of a hold, and has the count stored with nobody waiting for that.
    pub(crate) fn retain(&mut self, name: &Name, id: WaiterId) {
        self.with_key(name, |key, cx| key.retain(cx, id));
    }

    /// Ends one guard. `caller` is answered only if the result [says so](Exit::asks_the_store).
    pub(crate) fn exit(&mut self, name: &Name, id: WaiterId, caller: Option<Caller>) -> Exit {
        self.with_key(name, |key, cx| key.exit(cx, id, caller))
            .unwrap_or(Exit::Lost)
    }

    /// Makes one attempt at a change to a hold, which ends in an [`Effect::Confirmed`].
    pub(crate) fn update(&mut self, name: &Name, id: WaiterId, update: Update, caller: Caller) {
        if self.with_key(name, |key, cx| key.update(cx, id, update, caller)) != Some(true) {
            let ended = Effect::Confirmed(caller, Confirmation::HoldEnded);
            self.common.effects.push(ended);
        }
    }

    pub(crate) fn options(&mut self, name: &Name, id: WaiterId) -> Option<LockOptions> {
        self.keys.get_mut(name)?.options(id)
    }

    /// Ends a hold, and leaves its key to expire or be taken over.
    pub(crate) fn detach(&mut self, name: &Name, id: WaiterId) -> Option<Detachment> {
        self.with_key(name, |key, cx| key.detach(cx, id))?
    }

    /// Makes a hold a reader's, if it is a writer's, and returns what it was. Its caller has the count
    /// stored next, which tells the store.
    pub(crate) fn downgrade(&mut self, name: &Name, id: WaiterId) -> Option<Kind> {
        self.with_key(name, |key, cx| key.downgrade(cx, id))?
    }

    /// Makes a hold part of a `lock_all`.
    pub(crate) fn unite(&mut self, name: &Name, id: WaiterId, group: Group) {
        self.with_key(name, |key, cx| key.unite(cx, id, group));
    }

    /// Tells the local holders of `name` that were granted `tokens` that the store has dropped them.
    pub(crate) fn displace(&mut self, name: &Name, tokens: RangeInclusive<u64>, why: EndReason) {
        self.with_key(name, |key, cx| key.displace(cx, tokens, why));
    }

    /// How many local tasks wait for `name`, and the current token of the local hold that the store
    /// knows by `granted_token`.
    pub(crate) fn describe(&self, name: &Name, granted_token: Option<u64>) -> (usize, Option<u64>) {
        let key = self.keys.get(name);
        key.map_or((0, None), |key| key.describe(granted_token))
    }
}

/// Shutting down.
impl Engine {
    /// Refuses new waits and ends the present ones, except the nested ones while anybody holds a lock.
    pub(crate) fn close(&mut self) {
        self.closed_with.get_or_insert(Error::Closed {});
        self.has_stopped |= !self.has_holds();
        let spares_nested = !self.has_stopped;
        self.with_each_key(|key, cx| key.end_waits(cx, spares_nested));
    }

    /// Ends all waits and all holds.
    pub(crate) fn end_holds(&mut self) {
        self.has_stopped = true;
        self.close();
        self.with_each_key(Key::end_holds);
    }

    /// Gives up all state, which a panic may have left in any shape, and refuses new waits with
    /// `error`. Every hold ends, and its key is left to expire. No waiting caller is answered.
    pub(crate) fn abort(&mut self, error: Error) {
        let wreck = std::mem::replace(self, Self::new(self.common.config));
        (self.closed_with, self.has_stopped) = (Some(error), true);
        self.common.effects = wreck.common.effects;
        for state in wreck.keys.values().flat_map(|key| key.hold_states()) {
            state.finish(wreck.common.now, EndReason::Defect);
            self.common.effects.push(Effect::HoldEnded(state.clone()));
        }
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.closed_with.clone().map_or(Ok(()), Err)
    }

    /// As [`check_open`](Self::check_open), for what goes on while holders finish their work.
    pub(crate) fn check_running(&self) -> Result<()> {
        if self.has_stopped {
            self.check_open()
        } else {
            Ok(())
        }
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed_with.is_some()
    }

    pub(crate) fn has_holds(&self) -> bool {
        self.common.holds > 0
    }

    /// Whether the store has yet to answer a release that began by `time`.
    pub(crate) fn has_pending_releases(&self, time: Timestamp) -> bool {
        self.common.pending_releases > 0
            && self.keys.values().any(|key| key.has_pending_releases(time))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}

/// What the owner feeds in and takes out.
impl Engine {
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

    pub(crate) fn next_timer(&self) -> Option<Timestamp> {
        self.common.next_timer()
    }

    pub(crate) fn handle_timers(&mut self) {
        for _ in 0..MAX_TIMERS {
            let Some((name, timer)) = self.common.pop_due_timer() else {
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
            let forfeited = self.chains.take_forfeited(request, &mut self.keys);
            for (name, id) in forfeited.into_iter().flatten() {
                self.cancel(&name, id);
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

    pub(crate) fn poll_effects(&mut self) -> impl ExactSizeIterator<Item = Effect> {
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
        while let Some((id, state)) = self.common.doomed.pop() {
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
    ) -> Option<Arc<crate::model::HoldState>> {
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
