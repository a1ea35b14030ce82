//! A wait for a key: how it starts, and how it ends in a refusal or a hold.

use std::sync::Arc;

use super::waiter::{Refusal, StoreGrant, Timeout, Verdict, Waiter};
use super::{Key, Round, attempts};
use crate::engine::context::Context;
use crate::engine::interface::{AcquireRequest, Caller, LockEvent, Wait};
use crate::model::{Error, HoldId, Obstacle, Trust};
use crate::protocol::{Outcome, PushedGrant, Queueing, Request, WaiterId};
use crate::util::Timestamp;

impl Key {
    pub(in crate::engine) fn arrive(
        &mut self,
        cx: &mut Context,
        id: WaiterId,
        request: Arc<AcquireRequest>,
        caller: Caller,
    ) {
        let mut refusal = None;
        if request.wait == Wait::OneAttempt {
            let ahead = self
                .waiters
                .queue()
                .filter(|queue| queue.holds_back(&request));
            let busy = ahead.map(|_| Refusal::Busy(Obstacle::Holder));
            // A resume is no zero wait to its caller, who has nothing else to do with the ticket.
            refusal = busy.or_else(|| Refusal::if_stuck(cx).filter(|_| request.resumes.is_none()));
        } else if self.holds.obstacle(&request) == Some(Obstacle::ThisTask) {
            cx.report(request.label, LockEvent::WaitsForItself);
        }
        self.waiters
            .add(cx, Waiter::new(cx.now, id, request, caller));
        if let Some(refusal) = refusal {
            self.refuse(cx, id, &refusal);
        }
    }

    /// Starts an attempt whose request is the key's next round. It must be [clear](Self::is_clear_for).
    pub(in crate::engine) fn attempt_now(
        &mut self,
        cx: &mut Context,
        id: WaiterId,
        request: AcquireRequest,
        caller: Caller,
        queueing: Queueing,
    ) -> Request {
        let wait = Wait::OneAttempt;
        let mut waiter = Waiter::new(
            cx.now,
            id,
            AcquireRequest { wait, ..request }.into(),
            caller,
        );
        let attempt = waiter.ask(cx, 1, queueing);
        self.waiters.add(cx, waiter);
        self.round = Round::InFlight(1);
        attempt
    }

    pub(in crate::engine) fn cancel(&mut self, cx: &mut Context, id: WaiterId) {
        self.waiters.leave(cx, id, None);
        self.exit(cx, id, None);
    }

    pub(in crate::engine) fn waiter_for(&self, hold_id: HoldId) -> Option<WaiterId> {
        self.waiters.queued_for(hold_id)
    }

    pub(in crate::engine) fn end_wait(&mut self, cx: &mut Context, id: WaiterId, error: Error) {
        self.waiters.leave(cx, id, Some(error));
    }

    pub(in crate::engine) fn end_waits(&mut self, cx: &mut Context, spares_nested: bool) {
        let requests = self.waiters.requests();
        let ended = requests.filter(|(_, request)| !(spares_nested && request.is_nested));
        for id in Vec::from_iter(ended.map(|(id, _)| id)) {
            self.waiters.leave(cx, id, Some(Error::Closed {}));
        }
    }

    pub(super) fn refuse(&mut self, cx: &mut Context, id: WaiterId, refusal: &Refusal) {
        let Some(waiter) = self.waiters.get_mut(id) else {
            return;
        };
        let error = match refusal {
            Refusal::Busy(obstacle) => {
                let local = self.holds.obstacle(waiter.request());
                Error::busy(cx.name, local.unwrap_or(*obstacle))
            }
            Refusal::UsedTicket { is_taken } => Error::used_ticket(cx.name, *is_taken),
            Refusal::Failed(error) => error.to_error("acquire", cx.name),
        };
        self.waiters.leave(cx, id, Some(error));
    }

    pub(super) fn on_waiter_timer(&mut self, cx: &mut Context, id: WaiterId) {
        let Some(waiter) = self.waiters.get_mut(id) else {
            return;
        };
        let refusal = match waiter.on_timer(cx) {
            None => None,
            Some(Timeout::Wait { is_answer_overdue }) => {
                let local = self.holds.obstacle(waiter.request()).map(Refusal::Busy);
                let silence = is_answer_overdue
                    .then(|| Refusal::timeout(cx))
                    .or_else(|| Refusal::if_stuck(cx));
                local
                    .or_else(|| self.waiters.queue()?.last_refusal_for(id))
                    .or(silence)
            }
            Some(Timeout::FirstAnswer) => Some(Refusal::timeout(cx)),
        };
        if let Some(refusal) = refusal {
            self.refuse(cx, id, &refusal);
        }
    }

    /// Takes the reply to an acquire, to a join, or to the renewal that confirms a grant.
    pub(super) fn on_registration_reply(
        &mut self,
        cx: &mut Context,
        request: &Request,
        sent: Timestamp,
        outcome: &Outcome,
    ) {
        if request.action.asks() {
            self.releases.on_late_reply(cx, request.owner, outcome);
        }
        match self.waiters.on_reply(cx, request, sent, outcome) {
            Some((id, Verdict::Granted(grant))) => self.begin_hold(cx, id, grant),
            Some((id, Verdict::Refused(refusal))) => self.refuse(cx, id, &refusal),
            _ => {}
        }
        if let Some((ids, refusal)) =
            attempts::sharing_refusal(self.waiters.attempts(), request, sent, outcome)
        {
            ids.into_iter().for_each(|id| self.refuse(cx, id, &refusal));
        }
    }

    /// Returns who takes it. A grant that can't be taken as it is still says that asking is worthwhile.
    pub(in crate::engine) fn on_pushed_grant(
        &mut self,
        cx: &mut Context,
        pushed: PushedGrant,
        trust: &Trust,
    ) -> Option<WaiterId> {
        let queue = self.waiters.queue();
        let Some((id, grant)) = queue.and_then(|queue| queue.accept(cx.now, pushed, trust)) else {
            self.on_notice(cx);
            return None;
        };
        self.begin_hold(cx, id, grant);
        Some(id)
    }

    fn begin_hold(&mut self, cx: &mut Context, id: WaiterId, grant: StoreGrant) {
        if let Some(winner) = self.waiters.take_winner(cx, id) {
            let waiting = self.waiters.queue_length();
            self.holds.begin(cx, winner, grant, waiting);
        }
    }
}
