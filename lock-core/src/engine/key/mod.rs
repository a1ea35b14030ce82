//! Everything that a client knows about one key. [`Key`] routes each event to its three parts:
//!
//! | Part | Has | In |
//! |---|---|---|
//! | [`Waiters`] | A local queue, and the zero waits beside it | `waiters`, `queue`, `attempts`, `waiter`, `registration`, `offer` |
//! | [`Holds`] | The holds, with their renewals and counts | `holds`, `hold`, `handover` |
//! | [`Releases`] | What the store must still be told to forget | `release` |

mod attempts;
mod card;
mod handover;
mod hold;
mod holds;
mod offer;
mod queue;
mod registration;
mod release;
mod waiter;
mod waiters;

use std::ops::RangeInclusive;
use std::sync::Arc;

use self::hold::{Hold, Next};
use self::holds::{Exited, Holds};
use self::release::Releases;
use self::waiter::{Refusal, StoreGrant, Timeout, Verdict, Waiter};
use self::waiters::Waiters;
use super::backlog::Priority;
use super::context::{Context, Recheck, Timer};
use super::interface::{
    AcquireRequest, Caller, CardChange, Detachment, Exit, Group, LockEvent, Update, Wait,
};
use crate::model::{EndReason, Error, HoldId, HoldState, Kind, LockOptions, Obstacle, Trust};
use crate::protocol::{Action, CardUpdate, Outcome, PushedGrant, Queueing, Request, WaiterId};
use crate::util::Timestamp;

#[derive(Debug, Default)]
pub(super) struct Key {
    waiters: Waiters,
    holds: Holds,
    releases: Releases,
    round: Round,
}

/// A round is built from the state at the moment it is sent, and runs in order. So the store sees a
/// release before the acquire that follows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Round {
    #[default]
    Idle,
    /// The key is in the backlog.
    Listed(Priority),
    /// This many replies are still to come.
    InFlight(usize),
}

/// How far a wait has come.
pub(super) enum Standing {
    Outside,
    Confirming,
    Holding,
}

impl Key {
    // Waiting.

    pub(super) fn arrive(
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
    pub(super) fn attempt_now(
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

    pub(super) fn cancel(&mut self, cx: &mut Context, id: WaiterId) {
        // Nobody reads this answer.
        self.waiters.leave(cx, id, Error::Closed {});
        self.exit(cx, id, None);
    }

    pub(super) fn waiter_for(&self, hold_id: HoldId) -> Option<WaiterId> {
        self.waiters.queued_for(hold_id)
    }

    pub(super) fn end_wait(&mut self, cx: &mut Context, id: WaiterId, error: Error) {
        self.waiters.leave(cx, id, error);
    }

    pub(super) fn end_waits(&mut self, cx: &mut Context, spares_nested: bool) {
        let requests = self.waiters.requests();
        let ended = requests.filter(|(_, request)| !(spares_nested && request.is_nested));
        for id in Vec::from_iter(ended.map(|(id, _)| id)) {
            self.waiters.leave(cx, id, Error::Closed {});
        }
    }

    fn refuse(&mut self, cx: &mut Context, id: WaiterId, refusal: &Refusal) {
        let Some(waiter) = self.waiters.get_mut(id) else {
            return;
        };
        let error = match refusal {
            Refusal::Busy(obstacle) => {
                let local = self.holds.obstacle(waiter.request());
                Error::busy(cx.name, local.unwrap_or(*obstacle))
            }
            Refusal::UsedTicket(is_taken) => Error::used_ticket(cx.name, *is_taken),
            Refusal::Failed(error) => error.to_error("acquire", cx.name),
        };
        self.waiters.leave(cx, id, error);
    }

    fn on_waiter_timer(&mut self, cx: &mut Context, id: WaiterId) {
        let Some(waiter) = self.waiters.get_mut(id) else {
            return;
        };
        let refusal = match waiter.on_timer(cx) {
            None => None,
            Some(Timeout::Wait { first_answer_too }) => {
                let local = self.holds.obstacle(waiter.request()).map(Refusal::Busy);
                let silence = first_answer_too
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
    fn on_registration_reply(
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
    pub(super) fn on_pushed_grant(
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

    // Holding.

    fn begin_hold(&mut self, cx: &mut Context, id: WaiterId, grant: StoreGrant) {
        if let Some(winner) = self.waiters.take_winner(cx, id) {
            let waiting = self.waiters.queue_length();
            self.holds.begin(cx, winner, grant, waiting);
        }
    }

    pub(super) fn enter(&mut self, cx: &mut Context, id: WaiterId) {
        self.holds.enter(id);
        self.releases.count_guard(cx, id, 1);
    }

    pub(super) fn retain(&mut self, cx: &mut Context, id: WaiterId) {
        self.enter(cx, id);
        self.holds
            .change(cx, id, |hold, cx| hold.update(cx, Update::Count, None));
    }

    pub(super) fn exit(&mut self, cx: &mut Context, id: WaiterId, caller: Option<Caller>) -> Exit {
        self.releases.count_guard(cx, id, -1);
        let hold = match self.holds.exit(cx, id, caller) {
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
        self.releases.start(cx, hold.into_release_target(), caller);
        Exit::Releasing
    }

    /// Returns whether the hold stands.
    pub(super) fn update(
        &mut self,
        cx: &mut Context,
        id: WaiterId,
        update: Update,
        caller: Caller,
    ) -> bool {
        self.holds
            .change(cx, id, |hold, cx| hold.update(cx, update, Some(caller)))
    }

    pub(super) fn change_card(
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

    pub(super) fn card_version(&self, granted_token: u64) -> Option<u64> {
        self.holds.granted(granted_token)?.card_version()
    }

    pub(super) fn options(&mut self, id: WaiterId) -> Option<LockOptions> {
        self.holds.get(id).map(|hold| hold.options().clone())
    }

    pub(super) fn detach(&mut self, cx: &mut Context, id: WaiterId) -> Option<Detachment> {
        let detached = self.holds.get(id)?.detachment(cx.now);
        let ended = self.holds.end(cx, id, EndReason::Detached);
        ended.map(|_| detached)
    }

    pub(super) fn downgrade(&mut self, cx: &mut Context, id: WaiterId) -> Option<Kind> {
        let was = self.holds.get(id)?.options().claim.kind;
        if was == Kind::Exclusive {
            self.holds.change(cx, id, |hold, cx| hold.downgrade(cx));
        }
        Some(was)
    }

    pub(super) fn unite(&mut self, cx: &mut Context, id: WaiterId, group: Group) {
        self.holds.change(cx, id, |hold, cx| hold.unite(cx, group));
    }

    pub(super) fn lose(&mut self, cx: &mut Context, id: WaiterId, reason: EndReason) {
        self.holds.change(cx, id, |_, _| Next::End(reason));
    }

    pub(super) fn displace(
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

    pub(super) fn end_holds(&mut self, cx: &mut Context) {
        for id in self.holds.ids_granted(0..=u64::MAX) {
            self.lose(cx, id, EndReason::Closed);
        }
    }

    // The store and the clock.

    pub(super) fn on_reply(
        &mut self,
        cx: &mut Context,
        request: &Request,
        sent: Timestamp,
        outcome: Outcome,
    ) {
        if !matches!(request.action, Action::Renew { .. }) {
            self.round = match self.round {
                Round::InFlight(replies @ 2..) => Round::InFlight(replies - 1),
                _ => Round::Idle,
            };
        }
        match request.action {
            Action::Renew {
                ttl, tokens: None, ..
            } => {
                let id = self.holds.heir_of(request);
                self.holds.change(cx, id, |hold, cx| {
                    hold.on_renew_reply(cx, sent, ttl, outcome)
                });
            }
            Action::Count { .. } | Action::Downgrade { .. } => {
                if matches!(request.action, Action::Downgrade { .. }) {
                    self.on_notice(cx);
                }
                self.holds.change(cx, request.waiter, |hold, cx| {
                    hold.on_count_reply(cx, outcome)
                });
            }
            Action::Release { .. } => self.releases.on_reply(cx, request.owner, outcome),
            _ => self.on_registration_reply(cx, request, sent, &outcome),
        }
    }

    pub(super) fn on_timer(&mut self, cx: &mut Context, timer: Timer) {
        match timer {
            // Settling finds that the head is due, or that an outage has lasted too long.
            Timer::Queue(_) => {}
            Timer::Waiter(id) => self.on_waiter_timer(cx, id),
            Timer::Hold(id) => _ = self.holds.change(cx, id, Hold::on_timer),
            Timer::Release(owner) => self.releases.on_timer(cx, owner),
        }
    }

    pub(super) fn on_notice(&mut self, cx: &mut Context) {
        _ = self.waiters.queue().map(|queue| queue.on_notice(cx));
    }

    /// The store may have lost entries and holds, or may grant again.
    pub(super) fn recheck(&mut self, cx: &mut Context, which: Recheck) {
        self.on_notice(cx);
        _ = self.waiters.queue().map(|queue| queue.join_again());
        self.holds.verify(cx, which);
    }

    /// Runs after every change. Returns how to list the key in the backlog, if that is news.
    pub(super) fn settle(&mut self, cx: &mut Context) -> Option<Priority> {
        if let Some((ids, refusal)) = self
            .waiters
            .queue()
            .and_then(|queue| queue.take_overdue(cx))
        {
            ids.into_iter().for_each(|id| self.refuse(cx, id, &refusal));
        }
        while let Some(target) = cx.to_release.pop() {
            self.releases.start(cx, target, None);
        }
        while let Some((target, guards)) = cx.to_release_later.pop() {
            self.releases.start_later(cx, target, guards);
        }
        let in_flight = matches!(self.round, Round::InFlight(_));
        self.waiters.settle(cx, self.holds.quiet_until(), in_flight);

        let priority = self.work(cx.now).filter(|_| !self.is_unused())?;
        let is_listed = matches!(self.round, Round::Listed(listed) if listed >= priority);
        (!is_listed).then(|| {
            self.round = Round::Listed(priority);
            priority
        })
    }

    /// How urgent the next round is, if one can be sent now.
    pub(super) fn work(&self, now: Timestamp) -> Option<Priority> {
        if matches!(self.round, Round::InFlight(_)) {
            None
        } else if self.releases.has_work() || self.holds.has_work() {
            Some(Priority::Update)
        } else {
            let asks = self.waiters.has_work(now, self.holds.quiet_until());
            asks.then_some(Priority::Ask)
        }
    }

    /// Fills the empty `round`, unless one is in flight.
    pub(super) fn take_round(&mut self, cx: &mut Context, round: &mut Vec<Request>) {
        if matches!(self.round, Round::InFlight(_)) {
            return;
        }
        if self.releases.take_requests(cx, round) {
            _ = self.waiters.queue().map(|queue| queue.follow_release(cx));
        }
        self.holds.take_requests(cx, round);
        self.waiters
            .take_requests(cx, self.holds.quiet_until(), self.holds.demand(), round);
        self.round = match round.len() {
            0 => Round::Idle,
            replies => Round::InFlight(replies),
        };
    }

    // Questions.

    pub(super) fn is_unused(&self) -> bool {
        self.waiters.any_id().is_none()
            && self.holds.is_empty()
            && self.releases.is_empty()
            && !matches!(self.round, Round::InFlight(_))
    }

    pub(super) fn standing(&mut self, id: WaiterId) -> Standing {
        match self.waiters.get_mut(id) {
            Some(waiter) if waiter.registration().is_confirming() => Standing::Confirming,
            None if self.holds.get(id).is_some() => Standing::Holding,
            _ => Standing::Outside,
        }
    }

    /// Whether nothing in this client comes before `request`.
    pub(super) fn is_clear_for(&self, request: &AcquireRequest) -> bool {
        self.round == Round::Idle
            && self.waiters.any_id().is_none()
            && self.releases.is_empty()
            && self.holds.obstacle(request).is_none()
    }

    pub(super) fn has_pending_releases(&self, time: Timestamp) -> bool {
        self.releases.has_pending(time)
    }

    pub(super) fn hold_states(&self) -> impl Iterator<Item = &Arc<HoldState>> {
        self.holds.states()
    }

    pub(super) fn describe(&self, granted_token: Option<u64>) -> (usize, Option<u64>) {
        let token = granted_token.and_then(|token| self.holds.current_token(token));
        (self.waiters.queue_length(), token)
    }

    #[cfg(test)]
    pub(super) fn owner_of(&self, token: u64) -> Option<crate::protocol::OwnerId> {
        self.holds.owner_of(token)
    }

    #[cfg(test)]
    pub(super) fn state_of(&self, owner: crate::protocol::OwnerId) -> Option<Arc<HoldState>> {
        self.holds.state_of(owner)
    }

    #[cfg(test)]
    pub(super) fn check_invariants(&self, census: &mut super::context::Census) {
        self.waiters.check_invariants(census);
        self.holds.check_invariants(census);
        self.releases.check_invariants(census);
    }
}
