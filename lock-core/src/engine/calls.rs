//! What callers ask of the engine. A hold goes by the id of the waiter that it was granted to.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::context::Context;
use super::interface::{
    AcquireRequest, Caller, CardChange, Confirmation, Detachment, Exit, Group, Update,
};
use super::key::Key;
use super::{Engine, chain};
use crate::model::{EndReason, Error, HoldId, Kind, LockOptions, Name, Result};
use crate::protocol::{CardUpdate, WaiterId};

impl Engine {
    /// Starts a wait, which ends in a [`WaitEnded`](super::Effect::WaitEnded) unless it is cancelled.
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
    /// if that is two or more. The waits that it gives back end as cancelled ones do.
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

    /// Makes one attempt at a change to a hold, which ends in a [`Confirmed`](super::Effect::Confirmed).
    pub(crate) fn update(&mut self, name: &Name, id: WaiterId, update: Update, caller: Caller) {
        if self.with_key(name, |key, cx| key.update(cx, id, update, caller)) != Some(true) {
            self.common.confirm(caller, Confirmation::HoldEnded);
        }
    }

    pub(crate) fn options(&self, name: &Name, id: WaiterId) -> Option<LockOptions> {
        self.keys.get(name)?.options(id)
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
