//! One hold, from its grant to its end, and the timer that keeps it alive.

mod count;
mod renewal;
mod trust;

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::card::{Facts, Published};
use super::handover::Window;
use super::waiter::{StoreGrant, Term, Winner};
use crate::engine::context::Context;
use crate::engine::interface::{
    Caller, CardChange, Confirmation, Detachment, Effect, Follower, Grant, Group, LockEvent,
    Overrun, Update,
};
use crate::engine::release_target::{ReleaseTarget, Subject};
use crate::engine::timers::{Alarm, Timer};
use crate::model::{
    EndReason, HoldState, HoldTrust, Interest, Kind, LockOptions, Site, TaskId, Warnings, lease,
};
use crate::protocol::{CardUpdate, OwnerId, WaiterId};
use crate::util::{Timestamp, earliest};

/// How soon, and how often, a pushed grant is renewed to its full lease. Most holds end before that.
const TOP_UP: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(super) struct Hold {
    holder: Holder,
    /// Those of its first holder, which a hand-over keeps. `lock_all` and a downgrade change them.
    options: Arc<LockOptions>,
    /// The end of `max_hold`.
    cap: Option<Timestamp>,
    /// What the store has of it. Each of its requests is made from this.
    stored: ReleaseTarget,
    /// A pushed grant is short until its first renewal, so that comes sooner.
    term: Term,
    /// `None` for a fixed lease.
    renew_at: Option<Timestamp>,
    /// When it last asked whether it still stands, so that it does not ask at every timer.
    verified: Timestamp,
    /// Renewals and counts that have failed since a renewal last succeeded. They set the pause before a retry.
    failures: u32,
    count: CountSync,
    /// While it is open, the last guard passes the hold to the next local waiter.
    window: Window,
    card: Published,
    /// Who waits for the store to confirm an [`Update`].
    callers: Vec<(Need, Caller)>,
    alarm: Alarm,
}

/// Who has it. A hand-over replaces this part.
#[derive(Debug)]
struct Holder {
    /// Its guards read the deadline here, without the engine's mutex.
    state: Arc<HoldState>,
    /// The task whose second acquire would wait for this very hold, and should be told so.
    unscoped_task: Option<TaskId>,
    /// `min_hold`, the card and the warning count from here.
    since: Timestamp,
    site: Site,
    /// When to warn of a long hold, until that is done.
    warn_at: Option<Timestamp>,
    /// Weak, since the engine must not be the one to drop a span.
    warnings: Weak<Warnings>,
    /// The holds of the same `lock_all` that end if this one is lost.
    followers: Box<[Follower]>,
}

/// How the hold count in the store stands to the local one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CountSync {
    Stored,
    /// It goes with the key's next round.
    Due,
    Sent,
    RetryAt(Timestamp),
}

/// What a caller waits for the store to confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    /// A count that has yet to be sent. The reply to one that is on its way may be for an older count.
    NextCount,
    /// The count that is on its way.
    SentCount,
    /// Any renewal that reaches this time.
    Expiry(Timestamp),
}

/// What a change to a hold calls for.
pub(super) enum Next {
    Continue,
    /// Its count has become due, for the next round.
    SendCount,
    End(EndReason),
}

impl Holder {
    /// Answers the winner's wait.
    fn begin(
        cx: &mut Context,
        winner: &Winner,
        token: u64,
        ending: (Timestamp, EndReason),
        trust: HoldTrust,
    ) -> Self {
        let (name, request) = (cx.name.clone(), &winner.request);
        let state = HoldState::new(name, token, request.hold_id, ending, trust);
        let grant = Grant {
            state: state.clone(),
            contended: winner.contended,
        };
        cx.effects.push(Effect::WaitEnded(winner.caller, Ok(grant)));
        cx.holds += 1;
        Self {
            state,
            unscoped_task: request.unscoped.then_some(request.task),
            since: cx.now,
            site: request.site,
            warn_at: (request.warnings.as_ref()).and_then(|warn| cx.now.checked_add(warn.hold)),
            warnings: request.weak_warnings(),
            followers: Box::default(),
        }
    }
}

/// Its beginning and its end.
impl Hold {
    pub(super) fn begin(
        cx: &mut Context,
        winner: &Winner,
        grant: &StoreGrant,
        window: Window,
    ) -> Box<Self> {
        let options = cx.share_options(&winner.request.options);
        let mut stored = winner.release_target.clone();
        let StoreGrant {
            tokens,
            sent,
            term,
            cap,
            ref trust,
        } = *grant;
        stored.subject = Subject::LiveHold {
            token: tokens.first,
        };
        let (promised, renew_at) = match term {
            Term::Lease => (options.first_lease(), next_renewal(&options, sent)),
            Term::Heartbeat => {
                let latest = lease::next_renewal(sent, lease::HEARTBEAT);
                (lease::HEARTBEAT, Some(latest.min(cx.now + TOP_UP)))
            }
        };
        let ending = ending(&options, cap, lease::deadline(sent, promised));
        stored.expires_by = sent + options.first_ttl();
        let trust = HoldTrust::new(trust.clone(), cx.now, ending.0);
        Box::new(Self {
            holder: Holder::begin(cx, winner, tokens.first, ending, trust),
            options,
            cap,
            stored,
            term,
            renew_at,
            verified: Timestamp::START,
            failures: 0,
            count: CountSync::Stored,
            window,
            card: Published::default(),
            callers: Vec::new(),
            alarm: Alarm::default(),
        })
    }

    /// Ends it for its holder, and returns why it really ended: by `reason`, unless it was over already.
    pub(super) fn end(&mut self, cx: &mut Context, reason: EndReason) -> EndReason {
        let state = &self.holder.state;
        let reason = state.finish(cx.now, reason);
        cx.holds -= 1;
        // Of a grant that nobody collected, no work was done and no start was reported.
        if state.interest() != Interest::Uncollected {
            self.stored.keep_until = self.holder.since + self.options.min_hold;
            let held = cx.now - self.holder.since;
            cx.report(self.stored.label, LockEvent::Ended { reason, held });
        }
        if state.is_awaited() {
            cx.effects.push(Effect::HoldEnded(state.clone()));
        }
        self.answer_callers(cx, &Confirmation::HoldEnded, |_| true);
        if reason != EndReason::Detached {
            self.card.withdraw(cx, self.granted_token());
        }
        if !matches!(reason, EndReason::Released | EndReason::Detached) {
            self.stored.expect_no_key();
            cx.to_lose
                .extend(std::mem::take(&mut self.holder.followers));
        }
        reason
    }

    pub(super) fn may_hand_over(&self, now: Timestamp) -> bool {
        self.window.has_room(now) && self.count == CountSync::Stored && self.era_end().is_none()
    }

    /// Goes on, after it was released, for `successor`.
    pub(super) fn hand_over(&mut self, cx: &mut Context, successor: &Winner) {
        let (deadline, trust) = self.state().deadline_and_trust();
        let ending = (deadline, EndReason::NotRenewed);
        self.holder = Holder::begin(cx, successor, self.state().token + 1, ending, trust);
        let ReleaseTarget { waiter, label, .. } = successor.release_target;
        (self.stored.waiter, self.stored.label) = (waiter, label);
        self.window.use_token();
        // Nothing else is due sooner for the successor, so the timer can stand.
        if self.holder.warn_at.is_some() {
            self.arm(cx);
        }
    }

    fn timer(&self) -> Timer {
        match self.stored.claim.kind {
            Kind::Exclusive => Timer::Writer(self.owner()),
            _ => Timer::Hold(self.id()),
        }
    }

    /// After its end, unless it is handed over.
    pub(super) fn disarm(&mut self, cx: &mut Context) {
        cx.set_timer(self.timer(), &mut self.alarm, None);
    }

    pub(super) fn into_release_target(self) -> ReleaseTarget {
        self.stored
    }

    pub(super) fn detachment(&self, now: Timestamp) -> Detachment {
        let max_hold = self.cap.map(|cap| cap - now);
        let min_hold = self.holder.since + self.options.min_hold - now;
        Detachment {
            owner: self.owner(),
            granted_token: self.granted_token(),
            options: self.options.for_ticket(min_hold, max_hold),
        }
    }
}

/// What its holder asks for.
impl Hold {
    pub(super) fn update(
        &mut self,
        cx: &mut Context,
        update: Update,
        caller: Option<Caller>,
    ) -> Next {
        let (need, next) = match update {
            Update::Extend(ttl) => {
                self.window.forbid();
                (Need::Expiry(self.renew(cx, ttl)), Next::Continue)
            }
            Update::Count => match std::mem::replace(&mut self.count, CountSync::Due) {
                CountSync::Due => (Need::NextCount, Next::Continue),
                _ => (Need::NextCount, Next::SendCount),
            },
        };
        self.callers.extend(caller.map(|caller| (need, caller)));
        next
    }

    pub(super) fn change_card(&mut self, cx: &Context, change: CardChange) -> CardUpdate {
        // A card goes by the granted token, which a successor would share.
        self.window.forbid();
        let facts = Facts {
            granted_token: self.granted_token(),
            token: self.state().token,
            site: self.holder.site,
            has_own_end: !self.options.renew || self.cap.is_some(),
            deadline: self.state().deadline(),
        };
        self.card.change(cx, facts, change)
    }

    pub(super) fn card_version(&self) -> Option<u64> {
        self.card.version()
    }

    fn publish_card(&mut self, cx: &mut Context) {
        let update = self.change_card(cx, CardChange::None);
        cx.effects.push(Effect::Card(Box::new(update)));
    }

    pub(super) fn downgrade(&mut self, cx: &Context) -> Next {
        Arc::make_mut(&mut self.options).claim.kind = Kind::Shared;
        self.stored.is_downgraded = true;
        self.state().downgrade();
        self.window.close(cx.now);
        Next::Continue
    }

    pub(super) fn unite(&mut self, cx: &Context, group: Group) -> Next {
        let Holder {
            followers,
            since,
            warn_at,
            ..
        } = &mut self.holder;
        let earlier = std::mem::take(followers).into_iter();
        let standing = earlier.filter(|(_, state)| state.end(cx.now).is_none());
        *followers = standing.chain([group.follower]).collect();
        if let Some(options) = group.timed {
            (*since, *warn_at) = (cx.now, warn_at.map(|at| cx.now + (at - *since)));
            self.cap = options.max_hold.map(|max_hold| cx.now + max_hold);
            self.renew_at = self.renew_at.filter(|_| options.renew);
            let deadline = self.state().deadline().min(cx.now + options.lease);
            self.options = Arc::new(options);
            self.set_deadline(cx.now, deadline);
        }
        Next::Continue
    }
}

/// Keeping it alive.
impl Hold {
    pub(super) fn on_timer(&mut self, cx: &mut Context) -> Next {
        let due = self.renew_at.is_some_and(|at| cx.now >= at);
        // A pushed grant gets one full lease, as any other has, whether or not it was collected.
        let is_short = self.term == Term::Heartbeat;
        let wanted =
            due && (is_short || self.state().review_interest(cx.now, self.options.lease / 2));
        if let Some(reason) = self.state().end(cx.now) {
            return Next::End(reason);
        }
        if wanted {
            self.renew(cx, self.options.lease);
        }
        let verify_at = self.trust_times(cx).verify_at;
        if verify_at.is_some_and(|at| cx.now >= at) {
            self.verify(cx);
        }
        // Renewals keep their pace whether or not the last one was answered.
        if due && is_short {
            self.renew_at = Some(cx.now + TOP_UP);
        } else if due {
            self.renew_at = next_renewal(&self.options, cx.now);
        }
        if self.holder.warn_at.take_if(|at| cx.now >= *at).is_some() {
            let overrun = Box::new(Overrun {
                length: cx.now - self.holder.since,
                site: self.holder.site,
                token: Some(self.state().token),
                warnings: self.holder.warnings.clone(),
            });
            cx.report(self.stored.label, LockEvent::LongHold(overrun));
        }
        if (self.card.first_due(self.holder.since)).is_some_and(|at| cx.now >= at) {
            self.publish_card(cx);
        }
        match self.count {
            CountSync::RetryAt(at) if cx.now >= at => self.update(cx, Update::Count, None),
            _ => Next::Continue,
        }
    }

    pub(super) fn arm(&mut self, cx: &mut Context) {
        let retry_at = match self.count {
            CountSync::RetryAt(at) => Some(at),
            _ => None,
        };
        let at = earliest([
            Some(self.next_look(cx)),
            self.renew_at,
            retry_at,
            self.holder.warn_at,
            self.card.first_due(self.holder.since),
        ]);
        cx.set_timer(self.timer(), &mut self.alarm, at);
    }

    fn set_deadline(&self, now: Timestamp, deadline: Timestamp) {
        let (deadline, reason) = ending(&self.options, self.cap, deadline);
        self.state().set_deadline(now, deadline, reason);
    }

    fn answer_callers(
        &mut self,
        cx: &mut Context,
        answer: &Confirmation,
        is_for: impl Fn(Need) -> bool,
    ) {
        for (_, caller) in self.callers.extract_if(.., |(need, _)| is_for(*need)) {
            cx.confirm(caller, answer.clone());
        }
    }
}

/// What others may know of it.
impl Hold {
    pub(super) fn id(&self) -> WaiterId {
        self.stored.waiter
    }

    pub(super) fn is_downgraded(&self) -> bool {
        self.stored.is_downgraded
    }

    pub(super) fn owner(&self) -> OwnerId {
        self.stored.owner
    }

    pub(super) fn state(&self) -> &Arc<HoldState> {
        &self.holder.state
    }

    pub(super) fn options(&self) -> &LockOptions {
        &self.options
    }

    pub(super) fn is_unscoped_in(&self, task: TaskId) -> bool {
        self.holder.unscoped_task == Some(task)
    }

    /// The token that the store knows. Hand-overs count on from it.
    pub(super) fn granted_token(&self) -> u64 {
        self.stored.subject.token().unwrap_or(0)
    }

    pub(super) fn window_end(&self) -> Timestamp {
        self.window.end()
    }

    #[cfg(test)]
    pub(super) fn check_invariants(
        &self,
        census: &mut crate::engine::context::Census,
        is_listed: bool,
    ) {
        let deadline = self.state().deadline();
        assert!(
            deadline < self.stored.expires_by,
            "a hold may outlive its key"
        );
        assert!(self.cap.is_none_or(|cap| deadline <= cap));
        assert!(self.state().count() > 0 && self.state().token >= self.granted_token());
        assert_eq!(self.renew_at.is_some(), self.options.renew);
        assert_eq!(self.count == CountSync::Due, is_listed);
        census.add_timer(self.timer(), &self.alarm, Some(deadline));
        census.add_owner(self.stored.owner);
        census
            .callers
            .extend(self.callers.iter().map(|(_, caller)| *caller));
        census.holds += 1;
    }
}

fn next_renewal(options: &LockOptions, sent: Timestamp) -> Option<Timestamp> {
    options
        .renew
        .then(|| lease::next_renewal(sent, options.lease))
}

/// When and why a hold ends that is confirmed until `deadline`, if nothing more is confirmed.
fn ending(
    options: &LockOptions,
    cap: Option<Timestamp>,
    deadline: Timestamp,
) -> (Timestamp, EndReason) {
    match cap.zip(options.max_hold) {
        Some((cap, max_hold)) if cap - deadline <= lease::drift(max_hold) => {
            (deadline.min(cap), EndReason::MaxHold)
        }
        _ if options.renew => (deadline, EndReason::NotRenewed),
        _ => (deadline, EndReason::LeaseEnded),
    }
}
