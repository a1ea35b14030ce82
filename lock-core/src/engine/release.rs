//! Getting a release through to the store, however long that takes.

use super::context::{Answer, Confirmation, Context, Timer, Unconfirmed};
use super::hold::Hold;
use super::key::{Errand, Key};
use super::waiter::{Bid, Wish};
use crate::lease;
use crate::moment::Moment;
use crate::status::End;
use crate::store::{Action, Fault, Id, Outcome, Request};
use crate::telemetry::{Event, Label};
use crate::terms::Kind;

#[derive(Debug)]
pub(super) struct Release {
    owner: Id,
    kind: Kind,
    label: Label,
    place: Option<Id>,
    /// The token that was granted, if it frees a hold. Local waiters then ask right behind it.
    token: Option<u64>,
    started: Moment,
    /// The end of `min_hold`.
    keep_until: Moment,
    /// When the store will have forgotten the owner anyway.
    pointless_at: Moment,
    /// An acquire that got no answer may run after the release, so it is sent again later.
    pub(super) repeat: bool,
    /// The store has answered, and only the repeat is left.
    flushed: bool,
    /// The hold stood, and no earlier send can have run. Finding the key gone then means a loss.
    expects_the_key: bool,
    fault: Option<Fault>,
    failures: u32,
    /// Who awaits the result, and until when.
    caller: Option<(Answer<Confirmation>, Moment)>,
    retry_at: Moment,
    timer: Moment,
}

impl Release {
    fn new(cx: &Context, owner: Id, kind: Kind, label: Label, pointless_at: Moment) -> Self {
        Self {
            owner,
            kind,
            label,
            place: None,
            token: None,
            started: cx.now,
            keep_until: Moment::START,
            pointless_at,
            repeat: false,
            flushed: false,
            expects_the_key: false,
            fault: None,
            failures: 0,
            caller: None,
            retry_at: Moment::NEVER,
            timer: Moment::NEVER,
        }
    }

    /// Whether it began no later than `moment`, and the store has yet to answer it.
    pub(super) fn is_pending_since(&self, moment: Moment) -> bool {
        !self.flushed && self.started <= moment
    }

    fn conclude(&mut self, cx: &mut Context, result: Confirmation) {
        if let Some((answer, _)) = self.caller.take() {
            cx.finish(answer, result);
        }
        if !std::mem::replace(&mut self.flushed, true) {
            cx.unflushed -= 1;
        }
    }

    pub(super) fn of_hold(cx: &Context, hold: &Hold, answer: Option<Answer<Confirmation>>) -> Self {
        Self {
            expects_the_key: true,
            caller: answer.map(|answer| (answer, cx.now + cx.config.timeout)),
            ..Self::of_lost_hold(cx, hold)
        }
    }

    pub(super) fn of_lost_hold(cx: &Context, hold: &Hold) -> Self {
        let pointless_at = hold.expires_by.max(cx.now) + cx.config.timeout;
        Self {
            place: Some(hold.place),
            token: Some(hold.granted_token),
            keep_until: hold.since + hold.terms.min_hold,
            repeat: hold.unanswered,
            ..Self::new(cx, hold.owner, hold.terms.kind, hold.label, pointless_at)
        }
    }

    pub(super) fn of_bid(cx: &Context, wish: &Wish, bid: &Bid, place: Option<Id>) -> Self {
        let pointless_at = cx.now + wish.terms.first_ttl() + cx.config.timeout;
        Self {
            place,
            repeat: bid.unanswered,
            ..Self::new(cx, bid.owner, wish.terms.kind, wish.label, pointless_at)
        }
    }
}

impl Key {
    pub(super) fn start_release(&mut self, cx: &mut Context, release: Release) {
        let owner = release.owner;
        cx.unflushed += 1;
        self.errands.push_back(Errand::Release(owner));
        self.releases
            .insert(owner, cx.spare_releases.boxed(release));
        self.arm_release(cx, owner);
    }

    fn arm_release(&mut self, cx: &mut Context, owner: Id) {
        if let Some(release) = self.releases.get_mut(owner) {
            let report_at = release
                .caller
                .as_ref()
                .map_or(Moment::NEVER, |(_, until)| *until);
            cx.set_timer(
                &self.name,
                Timer::Release(owner),
                &mut release.timer,
                release.retry_at.min(report_at),
            );
        }
    }

    pub(super) fn release_request(&mut self, cx: &Context, owner: Id) -> Option<Request> {
        let release = self.releases.get_mut(owner)?;
        if release.token.is_some()
            && let Some(line) = &mut self.line
        {
            line.follow_release(cx);
        }
        Some(Request {
            name: self.name.clone(),
            kind: release.kind,
            owner,
            sender: owner,
            action: Action::Release {
                // An acquire that ran late may have stored another token.
                token: release
                    .token
                    .filter(|_| !release.repeat && !release.flushed),
                place: release.place,
                keep: release.keep_until - cx.now,
            },
        })
    }

    pub(super) fn on_release_reply(&mut self, cx: &mut Context, owner: Id, outcome: Outcome) {
        let Some(release) = self.releases.get_mut(owner) else {
            return;
        };
        if let Outcome::Failed(fault) = &outcome
            && release.token.is_some()
            && release.failures == 0
        {
            cx.report(
                &self.name,
                release.label,
                Event::ReleaseFailed(fault.clone()),
            );
        }
        let result = match outcome {
            // Even a final refusal may be lifted before the lease ends, as when a password is restored.
            Outcome::Failed(fault)
                if (fault.is_passing() || release.token.is_some())
                    && cx.now < release.pointless_at =>
            {
                if !fault.is_passing() {
                    release.conclude(cx, Err(Unconfirmed::Failed(fault.clone())));
                }
                release.expects_the_key &= !fault.may_have_run;
                release.failures = release.failures.saturating_add(1);
                release.fault = Some(fault);
                release.retry_at = cx.now + lease::backoff(release.failures);
                return self.arm_release(cx, owner);
            }
            Outcome::Failed(fault) => Err(Unconfirmed::Failed(fault)),
            Outcome::Gone if release.expects_the_key && !release.flushed => {
                cx.report(&self.name, release.label, Event::FoundLost);
                Err(Unconfirmed::Ended(End::Removed))
            }
            _ => Ok(()),
        };
        release.conclude(cx, result);
        let repeat = std::mem::take(&mut release.repeat);
        release.retry_at = if repeat {
            cx.now + cx.config.timeout
        } else {
            Moment::NEVER
        };
        self.arm_release(cx, owner);
        if !repeat {
            cx.spare_releases.keep(self.releases.remove(owner));
        }
    }

    pub(super) fn on_release_timer(&mut self, cx: &mut Context, owner: Id) {
        let Some(release) = self.releases.get_mut(owner) else {
            return;
        };
        if let Some((answer, _)) = release.caller.take_if(|(_, until)| cx.now >= *until) {
            let fault = release
                .fault
                .clone()
                .unwrap_or_else(|| Fault::timeout(cx.config.timeout));
            cx.finish(answer, Err(Unconfirmed::Failed(fault)));
        }
        if cx.now >= release.retry_at {
            release.retry_at = Moment::NEVER;
            self.errands.push_back(Errand::Release(owner));
        }
        self.arm_release(cx, owner);
    }
}
