//! One task's wait for a key: its requests, what their replies mean for it, and when it ends.

use std::sync::Arc;
use std::time::Duration;

use super::registration::{Registration, Stage};
use crate::engine::context::Context;
use crate::engine::interface::{AcquireRequest, Caller, Effect, LockEvent, Overrun, Wait};
use crate::engine::release_target::{ReleaseTarget, Traces};
use crate::engine::timers::{Alarm, Timer};
use crate::model::{Error, LockOptions, Obstacle, Trust, lease};
use crate::protocol::{
    Action, Fault, Outcome, Queueing, Request, Severity, StoreError, Tokens, WaiterId,
};
use crate::util::{Timestamp, earliest};

#[derive(Debug)]
pub(super) struct Waiter {
    id: WaiterId,
    caller: Caller,
    request: Arc<AcquireRequest>,
    /// When it reached the engine, which for a repeated wait is later than its request started.
    arrived: Timestamp,
    /// When its first answer is due, once it has asked.
    answer_due: Option<Timestamp>,
    registration: Registration,
    phase: Phase,
    /// A long wait is logged once.
    has_warned: bool,
    alarm: Alarm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Waiting,
    /// Its wait is over, but nothing is known yet about the key. The first answer may take `timeout`.
    Overdue,
}

/// Which of a waiter's times has run out.
pub(super) enum Timeout {
    /// Its wait, and perhaps also the store's time for a first answer.
    Wait { is_answer_overdue: bool },
    /// The store's time for a first answer, after the wait.
    FirstAnswer,
}

/// What keeps a waiter from the lock.
#[derive(Clone, Debug)]
pub(super) enum Refusal {
    Busy(Obstacle),
    /// The detached hold is gone, though somebody else may have the key.
    UsedTicket {
        is_taken: bool,
    },
    Failed(StoreError),
}

impl Refusal {
    /// For a wait that is over while the backlog is stuck. If each stayed for its first answer, a
    /// silent store would collect a whole `timeout` of callers.
    pub(super) fn if_stuck(cx: &Context) -> Option<Self> {
        let stuck = cx.backlog.is_stuck(cx.name, cx.now, cx.config.timeout / 16);
        stuck.then(|| {
            Self::Failed(StoreError::transient(
                "a thousand earlier requests have no answer yet",
            ))
        })
    }

    pub(super) fn timeout(cx: &Context) -> Self {
        Self::Failed(StoreError::timeout(cx.config.timeout))
    }
}

/// What a reply means for its waiter.
pub(super) enum Verdict {
    /// Nothing yet.
    Pending,
    /// It has its entry in the store's queue.
    Queued,
    /// Its grant was of no use, and is being undone. It asks again after a pause.
    Retry(StoreError),
    Granted(StoreGrant),
    Refused(Refusal),
}

/// A grant that the store stands by.
pub(super) struct StoreGrant {
    pub(super) trust: Trust,
    pub(super) tokens: Tokens,
    /// When the last request that confirmed it was sent.
    pub(super) sent: Timestamp,
    pub(super) term: Term,
    /// The end of `max_hold`.
    pub(super) cap: Option<Timestamp>,
}

/// How long the store has promised to keep a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Term {
    Lease,
    /// It was pushed, and has yet to be renewed.
    Heartbeat,
}

/// A waiter on its way to becoming a holder.
pub(super) struct Winner {
    pub(super) caller: Caller,
    pub(super) request: Arc<AcquireRequest>,
    pub(super) release_target: ReleaseTarget,
    /// Somebody was in its way at first.
    pub(super) contended: bool,
}

impl Waiter {
    pub(super) fn new(
        now: Timestamp,
        id: WaiterId,
        request: Arc<AcquireRequest>,
        caller: Caller,
    ) -> Box<Self> {
        Box::new(Self {
            id,
            caller,
            arrived: now,
            answer_due: None,
            registration: Registration::new(id, now),
            phase: if request.wait == Wait::OneAttempt {
                Phase::Overdue
            } else {
                Phase::Waiting
            },
            request,
            has_warned: false,
            alarm: Alarm::default(),
        })
    }

    pub(super) fn id(&self) -> WaiterId {
        self.id
    }

    pub(super) fn request(&self) -> &AcquireRequest {
        &self.request
    }

    pub(super) fn options(&self) -> &LockOptions {
        &self.request.options
    }

    pub(super) fn arrived(&self) -> Timestamp {
        self.arrived
    }

    pub(super) fn registration(&self) -> &Registration {
        &self.registration
    }

    pub(super) fn ask(&mut self, cx: &Context, tokens: u32, queueing: Queueing) -> Request {
        let (ttl, lease) = (self.options().first_ttl(), self.options().first_lease());
        let acquire = Action::Acquire {
            ttl,
            lease,
            tokens,
            queueing,
        };
        self.send(cx, Stage::Sent, acquire)
    }

    pub(super) fn join(&mut self, cx: &Context) -> Request {
        let entry = self.registration.entry();
        self.send(cx, Stage::Sent, Action::Join { entry })
    }

    fn send(&mut self, cx: &Context, stage: Stage, action: Action) -> Request {
        self.answer_due = Some(self.answer_due(cx));
        self.registration.advance(stage, Traces::None);
        self.release_target(cx).request(cx.name, action)
    }

    /// The store has `timeout` to answer, not counting the wait for a turn in a backlog that moves.
    fn answer_due(&self, cx: &Context) -> Timestamp {
        let unasked = || cx.backlog.silent_since(self.arrived) + cx.config.timeout;
        let due = self.answer_due.unwrap_or_else(unasked);
        (self.request.resumes.as_ref()).map_or(due, |resumption| due.max(resumption.until))
    }

    /// What the store would have of it, after a request that is sent now.
    fn release_target(&self, cx: &Context) -> ReleaseTarget {
        self.registration
            .release_target(cx.now, self.id, &self.request)
    }

    /// Takes the reply to an acquire or a join.
    pub(super) fn on_reply(
        &mut self,
        cx: &mut Context,
        sent: Timestamp,
        outcome: &Outcome,
    ) -> Verdict {
        let queues = self.request.wait != Wait::OneAttempt;
        let traces = match outcome.error() {
            Some(error) if error.may_have_run => Traces::UnansweredRequest,
            None if queues => Traces::QueueEntry,
            _ => Traces::None,
        };
        self.registration.advance(Stage::Idle, traces);
        match *outcome {
            Outcome::Granted(tokens, _) if cx.config.confirm_grants => {
                let (ttl, patience) = (self.options().first_lease(), cx.config.timeout);
                let confirm = Action::Renew {
                    ttl,
                    tokens: Some(tokens),
                    patience,
                };
                let confirm = self.send(cx, Stage::Confirming(tokens, sent), confirm);
                cx.renewals.push(confirm);
                Verdict::Queued
            }
            Outcome::Granted(tokens, ref trust) => self.accept(cx, tokens, trust, sent, sent),
            // Another call that gave up may have taken the lock.
            Outcome::Busy(_) if self.adopt_unsettled(cx) => Verdict::Pending,
            Outcome::Busy(busy) if self.request.resumes.is_some() => {
                let is_taken = busy.free_in != Some(Duration::ZERO);
                Verdict::Refused(Refusal::UsedTicket { is_taken })
            }
            Outcome::Busy(busy) => {
                if busy.partly_granted {
                    self.undo(cx);
                }
                if queues {
                    Verdict::Queued
                } else {
                    Verdict::Refused(Refusal::Busy(busy.obstacle()))
                }
            }
            Outcome::Failed(ref error) if queues && error.is_retryable() => Verdict::Pending,
            Outcome::Failed(ref error) => self.on_failure(cx, error),
            Outcome::Renewed(_) | Outcome::Done | Outcome::Gone => Verdict::Queued,
        }
    }

    /// Has a resume go on as an earlier one of its ticket, if one gave up with no answer.
    pub(super) fn adopt_unsettled(&mut self, cx: &mut Context) -> bool {
        let resumption = self.request.resumes.as_ref();
        let owner = resumption.and_then(|resumption| cx.unsettled.take(resumption.hold));
        owner.map(|owner| self.registration.adopt(owner)).is_some()
    }

    /// A resume asks again under the same owner, which finds the lock if an earlier request took it.
    fn on_failure(&mut self, cx: &mut Context, error: &StoreError) -> Verdict {
        let (waited, timeout) = (cx.now - self.arrived, cx.config.timeout);
        let is_passing = error.severity == Severity::Transient || waited < timeout;
        if self.request.resumes.is_some() && error.is_retryable() && is_passing {
            // It has a `timeout` after a grace, but not after one that evictions keep going.
            if error.fault == Fault::Grace {
                let after_grace = cx.now.min(self.arrived + 2 * cx.config.grace) + timeout;
                self.answer_due = Some(self.answer_due(cx).max(after_grace));
            }
            // In a grace, each request also renews the key.
            let calm = (waited.min(self.options().first_lease()) / 4).min(cx.backoff(6));
            let retry_at = cx.now + cx.backoff(3).max(calm);
            if retry_at < self.answer_due(cx) {
                self.registration
                    .advance(Stage::Paused(retry_at), Traces::None);
                self.arm(cx);
                return Verdict::Pending;
            }
        }
        Verdict::Refused(Refusal::Failed(error.clone()))
    }

    /// Takes the reply to the renewal that confirms a grant. One that runs late does no harm, so it
    /// never counts as an unanswered request.
    pub(super) fn on_confirm_reply(
        &mut self,
        cx: &mut Context,
        sent: Timestamp,
        outcome: &Outcome,
    ) -> Verdict {
        let Stage::Confirming(tokens, granted) = self.registration.stage() else {
            return Verdict::Pending;
        };
        let error = match outcome {
            Outcome::Renewed(trust) => return self.accept(cx, tokens, trust, granted, sent),
            Outcome::Failed(error) => error.clone(),
            _ => StoreError::transient("the grant was gone before it could be confirmed"),
        };
        self.reject(cx, error)
    }

    /// Takes a grant that was asked for at `granted`, unless it has run out on its way here.
    fn accept(
        &mut self,
        cx: &mut Context,
        tokens: Tokens,
        trust: &Trust,
        granted: Timestamp,
        sent: Timestamp,
    ) -> Verdict {
        if cx.now >= trust.until() {
            let late = "the grant took longer than `grace` to arrive";
            return self.reject(cx, StoreError::transient(late));
        }
        let cap = self.options().max_hold.map(|max_hold| granted + max_hold);
        let deadline = lease::deadline(sent, self.options().first_lease());
        if cx.now < deadline && cap.is_none_or(|cap| cx.now < cap) {
            return Verdict::Granted(StoreGrant {
                trust: trust.clone(),
                tokens,
                sent,
                term: Term::Lease,
                cap,
            });
        }
        let late = "the grant took longer than its lease to arrive; use a longer lease";
        self.reject(cx, StoreError::transient(late))
    }

    fn reject(&mut self, cx: &mut Context, error: StoreError) -> Verdict {
        if self.request.resumes.is_some() {
            self.registration.advance(Stage::Idle, Traces::EarlierGrant);
            return self.on_failure(cx, &error);
        }
        self.undo(cx);
        if error.is_retryable() && self.request.wait != Wait::OneAttempt {
            Verdict::Retry(error)
        } else {
            Verdict::Refused(Refusal::Failed(error))
        }
    }

    /// Releases what the store has granted, but stays in its queue.
    fn undo(&mut self, cx: &mut Context) {
        let mut target = self.release_target(cx);
        target.entry = None;
        cx.to_release.push(target);
        self.registration.start_over(cx);
    }

    fn warn_at(&self) -> Option<Timestamp> {
        let at = self
            .arrived
            .checked_add(self.request.warnings.as_ref()?.wait);
        at.filter(|_| !self.has_warned)
    }

    pub(super) fn on_timer(&mut self, cx: &mut Context) -> Option<Timeout> {
        let waited = cx.now - self.arrived;
        if self.warn_at().is_some_and(|at| cx.now >= at) {
            self.has_warned = true;
            let overrun = Box::new(Overrun {
                length: waited,
                site: self.request.site,
                token: None,
                warnings: self.request.weak_warnings(),
            });
            cx.report(self.request.label, LockEvent::LongWait(overrun));
        }
        if self
            .registration
            .paused_until()
            .is_some_and(|at| cx.now >= at)
        {
            self.registration.advance(Stage::Idle, Traces::None);
        }
        let has_had_an_answer = self.request.is_repeated && self.request.resumes.is_none();
        let is_answer_overdue = has_had_an_answer || cx.now >= self.answer_due(cx);
        let timeout = match self.phase {
            Phase::Overdue => is_answer_overdue.then_some(Timeout::FirstAnswer),
            Phase::Waiting => self.request.wait.is_over(cx.now).then(|| {
                self.phase = Phase::Overdue;
                Timeout::Wait { is_answer_overdue }
            }),
        };
        self.arm(cx);
        timeout
    }

    pub(super) fn arm(&mut self, cx: &mut Context) {
        let end = match self.phase {
            Phase::Waiting => self.request.wait.deadline(),
            Phase::Overdue => Some(self.answer_due(cx)),
        };
        let at = earliest([end, self.warn_at(), self.registration.paused_until()]);
        cx.set_timer(Timer::Waiter(self.id), &mut self.alarm, at);
    }

    pub(super) fn win(mut self, cx: &mut Context, contended: bool) -> Winner {
        cx.set_timer(Timer::Waiter(self.id), &mut self.alarm, None);
        Winner {
            release_target: self.release_target(cx),
            caller: self.caller,
            request: self.request,
            contended,
        }
    }

    /// Ends the wait with `error`, or else as cancelled. Its registration goes to `heir` if that can use
    /// it, and is otherwise released. Returns whether it went to `heir`.
    pub(super) fn leave(
        mut self,
        cx: &mut Context,
        error: Option<Error>,
        heir: Option<&mut Self>,
    ) -> bool {
        cx.set_timer(Timer::Waiter(self.id), &mut self.alarm, None);
        let may_try_again = matches!(error, Some(Error::Unavailable { .. }));
        cx.effects.push(match error {
            Some(error) => Effect::WaitEnded(self.caller, Err(error)),
            None => Effect::WaitCancelled(self.caller),
        });
        if may_try_again && let Some(resumption) = &self.request.resumes {
            cx.unsettled.add(resumption.hold, self.registration.owner());
            return false;
        }
        if !self.registration.may_be_in_store() {
            return false;
        }
        let heir = heir
            .filter(|heir| self.options().shares_an_entry() && heir.can_take_over(self.options()));
        let Some(heir) = heir else {
            let target = self.release_target(cx);
            cx.to_release.push(target);
            return false;
        };
        heir.registration = self.registration;
        true
    }

    /// Whether it could take over from somebody with these options: their registration, or their hold.
    /// It must have nothing in the store itself.
    pub(super) fn can_take_over(&self, options: &LockOptions) -> bool {
        self.options() == options && !self.registration.may_be_in_store()
    }

    #[cfg(test)]
    pub(super) fn check_invariants(&self, census: &mut crate::engine::context::Census) {
        let is_endless = self.request.wait.deadline().is_none();
        let some_time = (!is_endless).then(|| self.arrived + crate::model::MAX_LEASE);
        let deadline = self
            .request
            .wait
            .deadline()
            .filter(|_| self.phase == Phase::Waiting);
        census.add_timer(Timer::Waiter(self.id), &self.alarm, deadline.or(some_time));
        census.add_owner(self.registration.owner());
        census.callers.push(self.caller);
    }
}
