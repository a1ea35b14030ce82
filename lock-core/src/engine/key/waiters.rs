//! All who wait for one key: finding the waiter that an event is for, in the queue or beside it.

use super::attempts::{self, Attempts};
use super::handover::Demand;
use super::queue::LocalQueue;
use super::waiter::{Verdict, Waiter, Winner};
use crate::engine::backlog::MAX_PER_ROUND;
use crate::engine::context::Context;
use crate::engine::interface::{AcquireRequest, Wait};
use crate::model::{Error, HoldId};
use crate::protocol::{Action, Outcome, Request, WaiterId};
use crate::util::Timestamp;

#[derive(Debug, Default)]
pub(super) struct Waiters {
    /// It exists only while somebody is in it.
    queue: Option<Box<LocalQueue>>,
    /// The zero waits, which stand beside the queue because they wait for nobody in it.
    attempts: Attempts,
}

impl Waiters {
    pub(super) fn add(&mut self, cx: &mut Context, mut waiter: Box<Waiter>) {
        waiter.adopt_unsettled(cx);
        waiter.arm(cx);
        if waiter.request().wait == Wait::OneAttempt {
            return self.attempts.insert(waiter.id(), waiter);
        }
        let new_queue = || LocalQueue::new(waiter.id(), cx.now);
        self.queue.get_or_insert_with(new_queue).push(waiter);
    }

    pub(super) fn get_mut(&mut self, id: WaiterId) -> Option<&mut Waiter> {
        let queued = self.queue.as_mut().and_then(|queue| queue.get_mut(id));
        queued.or_else(|| self.attempts.get_mut(id))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.attempts.is_empty() && self.queue_length() == 0
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = (WaiterId, &AcquireRequest)> {
        let queued = self.queue.iter().flat_map(|queue| queue.waiters());
        (self.attempts.values().chain(queued)).map(|waiter| (waiter.id(), waiter.request()))
    }

    pub(super) fn queued_for(&self, hold_id: HoldId) -> Option<WaiterId> {
        let mut queued = self.queue.as_ref()?.waiters();
        (queued.find(|waiter| waiter.request().hold_id == hold_id)).map(Waiter::id)
    }

    pub(super) fn queue_length(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.len())
    }

    pub(super) fn queue(&mut self) -> Option<&mut LocalQueue> {
        self.queue.as_deref_mut()
    }

    pub(super) fn leave(&mut self, cx: &mut Context, id: WaiterId, error: Option<Error>) {
        match self.attempts.remove(id) {
            Some(waiter) => drop(waiter.leave(cx, error, None)),
            None => _ = self.queue().map(|queue| queue.leave(cx, id, error)),
        }
    }

    pub(super) fn take_winner(&mut self, cx: &mut Context, id: WaiterId) -> Option<Winner> {
        match self.attempts.remove(id) {
            Some(waiter) => Some(waiter.win(cx, false)),
            None => self.queue.as_mut()?.take_winner(cx, id),
        }
    }

    pub(super) fn attempts(&self) -> &Attempts {
        &self.attempts
    }

    /// Gives a reply to whoever has its registration now, which need not be who sent it.
    pub(super) fn on_reply(
        &mut self,
        cx: &mut Context,
        request: &Request,
        sent: Timestamp,
        outcome: &Outcome,
    ) -> Option<(WaiterId, Verdict)> {
        if request.action.queues() {
            _ = self.queue().map(|queue| queue.learn(cx, sent, outcome));
        }
        if self.attempts.len() > MAX_PER_ROUND {
            let now = cx.now;
            cx.backlog.note_advance(outcome, now);
        }
        let has_its_owner = |waiter: &Waiter| waiter.registration().owner() == request.owner;
        let head = self.queue.as_ref().and_then(|queue| queue.head());
        let id = head
            .filter(|head| has_its_owner(head))
            .map_or(request.waiter, Waiter::id);
        let waiter = self.get_mut(id).filter(|waiter| has_its_owner(waiter))?;
        let verdict = match request.action {
            Action::Renew { .. } => waiter.on_confirm_reply(cx, sent, outcome),
            _ => waiter.on_reply(cx, sent, outcome),
        };
        _ = self
            .queue()
            .map(|queue| queue.on_verdict(cx, id, sent, &verdict));
        Some((id, verdict))
    }

    pub(super) fn settle(&mut self, cx: &mut Context, quiet_until: Timestamp, in_flight: bool) {
        _ = self
            .queue()
            .map(|queue| queue.settle(cx, quiet_until, in_flight));
        self.queue.take_if(|queue| queue.head().is_none());
    }

    pub(super) fn has_work(&self, now: Timestamp, quiet_until: Timestamp) -> bool {
        attempts::has_work(&self.attempts)
            || self
                .queue
                .as_ref()
                .is_some_and(|queue| queue.has_work(now, quiet_until))
    }

    pub(super) fn take_requests(
        &mut self,
        cx: &Context,
        quiet_until: Timestamp,
        demand: Demand,
        round: &mut Vec<Request>,
    ) {
        attempts::take_requests(&mut self.attempts, cx, round);
        _ = self
            .queue()
            .map(|queue| queue.take_requests(cx, quiet_until, demand, round));
    }

    #[cfg(test)]
    pub(super) fn check_invariants(&self, census: &mut crate::engine::context::Census) {
        self.attempts
            .values()
            .for_each(|waiter| waiter.check_invariants(census));
        self.queue
            .iter()
            .for_each(|queue| queue.check_invariants(census));
    }
}
