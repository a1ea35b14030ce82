//! One hold: its deadline, its renewals and its hold count.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::card::{Facts, Published};
use super::handover::Window;
use super::waiter::{StoreGrant, Term, Winner};
use crate::engine::context::{Alarm, Context, Timer};
use crate::engine::interface::{
    Caller, CardChange, Confirmation, Detachment, Effect, Follower, Grant, Group, LockEvent,
    Overrun, Update,
};
use crate::engine::release_target::{ReleaseTarget, Subject};
use crate::model::{
    EndReason, EraEnd, HoldState, HoldTrust, Interest, Kind, LockOptions, MIN_LEASE, Site, TaskId,
    Trust, Warnings, lease,
};
use crate::protocol::{Action, CardUpdate, Outcome, OwnerId, Request, StoreError, WaiterId};
use crate::util::{Timestamp, earliest};

/// How soon, and how often, a pushed grant is renewed to its full lease. Most holds end before that.
const TOP_UP: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(super) struct Hold {
    holder: Holder,
    options: LockOptions,
    /// The end of `max_hold`.
    cap: Option<Timestamp>,
    stored: ReleaseTarget,
    term: Term,
    renew_at: Option<Timestamp>,
    /// When it last asked whether it still stands.
    verified: Timestamp,
    failures: u32,
    count: CountSync,
    window: Window,
    card: Published,
    callers: Vec<(Need, Caller)>,
    alarm: Alarm,
}

/// Who has it. A hand-over replaces this part.
#[derive(Debug)]
struct Holder {
    state: Arc<HoldState>,
    unscoped_task: Option<TaskId>,
    since: Timestamp,
    site: Site,
    warn_at: Option<Timestamp>,
    warnings: Weak<Warnings>,
    followers: Box<[Follower]>,
}

/// How the hold count in the store stands to the local one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CountSync {
    Stored,
    Due,
    Sent,
    RetryAt(Timestamp),
}

/// What a caller waits for the store to confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    NextCount,
    SentCount,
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
            warnings: (request.warnings.as_ref()).map_or_else(Weak::new, Arc::downgrade),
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
        let (options, mut stored) = (winner.request.options.clone(), winner.target.clone());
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
        cx.set_timer(Timer::Hold(self.stored.waiter), &mut self.alarm, None);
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
            cx.doomed.extend(std::mem::take(&mut self.holder.followers));
        }
        reason
    }

    pub(super) fn may_hand_over(&self, now: Timestamp) -> bool {
        self.window.has_room(now)
            && !self.card.exists()
            && self.count == CountSync::Stored
            && self.era_end().is_none()
    }

    /// Goes on, after it was released, for `successor`.
    pub(super) fn hand_over(&mut self, cx: &mut Context, successor: &Winner) {
        let ending = (self.state().deadline(), EndReason::NotRenewed);
        let trust = self.state().with_trust(|trust| trust.clone());
        self.holder = Holder::begin(cx, successor, self.state().token + 1, ending, trust);
        let ReleaseTarget { waiter, label, .. } = successor.target;
        (self.stored.waiter, self.stored.label) = (waiter, label);
        self.window.use_token();
    }

    pub(super) fn into_release_target(self) -> ReleaseTarget {
        self.stored
    }

    pub(super) fn detachment(&self, now: Timestamp) -> Detachment {
        let max_hold = self.cap.map(|cap| (cap - now).max(MIN_LEASE));
        let min_hold = self.holder.since + self.options.min_hold - now;
        Detachment {
            owner: self.owner(),
            granted_token: self.granted_token(),
            options: LockOptions {
                fair: false,
                max_hold,
                min_hold: min_hold.min(max_hold.unwrap_or(min_hold)),
                ..self.options.clone()
            },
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
        (self.options.claim.kind, self.stored.is_downgraded) = (Kind::Shared, true);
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
            self.options = options;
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
        if self.trust_times(cx).1.is_some_and(|at| cx.now >= at) {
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

    /// Asks the store at once whether it still stands, and for all of the lease that it counts on: a
    /// new primary may have an older copy.
    pub(super) fn verify(&mut self, cx: &mut Context) {
        self.verified = cx.now;
        if self.era_end().is_some() {
            self.card.doubt();
        }
        let wanted = self.state().review_interest(cx.now, Duration::ZERO);
        let counted_on = lease::ttl_leaving(self.state().deadline() - cx.now);
        let renewed = self.renewed_ttl() * u32::from(wanted);
        self.renew(cx, renewed.max(counted_on));
    }

    /// When it ends if nothing more is confirmed, and when to verify it if no beat has extended its trust
    /// by then. Another primary, or other servers of a quorum, may still confirm it.
    fn trust_times(&self, cx: &Context) -> (Timestamp, Option<Timestamp>) {
        let (deadline, margin) = (self.state().deadline(), cx.config.grace / 10 * 3);
        let (until, era_end) = (self.state()).with_trust(|trust| (trust.until(), trust.era_end()));
        let due = match era_end {
            Some(_) => Some(cx.now),
            None => (until < deadline).then(|| cx.now + (until - cx.now).saturating_sub(margin)),
        };
        (
            deadline.min(until),
            due.map(|due| due.max(self.verified + margin / 4)),
        )
    }

    pub(super) fn on_missing_key(&self) -> Next {
        Next::End(EndReason::of_missing_key(self.era_end()))
    }

    /// Takes the store's word that it has the lease until `confirmed`. Returns whether that counts.
    fn prolong(&mut self, cx: &Context, confirmed: Timestamp, trust: Trust) -> bool {
        let (state, deadline) = (self.state(), self.state().deadline());
        // A server is trusted for no lease that it has not confirmed whole.
        if confirmed < deadline || state.end(cx.now).is_some() {
            return true;
        }
        // The old primary would let its copy expire, and could still grant the lock then.
        let is_rivalled = deadline < trust.rivalled_until();
        let is_extended = (self.callers.iter()).any(|(need, _)| matches!(need, Need::Expiry(_)));
        if is_rivalled {
            state.set_deadline(cx.now, deadline, EndReason::Rivalled);
        } else if self.options.renew || is_extended {
            self.set_deadline(cx.now, confirmed);
        }
        let deadline = state.deadline();
        state.with_trust(|held| held.renew(trust, cx.now, deadline));
        !is_rivalled
    }

    /// Sends a renewal, and returns the expiry that it asks for.
    fn renew(&mut self, cx: &mut Context, wanted: Duration) -> Timestamp {
        let ttl = self.ask_for(cx.now, wanted);
        let patience = lease::renewal_patience(match self.term {
            Term::Lease => self.options.lease,
            Term::Heartbeat => lease::HEARTBEAT,
        });
        let renewal = self.stored.request(
            cx.name,
            Action::Renew {
                ttl,
                tokens: None,
                patience,
            },
        );
        cx.renewals.push(renewal);
        cx.now + ttl
    }

    pub(super) fn on_renew_reply(
        &mut self,
        cx: &mut Context,
        sent: Timestamp,
        ttl: Duration,
        outcome: Outcome,
    ) -> Next {
        let confirmation = match outcome {
            Outcome::Gone => return self.on_missing_key(),
            Outcome::Failed(error) => {
                self.failures = self.failures.saturating_add(1);
                let event = LockEvent::RenewalFailed {
                    error: error.clone(),
                    in_a_row: self.failures,
                };
                cx.report(self.stored.label, event);
                let retry_at = cx.now + cx.backoff(self.failures).min(self.options.lease / 10);
                self.renew_at = self.renew_at.map(|at| at.min(retry_at));
                Confirmation::Failed(error)
            }
            confirmation => {
                self.failures = 0;
                let trust = confirmation.trust().cloned().unwrap_or_default();
                let counts = self.prolong(cx, lease::deadline(sent, ttl), trust);
                if let Some(reason) = self.state().end(cx.now) {
                    return Next::End(reason);
                }
                if self.card.expires_before(self.state().deadline()) {
                    self.publish_card(cx);
                }
                if counts && self.term == Term::Heartbeat && ttl >= self.options.lease {
                    (self.term, self.renew_at) = (Term::Lease, next_renewal(&self.options, sent));
                }
                if counts {
                    Confirmation::Done
                } else {
                    let rivalled = "the primary failed over, and the lease ends within its grace";
                    Confirmation::Failed(StoreError::transient(rivalled))
                }
            }
        };
        let covered = |need| matches!(need, Need::Expiry(expiry) if expiry <= sent + ttl);
        self.answer_callers(cx, &confirmation, covered);
        Next::Continue
    }

    pub(super) fn count_request(&mut self, cx: &Context) -> Request {
        self.count = CountSync::Sent;
        for (need, _) in &mut self.callers {
            if *need == Need::NextCount {
                *need = Need::SentCount;
            }
        }
        let (count, ttl) = (
            self.state().count(),
            self.ask_for(cx.now, self.renewed_ttl()),
        );
        let action = if self.stored.is_downgraded {
            Action::Downgrade { count, ttl }
        } else {
            Action::Count { count, ttl }
        };
        self.stored.request(cx.name, action)
    }

    pub(super) fn on_count_reply(&mut self, cx: &mut Context, outcome: Outcome) -> Next {
        let (confirmation, next) = match outcome {
            Outcome::Gone => return self.on_missing_key(),
            Outcome::Failed(error) => {
                self.failures = self.failures.saturating_add(1);
                // If it runs late, it leaves a wrong count.
                self.window.forbid();
                (
                    Confirmation::Failed(error),
                    CountSync::RetryAt(cx.now + cx.backoff(self.failures)),
                )
            }
            _ => (Confirmation::Done, CountSync::Stored),
        };
        if self.count == CountSync::Sent {
            self.count = next;
        }
        self.answer_callers(cx, &confirmation, |need| need == Need::SentCount);
        Next::Continue
    }

    pub(super) fn arm(&mut self, cx: &mut Context) {
        let retry_at = match self.count {
            CountSync::RetryAt(at) => Some(at),
            _ => None,
        };
        let (end, verify_at) = self.trust_times(cx);
        let at = earliest([
            Some(end),
            verify_at,
            self.renew_at,
            retry_at,
            self.holder.warn_at,
            self.card.first_due(self.holder.since),
        ]);
        cx.set_timer(Timer::Hold(self.stored.waiter), &mut self.alarm, at);
    }

    /// Nothing but `extend` may stretch a fixed lease.
    fn renewed_ttl(&self) -> Duration {
        if self.options.renew {
            self.options.lease
        } else {
            Duration::ZERO
        }
    }

    /// The expiry to put in a request: `wanted`, cut to what is left of `max_hold`.
    fn ask_for(&mut self, now: Timestamp, wanted: Duration) -> Duration {
        let ttl = self
            .cap
            .map_or(wanted, |cap| wanted.min(cap - now))
            .max(Duration::from_millis(1));
        self.stored.expires_by = self.stored.expires_by.max(now + ttl);
        ttl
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

    pub(super) fn era_end(&self) -> Option<EraEnd> {
        self.state().with_trust(|trust| trust.era_end())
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
        census.add_timer(Timer::Hold(self.id()), &self.alarm, Some(deadline));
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
