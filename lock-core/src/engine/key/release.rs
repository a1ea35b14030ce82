//! Getting each release through to the store, however long that takes.

use std::collections::VecDeque;

use crate::engine::backlog::MAX_PER_ROUND;
use crate::engine::context::Context;
use crate::engine::interface::{Caller, Confirmation, LockEvent};
use crate::engine::release_target::{ReleaseTarget, Subject, Traces};
use crate::engine::timers::{Alarm, Timer};
use crate::protocol::{Action, Outcome, OwnerId, Request, StoreError, WaiterId};
use crate::util::{IdMap, Timestamp, earliest};

#[derive(Debug)]
struct Release {
    target: ReleaseTarget,
    /// A flush waits only for the releases that began before it.
    started: Timestamp,
    progress: Progress,
    /// They set the pause before a retry. Only the first is logged.
    failures: u32,
    /// When it becomes due again. `None` while it is due or on its way.
    retry_at: Option<Timestamp>,
    /// Who awaits the result, and until when.
    caller: Option<(Caller, Timestamp)>,
    alarm: Alarm,
}

#[derive(Debug)]
enum Progress {
    /// Closing the client waits for it. With the last error, if there was one.
    Pending(Option<StoreError>),
    /// The store has answered. It is only sent again in case that helps.
    Answered,
}

#[derive(Debug, Default)]
pub(super) struct Releases {
    by_owner: IdMap<OwnerId, Release>,
    /// Those that go with the next rounds, oldest first.
    due: VecDeque<OwnerId>,
}

impl Releases {
    pub(super) fn start(
        &mut self,
        cx: &mut Context,
        target: ReleaseTarget,
        caller: Option<Caller>,
    ) {
        let mut release = Release::new(cx.now, target, Progress::Pending(None));
        release.caller = caller.map(|caller| (caller, cx.now + cx.config.timeout));
        release.arm(cx);
        cx.pending_releases += 1;
        self.due.push_back(release.target.owner);
        self.by_owner.insert(release.target.owner, release);
    }

    /// For a hold that may have been forced out. Its release would remove the placeholder and admit the
    /// next holder, so it waits for the last of its `guards`, or until the placeholder has ended anyway.
    pub(super) fn start_later(&mut self, cx: &mut Context, target: ReleaseTarget, guards: u32) {
        cx.delayed_releases
            .insert(target.waiter, (target.owner, guards));
        let mut release = Release::new(cx.now, target, Progress::Answered);
        release.retry_at = Some(cx.now + cx.config.grace);
        release.arm(cx);
        self.by_owner.insert(release.target.owner, release);
    }

    /// Counts a guard of such a hold in or out.
    pub(super) fn count_guard(&mut self, cx: &mut Context, id: WaiterId, change: i32) {
        let Some((owner, guards)) = cx.delayed_releases.get_mut(&id) else {
            return;
        };
        *guards = guards.saturating_add_signed(change);
        if *guards == 0
            && let Some(mut release) = self.by_owner.remove(*owner)
        {
            cx.delayed_releases.remove(&id);
            release.retry_at = None;
            release.arm(cx);
            self.start(cx, release.target, None);
        }
    }

    /// Takes the reply to an acquire or a join whose sender has left.
    pub(super) fn on_late_reply(&mut self, cx: &mut Context, owner: OwnerId, outcome: &Outcome) {
        let Some((release, error)) = self.by_owner.get_mut(owner).zip(outcome.error()) else {
            return;
        };
        if error.may_have_run {
            release.target.traces = Traces::UnansweredRequest;
        } else if (release.target.subject, release.target.traces)
            == (Subject::Registration, Traces::None)
        {
            // Its only request never ran. In an outage, one such release for each wait would pile up.
            self.by_owner.remove(owner);
            cx.pending_releases -= 1;
        }
    }

    /// Returns whether any of them frees a hold.
    pub(super) fn take_requests(&mut self, cx: &Context, round: &mut Vec<Request>) -> bool {
        let mut frees_a_hold = false;
        for owner in self.due.drain(..self.due.len().min(MAX_PER_ROUND)) {
            if let Some(release) = self.by_owner.get_mut(owner) {
                frees_a_hold |= release.target.subject != Subject::Registration;
                round.push(release.request(cx));
            }
        }
        frees_a_hold
    }

    pub(super) fn on_reply(&mut self, cx: &mut Context, owner: OwnerId, outcome: Outcome) {
        if let Some(release) = self.by_owner.get_mut(owner) {
            release.retry_at = release.on_reply(cx, outcome);
            release.arm(cx);
            if release.retry_at.is_none() {
                self.by_owner.remove(owner);
            }
        }
    }

    pub(super) fn on_timer(&mut self, cx: &mut Context, owner: OwnerId) {
        let Some(release) = self.by_owner.get_mut(owner) else {
            return;
        };
        if let Some((caller, _)) = release.caller.take_if(|(_, until)| cx.now >= *until) {
            let error = match &release.progress {
                Progress::Pending(Some(error)) => error.clone(),
                _ => StoreError::timeout(cx.config.timeout),
            };
            cx.confirm(caller, Confirmation::Failed(error));
        }
        if release.retry_at.take_if(|at| cx.now >= *at).is_some() {
            // An earlier owner of the same waiter may be the one that is due.
            if cx
                .delayed_releases
                .get(&release.target.waiter)
                .is_some_and(|(delayed, _)| *delayed == owner)
            {
                cx.delayed_releases.remove(&release.target.waiter);
            }
            self.due.push_back(owner);
        }
        release.arm(cx);
    }

    pub(super) fn has_work(&self) -> bool {
        !self.due.is_empty()
    }

    /// Whether the store has yet to answer one that began by `time`.
    pub(super) fn has_pending(&self, time: Timestamp) -> bool {
        let is_pending = |release: &Release| matches!(release.progress, Progress::Pending(_));
        self.by_owner
            .values()
            .any(|release| is_pending(release) && release.started <= time)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_owner.is_empty()
    }
}

impl Release {
    fn new(now: Timestamp, target: ReleaseTarget, progress: Progress) -> Box<Self> {
        Box::new(Self {
            target,
            started: now,
            progress,
            failures: 0,
            retry_at: None,
            caller: None,
            alarm: Alarm::default(),
        })
    }

    fn request(&self, cx: &Context) -> Request {
        // An acquire that ran late may have stored another token, and a downgrade another form.
        let is_certain = self.target.traces < Traces::UnansweredRequest
            && !self.target.is_downgraded
            && matches!(self.progress, Progress::Pending(_));
        let token = self.target.subject.token().filter(|_| is_certain);
        let (entry, keep) = (self.target.entry, self.target.keep_until - cx.now);
        self.target
            .request(cx.name, Action::Release { token, entry, keep })
    }

    /// Returns when to send it again, if at all.
    fn on_reply(&mut self, cx: &mut Context, outcome: Outcome) -> Option<Timestamp> {
        let confirmation = match (outcome, self.target.subject) {
            (Outcome::Failed(error), _) => match self.on_failure(cx, &error) {
                Some(retry_at) => return Some(retry_at),
                None => Confirmation::Failed(error),
            },
            (Outcome::Gone, Subject::LiveHold { .. }) => {
                cx.report(self.target.label, LockEvent::FoundLost);
                Confirmation::KeyGone
            }
            _ => Confirmation::Done,
        };
        self.conclude(cx, confirmation);
        let traces = std::mem::replace(&mut self.target.traces, Traces::None);
        (traces == Traces::UnansweredRequest).then(|| cx.now + cx.config.timeout)
    }

    fn on_failure(&mut self, cx: &mut Context, error: &StoreError) -> Option<Timestamp> {
        let frees_a_hold = self.target.subject != Subject::Registration;
        if frees_a_hold && self.failures == 0 {
            cx.report(self.target.label, LockEvent::ReleaseFailed(error.clone()));
        }
        // A hold is worth retrying even after a final refusal, which may be lifted before it expires.
        let pointless_at = self.target.expires_by.max(self.started) + cx.config.timeout;
        if cx.now >= pointless_at || !(frees_a_hold || error.is_retryable()) {
            return None;
        }
        if error.may_have_run {
            self.target.expect_no_key();
        }
        match &mut self.progress {
            Progress::Pending(last) if error.is_retryable() => *last = Some(error.clone()),
            _ => self.conclude(cx, Confirmation::Failed(error.clone())),
        }
        self.failures = self.failures.saturating_add(1);
        Some(cx.now + cx.backoff(self.failures))
    }

    fn conclude(&mut self, cx: &mut Context, confirmation: Confirmation) {
        if let Some((caller, _)) = self.caller.take() {
            cx.confirm(caller, confirmation);
        }
        if let Progress::Pending(_) = std::mem::replace(&mut self.progress, Progress::Answered) {
            cx.pending_releases -= 1;
        }
        self.target.expect_no_key();
    }

    fn arm(&mut self, cx: &mut Context) {
        let at = earliest([self.retry_at, self.caller.map(|(_, until)| until)]);
        cx.set_timer(Timer::Release(self.target.owner), &mut self.alarm, at);
    }
}

#[cfg(test)]
impl Releases {
    pub(super) fn check_invariants(&self, census: &mut crate::engine::context::Census) {
        for release in self.by_owner.values() {
            let owner = release.target.owner;
            let times_due = self.due.iter().filter(|due| **due == owner).count();
            assert!(times_due + usize::from(release.retry_at.is_some()) <= 1);
            census.add_owner(owner);
            census.add_timer(Timer::Release(owner), &release.alarm, release.retry_at);
            census
                .callers
                .extend(release.caller.map(|(caller, _)| caller));
            census.pending_releases +=
                usize::from(matches!(release.progress, Progress::Pending(_)));
        }
    }
}
