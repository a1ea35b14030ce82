//! What holders do with a key: count guards in and out, change a hold, and end it.

use std::ops::RangeInclusive;

use super::Key;
use super::hold::Next;
use super::holds::Exited;
use crate::engine::context::Context;
use crate::engine::interface::{Caller, CardChange, Detachment, Exit, Group, Update};
use crate::model::{EndReason, Kind, LockOptions};
use crate::protocol::{CardUpdate, WaiterId};

impl Key {
    pub(in crate::engine) fn enter(&mut self, cx: &mut Context, id: WaiterId) {
        self.holds.enter(id);
        self.releases.count_guard(cx, id, 1);
    }

    pub(in crate::engine) fn retain(&mut self, cx: &mut Context, id: WaiterId) {
        self.enter(cx, id);
        self.holds
            .change(cx, id, |hold, cx| hold.update(cx, Update::Count, None));
    }

    pub(in crate::engine) fn exit(
        &mut self,
        cx: &mut Context,
        id: WaiterId,
        caller: Option<Caller>,
    ) -> Exit {
        self.releases.count_guard(cx, id, -1);
        let mut hold = match self.holds.exit(cx, id, caller) {
            Exited::Lost => return Exit::Lost,
            Exited::StillHeld => return Exit::StillHeld,
            Exited::Last(hold) => hold,
        };
        if hold.may_hand_over(cx.now)
            && let Some(queue) = self.waiters.queue()
            && let Some(successor) = queue.take_successor(cx, hold.options())
        {
            self.holds.hand_over(cx, hold, successor);
            return Exit::HandedOver;
        }
        hold.disarm(cx);
        self.releases.start(cx, hold.into_release_target(), caller);
        Exit::Releasing
    }

    /// Returns whether the hold stands.
    pub(in crate::engine) fn update(
        &mut self,
        cx: &mut Context,
        id: WaiterId,
        update: Update,
        caller: Caller,
    ) -> bool {
        self.holds
            .change(cx, id, |hold, cx| hold.update(cx, update, Some(caller)))
    }

    pub(in crate::engine) fn change_card(
        &mut self,
        cx: &Context,
        id: WaiterId,
        change: CardChange,
    ) -> Option<CardUpdate> {
        let hold = self
            .holds
            .get_mut(id)
            .filter(|hold| hold.state().end(cx.now).is_none())?;
        Some(hold.change_card(cx, change))
    }

    pub(in crate::engine) fn card_version(&self, granted_token: u64) -> Option<u64> {
        self.holds.granted(granted_token)?.card_version()
    }

    pub(in crate::engine) fn options(&self, id: WaiterId) -> Option<LockOptions> {
        self.holds.get(id).map(|hold| hold.options().clone())
    }

    pub(in crate::engine) fn detach(
        &mut self,
        cx: &mut Context,
        id: WaiterId,
    ) -> Option<Detachment> {
        let detachment = self.holds.get(id)?.detachment(cx.now);
        let ended = self.holds.end(cx, id, EndReason::Detached);
        ended.map(|_| detachment)
    }

    pub(in crate::engine) fn downgrade(&mut self, cx: &mut Context, id: WaiterId) -> Option<Kind> {
        let was = self.holds.get(id)?.options().claim.kind;
        if was == Kind::Exclusive {
            self.holds.change(cx, id, |hold, cx| hold.downgrade(cx));
        }
        Some(was)
    }

    pub(in crate::engine) fn unite(&mut self, cx: &mut Context, id: WaiterId, group: Group) {
        self.holds.change(cx, id, |hold, cx| hold.unite(cx, group));
    }

    pub(in crate::engine) fn lose(&mut self, cx: &mut Context, id: WaiterId, reason: EndReason) {
        self.holds.change(cx, id, |_, _| Next::End(reason));
    }

    pub(in crate::engine) fn displace(
        &mut self,
        cx: &mut Context,
        tokens: RangeInclusive<u64>,
        why: EndReason,
    ) {
        for id in self.holds.ids_granted(tokens) {
            self.lose(cx, id, why);
        }
        self.on_notice(cx);
    }

    pub(in crate::engine) fn end_holds(&mut self, cx: &mut Context) {
        for id in self.holds.ids_granted(0..=u64::MAX) {
            self.lose(cx, id, EndReason::Closed);
        }
    }
}
