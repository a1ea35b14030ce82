//! All holds of one key: one writer, or any number of readers or permit holders.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::handover::{Demand, Window};
use super::hold::{Hold, Next};
use super::waiter::{StoreGrant, Winner};
use crate::engine::backlog::MAX_PER_ROUND;
use crate::engine::context::{Context, Recheck};
use crate::engine::interface::{AcquireRequest, Caller, Update};
use crate::model::{EndReason, HoldState, Interest, Obstacle};
use crate::protocol::{OwnerId, Request, WaiterId};
use crate::util::{IdMap, Timestamp};

#[derive(Debug, Default)]
pub(super) struct Holds {
    by_id: IdMap<WaiterId, Hold>,
    /// The holds whose count goes with the next round, so that a round need not search them all.
    counts_due: Vec<WaiterId>,
    /// It outlasts a hold, since it says how many tokens the next acquire asks for.
    demand: Demand,
}

pub(super) enum Exited {
    Lost,
    StillHeld,
    /// That was its last guard. It has ended here, and must be handed over or released.
    Last(Box<Hold>),
}

impl Holds {
    pub(super) fn begin(
        &mut self,
        cx: &mut Context,
        winner: Winner,
        grant: StoreGrant,
        waiting: usize,
    ) {
        let kind = winner.request.options.claim.kind;
        // The store granted it, so it has forgotten any local hold that excludes this one.
        while let Some(displaced) = self
            .by_id
            .first()
            .filter(|hold| hold.options().claim.kind.excludes(kind))
        {
            self.change(cx, displaced.id(), |hold, _| hold.on_missing_key());
        }
        self.demand.on_grant(grant.tokens);
        let window = Window::open(cx.now, kind, grant.tokens, waiting);
        let mut hold = Hold::begin(cx, &winner, &grant, window);
        hold.arm(cx);
        self.by_id.insert(hold.id(), hold);
    }

    pub(super) fn hand_over(&mut self, cx: &mut Context, mut hold: Box<Hold>, successor: Winner) {
        self.demand.on_hand_over();
        hold.hand_over(cx, &successor);
        self.by_id.insert(hold.id(), hold);
    }

    pub(super) fn on_writers_timer(&mut self, cx: &mut Context, owner: OwnerId) {
        let writer = self.by_id.values().find(|hold| hold.owner() == owner);
        if let Some(id) = writer.map(Hold::id) {
            self.change(cx, id, Hold::on_timer);
        }
    }

    /// Runs `change` on a hold, and does what that calls for. Returns whether the hold was there.
    pub(super) fn change(
        &mut self,
        cx: &mut Context,
        id: WaiterId,
        change: impl FnOnce(&mut Hold, &mut Context) -> Next,
    ) -> bool {
        let Some(hold) = self.by_id.get_mut(id) else {
            return false;
        };
        match change(hold, cx) {
            Next::Continue => hold.arm(cx),
            Next::SendCount => {
                hold.arm(cx);
                self.counts_due.push(id);
            }
            Next::End(reason) => drop(self.end(cx, id, reason)),
        }
        true
    }

    /// Returns the hold if it was released or detached while it stood. Any other is released from here.
    pub(super) fn end(
        &mut self,
        cx: &mut Context,
        id: WaiterId,
        reason: EndReason,
    ) -> Option<Box<Hold>> {
        let mut hold = self.by_id.remove(id)?;
        let reason = hold.end(cx, reason);
        // One that is released may yet be handed over.
        if reason != EndReason::Released {
            hold.disarm(cx);
        }
        match reason {
            EndReason::Released | EndReason::Detached => return Some(hold),
            EndReason::Removed | EndReason::Forced | EndReason::Forgotten(_)
                if !cx.config.grace.is_zero()
                    && hold.state().interest() != Interest::Uncollected =>
            {
                let guards = hold.state().count();
                cx.to_release_later
                    .push((hold.into_release_target(), guards));
            }
            _ => cx.to_release.push(hold.into_release_target()),
        }
        None
    }

    pub(super) fn enter(&self, id: WaiterId) {
        self.get(id).map(|hold| hold.state().add_to_count(1));
    }

    pub(super) fn exit(
        &mut self,
        cx: &mut Context,
        id: WaiterId,
        caller: Option<Caller>,
    ) -> Exited {
        match self.get(id).map(|hold| hold.state().add_to_count(-1)) {
            None => Exited::Lost,
            Some(0) => self
                .end(cx, id, EndReason::Released)
                .map_or(Exited::Lost, Exited::Last),
            Some(_) => {
                self.change(cx, id, |hold, cx| hold.update(cx, Update::Count, caller));
                Exited::StillHeld
            }
        }
    }

    pub(super) fn arm(&mut self, cx: &mut Context) {
        self.by_id.values_mut().for_each(|hold| hold.arm(cx));
    }

    pub(super) fn verify(&mut self, cx: &mut Context, which: Recheck) {
        let is_doubted = |hold: &&Hold| which == Recheck::All || hold.era_end().is_some();
        for id in Vec::from_iter(self.by_id.values().filter(is_doubted).map(Hold::id)) {
            self.change(cx, id, |hold, cx| {
                hold.verify(cx);
                // A new primary may still have it as a writer.
                if hold.is_downgraded() {
                    return hold.update(cx, Update::Count, None);
                }
                Next::Continue
            });
        }
    }

    pub(super) fn has_work(&self) -> bool {
        !self.counts_due.is_empty()
    }

    pub(super) fn take_requests(&mut self, cx: &Context, round: &mut Vec<Request>) {
        for id in self
            .counts_due
            .drain(..self.counts_due.len().min(MAX_PER_ROUND))
        {
            round.extend(self.by_id.get_mut(id).map(|hold| hold.count_request(cx)));
        }
    }

    /// The hold that a renewal's reply is for. It may have been handed over since.
    pub(super) fn addressee_of(&self, renewal: &Request) -> WaiterId {
        let first = self.by_id.first();
        (first.filter(|hold| hold.owner() == renewal.owner)).map_or(renewal.waiter, Hold::id)
    }

    /// What this client's own holds put in the way of `request`.
    pub(super) fn obstacle(&self, request: &AcquireRequest) -> Option<Obstacle> {
        let held = self.by_id.first()?.options().claim.kind;
        // Only a hint, so it is not worth a search through thousands of readers.
        let sample = || self.by_id.values().take(16);
        let is_full = || {
            let extra_weight: u32 = sample().map(|hold| hold.options().claim.weight - 1).sum();
            let wanted = self.by_id.len() + (extra_weight + request.options.claim.weight) as usize;
            let claims = sample().map(Hold::options).chain([&request.options]);
            let limit = claims
                .filter_map(|options| options.claim.kind.limit())
                .min();
            limit.is_some_and(|limit| wanted > limit as usize)
        };
        let is_own = || sample().any(|hold| hold.is_unscoped_in(request.task));
        (held.excludes(request.options.claim.kind) || is_full()).then(|| {
            if is_own() {
                Obstacle::ThisTask
            } else {
                Obstacle::Holder
            }
        })
    }

    /// Until when a local waiter may be handed the lock, and so need not ask the store.
    pub(super) fn quiet_until(&self) -> Timestamp {
        self.by_id
            .first()
            .map_or(Timestamp::START, Hold::window_end)
    }

    pub(super) fn demand(&self) -> Demand {
        self.demand
    }

    pub(super) fn ids_granted(&self, tokens: RangeInclusive<u64>) -> Vec<WaiterId> {
        let holds = self
            .by_id
            .values()
            .filter(|hold| tokens.contains(&hold.granted_token()));
        holds.map(Hold::id).collect()
    }

    pub(super) fn granted(&self, token: u64) -> Option<&Hold> {
        let mut holds = self.by_id.values();
        holds.find(|hold| hold.granted_token() == token)
    }

    pub(super) fn current_token(&self, granted_token: u64) -> Option<u64> {
        let hold = self
            .by_id
            .first()
            .filter(|hold| hold.granted_token() == granted_token);
        hold.map(|hold| hold.state().token)
    }

    pub(super) fn states(&self) -> impl Iterator<Item = &Arc<HoldState>> {
        self.by_id.values().map(Hold::state)
    }

    pub(super) fn get_mut(&mut self, id: WaiterId) -> Option<&mut Hold> {
        self.by_id.get_mut(id)
    }

    pub(super) fn get(&self, id: WaiterId) -> Option<&Hold> {
        self.by_id.get(id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    #[cfg(test)]
    pub(super) fn owner_of(&self, token: u64) -> Option<crate::protocol::OwnerId> {
        let hold = self.by_id.values().find(|hold| hold.state().token == token);
        hold.map(Hold::owner)
    }

    #[cfg(test)]
    pub(super) fn state_of(&self, owner: crate::protocol::OwnerId) -> Option<Arc<HoldState>> {
        let hold = self.by_id.values().find(|hold| hold.owner() == owner);
        hold.map(|hold| hold.state().clone())
    }

    #[cfg(test)]
    pub(super) fn check_invariants(&self, census: &mut crate::engine::context::Census) {
        let kinds = Vec::from_iter(self.by_id.values().map(|hold| hold.options().claim.kind));
        assert!(
            kinds.windows(2).all(|two| !two[0].excludes(two[1])),
            "{kinds:?}"
        );
        for hold in self.by_id.values() {
            hold.check_invariants(census, self.counts_due.contains(&hold.id()));
        }
    }
}
