//! A hold's way from its grant to a release, a hand-over or a loss.

use std::sync::Arc;
use std::time::Duration;

use super::context::{Answer, Confirmation, Context, Effect, Grant, Timer, Unconfirmed};
use super::hold::{CountSync, Hold, Need, ending};
use super::key::{Errand, Key};
use super::release::Release;
use super::turn;
use super::waiter::Waiter;
use crate::lease;
use crate::moment::Moment;
use crate::status::{End, Interest, Status};
use crate::store::{Id, Outcome, Request, Tokens};
use crate::telemetry::Event;
use crate::terms::{Kind, Terms};

impl Key {
    pub(super) fn begin_hold(
        &mut self,
        cx: &mut Context,
        waiter: Waiter,
        tokens: Tokens,
        sent: Moment,
        cap: Moment,
        contended: bool,
    ) {
        let terms = waiter.wish.terms;
        // The store granted it, so it has forgotten any local hold that excludes this one.
        while let Some(displaced) = self
            .holds
            .first()
            .filter(|hold| hold.terms.kind.excludes(terms.kind))
        {
            self.lose(cx, displaced.id, End::Removed);
        }
        let (deadline, at_deadline) =
            ending(&terms, cap, lease::deadline(sent, terms.first_lease()));
        let waiting = self.line.as_ref().map_or(0, |line| line.waiters.len());
        // A single token says that the counter was ahead, and nothing of the demand.
        if tokens.count > 1 {
            self.last_turn = 0;
        }
        let mut hold = cx.spare_holds.boxed(Hold {
            id: waiter.id,
            status: Arc::new(Status::new(
                self.name.clone(),
                tokens.first,
                waiter.wish.hold_id,
                deadline,
                at_deadline,
            )),
            terms,
            label: waiter.wish.label,
            bare_taker: None,
            since: cx.now,
            cap,
            owner: waiter.bid.owner,
            place: waiter.bid.place.id,
            granted_token: tokens.first,
            unanswered: waiter.bid.unanswered,
            expires_by: sent + terms.first_ttl(),
            renew_at: Moment::NEVER,
            failures: 0,
            count: CountSync::Stored,
            hand_over_until: if terms.kind == Kind::Exclusive {
                cx.now + turn::length(waiting.min(tokens.count as usize))
            } else {
                Moment::START
            },
            spare_tokens: tokens.count - 1,
            callers: Vec::new(),
            followers: Vec::new(),
            warned: false,
            timer: Moment::NEVER,
        });
        hold.schedule_renewal(sent);
        self.deliver(cx, hold, waiter, contended);
    }

    fn deliver(&mut self, cx: &mut Context, mut hold: Box<Hold>, waiter: Waiter, contended: bool) {
        hold.bare_taker = waiter.wish.bare.then_some(waiter.wish.taker);
        hold.arm(cx, &self.name);
        cx.holds += 1;
        let status = hold.status.clone();
        cx.effects.push(Effect::Acquired(
            waiter.answer,
            Ok(Grant { status, contended }),
        ));
        self.holds.insert(hold.id, hold);
    }

    /// Removes a hold and tells its holder. Returns it, and how it really ended.
    fn end_hold(&mut self, cx: &mut Context, id: Id, end: End) -> Option<(Box<Hold>, End)> {
        let mut hold = self.holds.remove(id)?;
        let end = hold.status.finish(cx.now, end);
        cx.holds -= 1;
        cx.set_timer(&self.name, Timer::Hold(id), &mut hold.timer, Moment::NEVER);
        if hold.status.interest() == Interest::Uncollected {
            // No work was done, and the caller has reported no start.
            hold.terms.min_hold = Duration::ZERO;
        } else {
            let held = cx.now - hold.since;
            cx.report(&self.name, hold.label, Event::Ended { end, held });
        }
        if hold.status.is_awaited() {
            cx.effects.push(Effect::Ended(hold.status.clone()));
        }
        for (_, answer) in hold.callers.drain(..) {
            // Only a guard that was given up can still be waiting when the last one is released.
            let result = if end == End::Released {
                Ok(())
            } else {
                Err(Unconfirmed::Ended(end))
            };
            cx.finish(answer, result);
        }
        if end != End::Released {
            cx.doomed.append(&mut hold.followers);
        }
        Some((hold, end))
    }

    pub(super) fn lose(&mut self, cx: &mut Context, id: Id, end: End) {
        if let Some((hold, _)) = self.end_hold(cx, id, end) {
            let release = Release::of_lost_hold(cx, &hold);
            self.start_release(cx, release);
        }
    }

    /// One more guard of this hold. Its caller has the count stored next.
    pub(super) fn enter(&mut self, id: Id) {
        if let Some(hold) = self.holds.get_mut(id) {
            hold.status.set_count(hold.status.count().saturating_add(1));
        }
    }

    /// One guard fewer. If the store must be told, `answer` gives whom to report the result to.
    pub(super) fn exit(
        &mut self,
        cx: &mut Context,
        id: Id,
        answer: impl FnOnce() -> Option<Answer<Confirmation>>,
    ) -> Exit {
        let Some(hold) = self.holds.get_mut(id) else {
            return Exit::Lost;
        };
        let count = hold.status.count() - 1;
        hold.status.set_count(count);
        if count > 0 {
            self.store_count(cx, id, answer());
            return Exit::StillHeld;
        }
        let Some((hold, end)) = self.end_hold(cx, id, End::Released) else {
            return Exit::Lost;
        };
        if end != End::Released {
            let release = Release::of_lost_hold(cx, &hold);
            self.start_release(cx, release);
            return Exit::Lost;
        }
        match self.successor(cx, &hold) {
            Some(waiter) => {
                self.hand_over(cx, hold, *waiter);
                Exit::HandedOver
            }
            None => {
                let release = Release::of_hold(cx, &hold, answer());
                self.start_release(cx, release);
                cx.spare_holds.keep(Some(hold));
                Exit::Releasing
            }
        }
    }

    /// Takes the head out of the line, if `hold` may pass to it with no round trip.
    fn successor(&mut self, cx: &mut Context, hold: &Hold) -> Option<Box<Waiter>> {
        let head = self.line.as_ref()?.waiters.first()?;
        let may_pass = hold.spare_tokens > 0
            && cx.now < hold.hand_over_until
            && hold.count == CountSync::Stored
            && head.wish.terms == hold.terms
            && !head.bid.left_traces();
        let id = may_pass.then_some(head.id)?;
        self.take_waiter(cx, id)
    }

    fn hand_over(&mut self, cx: &mut Context, mut hold: Box<Hold>, waiter: Waiter) {
        let (token, deadline) = (hold.status.token + 1, hold.status.deadline());
        hold.status = Arc::new(Status::new(
            self.name.clone(),
            token,
            waiter.wish.hold_id,
            deadline,
            End::NotRenewed,
        ));
        hold.id = waiter.id;
        hold.label = waiter.wish.label;
        hold.since = cx.now;
        hold.spare_tokens -= 1;
        self.last_turn = self.last_turn.max(1) + 1;
        hold.followers.clear();
        hold.warned = false;
        self.deliver(cx, hold, waiter, true);
    }

    /// Has the store record the current hold count.
    pub(super) fn store_count(
        &mut self,
        cx: &mut Context,
        id: Id,
        answer: Option<Answer<Confirmation>>,
    ) {
        let Some(hold) = self.holds.get_mut(id) else {
            return;
        };
        hold.callers
            .extend(answer.map(|answer| (Need::NextCount, answer)));
        if std::mem::replace(&mut hold.count, CountSync::Due) != CountSync::Due {
            self.errands.push_back(Errand::Count(id));
            hold.arm(cx, &self.name);
        }
    }

    pub(super) fn on_count_reply(&mut self, cx: &mut Context, id: Id, outcome: Outcome) {
        let Some(hold) = self.holds.get_mut(id) else {
            return;
        };
        let (result, next) = match outcome {
            Outcome::Gone => return self.lose(cx, id, End::Removed),
            Outcome::Failed(fault) => {
                hold.failures = hold.failures.saturating_add(1);
                // If it runs late it leaves a wrong count, which a successor must not inherit.
                hold.spare_tokens = 0;
                let retry = CountSync::RetryAt(cx.now + lease::backoff(hold.failures));
                (Err(Unconfirmed::Failed(fault)), retry)
            }
            _ => (Ok(()), CountSync::Stored),
        };
        if hold.count == CountSync::Sent {
            hold.count = next;
        }
        answer_callers(cx, hold, &result, |need| need == Need::SentCount);
        hold.arm(cx, &self.name);
    }

    pub(super) fn extend(
        &mut self,
        cx: &mut Context,
        id: Id,
        ttl: Duration,
        answer: Answer<Confirmation>,
    ) {
        if let Some(hold) = self.holds.get_mut(id) {
            hold.spare_tokens = 0;
            let expiry = hold.renew(cx, ttl);
            hold.callers.push((Need::Expiry(expiry), answer));
        }
    }

    /// Starts the clock of `terms` on a hold that was taken without them.
    pub(super) fn start_terms(&mut self, cx: &mut Context, id: Id, terms: Terms) {
        if let Some(hold) = self.holds.get_mut(id) {
            hold.terms = terms;
            hold.since = cx.now;
            hold.cap = terms
                .max_hold
                .map_or(Moment::NEVER, |max_hold| cx.now + max_hold);
            if !terms.renew {
                hold.renew_at = Moment::NEVER;
            }
            hold.set_deadline(cx.now, hold.status.deadline().min(cx.now + terms.lease));
            hold.arm(cx, &self.name);
        }
    }

    /// Asks the store at once whether each hold still stands, without making any longer than its lease.
    pub(super) fn verify_holds(&mut self, cx: &mut Context) {
        for hold in self.holds.values_mut() {
            hold.renew(
                cx,
                if hold.terms.renew && hold.status.review_interest(cx.now, Duration::ZERO) {
                    hold.terms.lease
                } else {
                    Duration::ZERO
                },
            );
        }
    }

    pub(super) fn on_renew_reply(
        &mut self,
        cx: &mut Context,
        request: &Request,
        sent: Moment,
        ttl: Duration,
        outcome: Outcome,
    ) {
        // The hold may have been handed over since.
        let heir = self
            .holds
            .first()
            .filter(|hold| hold.owner == request.owner);
        let id = heir.map_or(request.sender, |hold| hold.id);
        let Some(hold) = self.holds.get_mut(id) else {
            return;
        };
        let covers = |need| matches!(need, Need::Expiry(expiry) if expiry <= sent + ttl);
        match outcome {
            Outcome::Gone => return self.lose(cx, id, End::Removed),
            Outcome::Failed(fault) => {
                hold.failures = hold.failures.saturating_add(1);
                let event = Event::RenewalFailed {
                    fault: fault.clone(),
                    in_a_row: hold.failures,
                };
                cx.report(&self.name, hold.label, event);
                if hold.terms.renew {
                    let pause = lease::backoff(hold.failures).min(hold.terms.lease / 10);
                    hold.renew_at = hold.renew_at.min(cx.now + pause);
                }
                answer_callers(cx, hold, &Err(Unconfirmed::Failed(fault)), covers);
            }
            _ => {
                hold.failures = 0;
                hold.set_deadline(
                    cx.now,
                    hold.status.deadline().max(lease::deadline(sent, ttl)),
                );
                if let Some(end) = hold.status.end(cx.now) {
                    return self.lose(cx, id, end);
                }
                answer_callers(cx, hold, &Ok(()), covers);
            }
        }
        hold.arm(cx, &self.name);
    }

    pub(super) fn on_hold_timer(&mut self, cx: &mut Context, id: Id) {
        let Some(hold) = self.holds.get_mut(id) else {
            return;
        };
        let due = cx.now >= hold.renew_at;
        let wanted = due && hold.status.review_interest(cx.now, hold.terms.lease / 2);
        if let Some(end) = hold.status.end(cx.now) {
            return self.lose(cx, id, end);
        }
        if wanted {
            hold.renew(cx, hold.terms.lease);
        }
        // Renewals keep their pace whether or not the last one was answered.
        if due {
            hold.schedule_renewal(cx.now);
        }
        let held = cx.now - hold.since;
        if held >= cx.config.warn_hold && !std::mem::replace(&mut hold.warned, true) {
            cx.report(&self.name, hold.label, Event::LongHold(held));
        }
        if matches!(hold.count, CountSync::RetryAt(retry) if cx.now >= retry) {
            self.store_count(cx, id, None);
        } else {
            hold.arm(cx, &self.name);
        }
    }
}

fn answer_callers(
    cx: &mut Context,
    hold: &mut Hold,
    result: &Confirmation,
    answered: impl Fn(Need) -> bool,
) {
    for (_, answer) in hold.callers.extract_if(.., |(need, _)| answered(*need)) {
        cx.finish(answer, result.clone());
    }
}

/// What became of a hold when one of its guards ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// It had ended before.
    Lost,
    /// Other guards remain.
    StillHeld,
    HandedOver,
    /// The store is being told.
    Releasing,
}
