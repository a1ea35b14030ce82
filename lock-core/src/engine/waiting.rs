//! A waiter's way from arrival to a grant, a refusal or its leaving.

use super::context::{Answer, Context, Effect, Grant};
use super::key::Key;
use super::line::{Line, Setback};
use super::release::Release;
use super::waiter::{Bid, Patience, Stage, Waiter, Wish};
use crate::error::{Error, Obstacle, Result};
use crate::lease;
use crate::moment::Moment;
use crate::store::{Action, Fault, Id, Outcome, Request, Tokens};
use crate::telemetry::Event;
use crate::terms::Kind;

impl Key {
    pub(super) fn arrive(
        &mut self,
        cx: &mut Context,
        wish: Wish,
        answer: Answer<Result<Grant>>,
    ) -> Id {
        let id = cx.new_id();
        let one_attempt = wish.patience == Patience::OneAttempt;
        let mut waiter = Box::new(Waiter {
            id,
            wish,
            arrived: cx.now,
            bid: Bid::new(id, cx.now),
            answer,
            timer: Moment::NEVER,
            overdue: one_attempt,
            warned: false,
        });
        waiter.arm(cx, &self.name);
        if one_attempt {
            self.tries.insert(id, waiter);
            if self.must_give_way(&wish) {
                self.refuse(cx, id, Setback::Busy(Obstacle::Holder));
            }
        } else {
            if self.local_obstacle(&wish) == Some(Obstacle::ThisTask) {
                cx.report(&self.name, wish.label, Event::WaitsForItself);
            }
            self.line
                .get_or_insert_with(|| cx.spare_lines.boxed(Line::new(id, cx.now)))
                .push(waiter);
        }
        id
    }

    /// Whether a single attempt would jump local waiters that the store may not know of yet.
    fn must_give_way(&self, wish: &Wish) -> bool {
        let Some(line) = &self.line else {
            return false;
        };
        let mut ends = line.waiters.first().into_iter().chain(line.waiters.last());
        match wish.terms.kind {
            Kind::Exclusive => wish.terms.fair,
            Kind::Permits(_) if wish.terms.fair => true,
            kind => ends.any(|waiter| waiter.wish.terms.kind != kind),
        }
    }

    /// What this client's own holds put in the way of `wish`.
    fn local_obstacle(&self, wish: &Wish) -> Option<Obstacle> {
        let held = self.holds.first()?.terms.kind;
        let full = matches!(held, Kind::Permits(limit) if self.holds.len() >= limit as usize);
        if !full && !held.excludes(wish.terms.kind) {
            return None;
        }
        // Only a hint, so it is not worth a search through thousands of readers.
        let mine = self
            .holds
            .values()
            .take(16)
            .any(|hold| hold.bare_taker == Some(wish.taker));
        Some(if mine {
            Obstacle::ThisTask
        } else {
            Obstacle::Holder
        })
    }

    fn waiter(&mut self, id: Id) -> Option<&mut Waiter> {
        let in_line = self.line.as_mut().and_then(|line| line.waiters.get_mut(id));
        in_line.or_else(|| self.tries.get_mut(id))
    }

    pub(super) fn take_waiter(&mut self, cx: &mut Context, id: Id) -> Option<Box<Waiter>> {
        let in_line = self.line.as_mut().and_then(|line| line.remove(id));
        let mut waiter = in_line.or_else(|| self.tries.remove(id))?;
        waiter.disarm(cx, &self.name);
        Some(waiter)
    }

    /// Ends a wait without a grant: with `error`, or because its future was dropped.
    pub(super) fn leave(&mut self, cx: &mut Context, id: Id, error: Option<Error>) {
        let was_head = self
            .line
            .as_ref()
            .is_some_and(|line| line.waiters.first_id() == Some(id));
        let Some(waiter) = self.take_waiter(cx, id) else {
            return;
        };
        let Waiter {
            wish, bid, answer, ..
        } = *waiter;
        // A dropped wait is answered too, so that its waker is dropped outside the engine.
        cx.effects.push(Effect::Acquired(
            answer,
            Err(error.unwrap_or(Error::Closed {})),
        ));

        if was_head && let Some(line) = &mut self.line {
            if let Some(heir) = line.waiters.values_mut().next()
                && bid.left_traces()
                && !heir.bid.left_traces()
                && wish.terms.shares_a_place()
                && heir.wish.terms == wish.terms
            {
                heir.bid = bid;
                line.placeless.remove(&heir.id);
                return;
            }
            line.advance(cx);
        }
        if bid.left_traces() {
            let release = Release::of_bid(cx, &wish, &bid, Some(bid.place.id));
            self.start_release(cx, release);
        }
    }

    pub(super) fn refuse(&mut self, cx: &mut Context, id: Id, setback: Setback) {
        let Some(wish) = self.waiter(id).map(|waiter| waiter.wish) else {
            return;
        };
        let error = match setback {
            Setback::Busy(obstacle) => {
                Error::busy(&self.name, self.local_obstacle(&wish).unwrap_or(obstacle))
            }
            Setback::Fault(fault) => fault.error("acquire", &self.name),
        };
        self.leave(cx, id, Some(error));
    }

    pub(super) fn on_waiter_timer(&mut self, cx: &mut Context, id: Id) {
        let name = self.name.clone();
        let Some(waiter) = self.waiter(id) else {
            return;
        };
        let (wish, waited) = (waiter.wish, cx.now - waiter.arrived);
        if waited >= cx.config.warn_wait && !std::mem::replace(&mut waiter.warned, true) {
            cx.report(&name, wish.label, Event::LongWait(waited));
        }
        let ends = !waiter.overdue && cx.now >= wish.patience.deadline();
        waiter.overdue |= ends;
        let out_of_time = waiter.overdue && waited >= cx.config.timeout;
        waiter.arm(cx, &name);

        let mut setback = None;
        if ends {
            let local = self.local_obstacle(&wish).map(Setback::Busy);
            setback = local.or_else(|| self.line.as_ref()?.setback.clone());
        }
        if let Some(setback) = setback {
            self.refuse(cx, id, setback);
        } else if out_of_time {
            self.refuse(cx, id, Setback::Fault(Fault::timeout(cx.config.timeout)));
        } else if ends && let Some(line) = &mut self.line {
            line.overdue.push(id);
        }
    }

    /// Those who stayed only for a first answer leave once there is one.
    pub(super) fn end_overdue_waits(&mut self, cx: &mut Context) {
        if let Some(line) = &mut self.line
            && !line.overdue.is_empty()
            && let Some(setback) = line.setback.clone()
        {
            for id in std::mem::take(&mut line.overdue) {
                self.refuse(cx, id, setback.clone());
            }
        }
    }

    /// Finds whose bid a reply is for, and records what the reply says of its traces.
    fn bidder(&mut self, request: &Request, outcome: &Outcome) -> Option<&mut Waiter> {
        let unanswered = matches!(outcome, Outcome::Failed(fault) if fault.may_have_run);
        if let Some(release) = self.releases.get_mut(request.owner) {
            release.repeat |= unanswered;
            return None;
        }
        let heir = self.line.as_ref().and_then(|line| line.waiters.first());
        let id = heir
            .filter(|heir| heir.bid.owner == request.owner)
            .map_or(request.sender, |heir| heir.id);
        let waiter = self
            .waiter(id)
            .filter(|waiter| waiter.bid.owner == request.owner)?;
        waiter.bid.unanswered |= unanswered;
        Some(waiter)
    }

    /// Records that the store has answered for a waiter's place.
    fn placed(&mut self, id: Id) {
        if let Some(line) = &mut self.line
            && let Some(waiter) = line.waiters.get_mut(id)
        {
            waiter.bid.queued = true;
            line.placeless.remove(&id);
        }
    }

    /// Takes note of the reply to a join or an acquire. Returns the waiter that it is for.
    fn answered(
        &mut self,
        cx: &mut Context,
        request: &Request,
        outcome: &Outcome,
    ) -> Option<&mut Waiter> {
        if request.action.queues()
            && let Some(line) = &mut self.line
        {
            line.note(cx, &self.name, outcome);
        }
        let waiter = self.bidder(request, outcome)?;
        waiter.bid.stage = Stage::Idle;
        Some(waiter)
    }

    pub(super) fn on_join_reply(&mut self, cx: &mut Context, request: &Request, outcome: Outcome) {
        let Some(waiter) = self.answered(cx, request, &outcome) else {
            return;
        };
        let id = waiter.id;
        match outcome {
            Outcome::Failed(fault) if fault.is_passing() => {}
            Outcome::Failed(fault) => self.refuse(cx, id, Setback::Fault(fault)),
            _ => self.placed(id),
        }
    }

    pub(super) fn on_acquire_reply(
        &mut self,
        cx: &mut Context,
        request: &Request,
        sent: Moment,
        outcome: Outcome,
    ) {
        let refusal = match &outcome {
            _ if request.action.queues() => None,
            Outcome::Busy(busy) => Some(Setback::Busy(busy.obstacle())),
            outcome => outcome.fault().cloned().map(Setback::Fault),
        };
        self.answer_bidder(cx, request, sent, outcome);
        if let Some(refusal) = refusal {
            self.share_refusal(cx, request, sent, &refusal);
        }
    }

    fn answer_bidder(
        &mut self,
        cx: &mut Context,
        request: &Request,
        sent: Moment,
        outcome: Outcome,
    ) {
        let Some(waiter) = self.answered(cx, request, &outcome) else {
            return;
        };
        let (id, in_line) = (waiter.id, request.action.queues());
        match outcome {
            Outcome::Granted(tokens) if cx.config.confirm_grants => {
                waiter.bid.stage = Stage::Confirming(tokens, sent);
                let confirm = Action::Renew {
                    ttl: waiter.wish.terms.first_lease(),
                    tokens: Some(tokens),
                    patience: cx.config.timeout,
                };
                cx.renewals.push(waiter.request(&request.name, confirm));
                self.placed(id);
            }
            Outcome::Granted(tokens) => self.accept(cx, id, tokens, sent, sent),
            Outcome::Busy(busy) => {
                if busy.partly_granted {
                    self.undo(cx, id);
                }
                if in_line {
                    self.placed(id);
                } else {
                    self.refuse(cx, id, Setback::Busy(busy.obstacle()));
                }
            }
            Outcome::Failed(fault) if in_line && fault.is_passing() => {}
            Outcome::Failed(fault) => self.refuse(cx, id, Setback::Fault(fault)),
            Outcome::Done | Outcome::Gone => {}
        }
    }

    pub(super) fn on_confirm_reply(
        &mut self,
        cx: &mut Context,
        request: &Request,
        sent: Moment,
        outcome: Outcome,
    ) {
        // A renewal that runs late does no harm, so its faults leave no trace on the bid.
        let Some(waiter) = self.bidder(request, &Outcome::Done) else {
            return;
        };
        let (id, Stage::Confirming(tokens, granted)) = (waiter.id, waiter.bid.stage) else {
            return;
        };
        match outcome {
            Outcome::Done => self.accept(cx, id, tokens, granted, sent),
            Outcome::Failed(fault) => self.reject_grant(cx, id, fault),
            _ => self.reject_grant(
                cx,
                id,
                Fault::passing("the grant was gone before it could be confirmed"),
            ),
        }
    }

    /// Delivers a grant that was asked for at `granted` and last confirmed by a request of `sent`.
    fn accept(&mut self, cx: &mut Context, id: Id, tokens: Tokens, granted: Moment, sent: Moment) {
        let Some(terms) = self.waiter(id).map(|waiter| waiter.wish.terms) else {
            return;
        };
        let cap = terms
            .max_hold
            .map_or(Moment::NEVER, |max_hold| granted + max_hold);
        if cx.now >= lease::deadline(sent, terms.first_lease()).min(cap) {
            let fault = Fault::passing(
                "the grant took longer than its lease to arrive; use a longer lease",
            );
            return self.reject_grant(cx, id, fault);
        }
        let Some(waiter) = self.take_waiter(cx, id) else {
            return;
        };
        let mut contended = false;
        if waiter.wish.patience != Patience::OneAttempt
            && let Some(line) = &mut self.line
        {
            contended = matches!(line.setback, Some(Setback::Busy(_)));
            line.served(cx, terms.kind);
        }
        self.begin_hold(cx, *waiter, tokens, sent, cap, contended);
    }

    fn reject_grant(&mut self, cx: &mut Context, id: Id, fault: Fault) {
        self.undo(cx, id);
        match &mut self.line {
            Some(line) if fault.is_passing() && self.tries.get_mut(id).is_none() => {
                line.fail(cx, fault)
            }
            _ => self.refuse(cx, id, Setback::Fault(fault)),
        }
    }

    /// Releases a waiter's owner, and gives it a new one: a late release must not hit its next grant.
    fn undo(&mut self, cx: &mut Context, id: Id) {
        let Some(waiter) = self.waiter(id) else {
            return;
        };
        let release = Release::of_bid(cx, &waiter.wish, &waiter.bid, None);
        waiter.bid.owner = cx.new_id();
        waiter.bid.stage = Stage::Idle;
        waiter.bid.queued |= std::mem::take(&mut waiter.bid.unanswered);
        self.start_release(cx, release);
    }
}
