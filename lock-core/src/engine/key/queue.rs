//! The local queue of one key: who is next, and when to ask the store.
//!
//! Its head asks, along with those behind it who could hold the lock at the same time. A run of plain
//! exclusive waiters shares the head's entry in the store's queue; any other waiter joins by itself.

use std::collections::BTreeSet;
use std::time::Duration;

use super::handover::Demand;
use super::offer::Offer;
use super::registration::Stage;
use super::waiter::{Refusal, StoreGrant, Verdict, Waiter, Winner};
use crate::engine::context::Context;
use crate::engine::interface::{AcquireRequest, Wait};
use crate::engine::timers::{Alarm, Timer};
use crate::model::{Error, Kind, LockOptions, Obstacle, Trust, lease};
use crate::protocol::{
    Outcome, PushedGrant, QueuePolicy, Queueing, Request, StoreError, UnknownErrors, WaiterId,
};
use crate::util::{IdMap, Timestamp, earliest};

/// A round has at most this many requests from the queue.
const MAX_REQUESTS: usize = 32;

/// How long the head sometimes holds back, so that clients that bypass the queue win their share.
const COURTESY: Duration = Duration::from_millis(2);
/// So many split votes in a row are asked again at the next notice. After that it backs off.
const PROMPT_SPLIT_VOTES: u32 = 4;

/// After this long with no answer, the store may have taken this client for dead.
const LAPSE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct LocalQueue {
    /// Its name among the engine's timers, which must not change with its head.
    timer: Timer,
    waiters: IdMap<WaiterId, Waiter>,
    /// Those who need an entry of their own in the store's queue, and have none yet.
    to_join: BTreeSet<WaiterId>,
    /// Those whose wait is over, and who leave with the next refusal.
    overdue: Vec<WaiterId>,
    /// What to tell a waiter whose wait ends, even if it never asked itself.
    last_refusal: Option<Refusal>,
    next_ask: NextAsk,
    /// What the head's latest request offered.
    offer: Option<Offer>,
    /// How many readers or permit holders ask together. It grows with each grant.
    burst: usize,
    /// Failed requests in a row. They set the pause before the next, and nobody joins meanwhile.
    failures: u32,
    /// How many of the latest answers were split votes of a quorum. Too many make it back off.
    split_votes: u32,
    /// When the first of the `failures` was sent. `outage_wait` counts from there.
    failing_since: Option<Timestamp>,
    /// An error that we don't know ends the waits once it has repeated for `timeout`.
    unknown_errors: UnknownErrors,
    /// When the lock was last known to change. Polls slow down from then.
    last_change: Timestamp,
    /// After a [`LAPSE`] without one, its waiters join the store's queue again.
    last_answer: Timestamp,
    /// The store listens for releases by clients that bypass the queue.
    watching: bool,
    alarm: Alarm,
}

/// Later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum NextAsk {
    At(Timestamp),
    /// The head has asked. Its reply sets the time.
    AfterReply,
}

/// Who is in it.
impl LocalQueue {
    pub(super) fn new(first: WaiterId, now: Timestamp) -> Box<Self> {
        Box::new(Self {
            timer: Timer::Queue(first),
            waiters: IdMap::default(),
            to_join: BTreeSet::new(),
            overdue: Vec::new(),
            last_refusal: None,
            next_ask: NextAsk::At(now),
            offer: None,
            burst: 1,
            failures: 0,
            split_votes: 0,
            failing_since: None,
            unknown_errors: UnknownErrors::default(),
            last_change: now,
            last_answer: now,
            watching: false,
            alarm: Alarm::default(),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn head(&self) -> Option<&Waiter> {
        self.waiters.first()
    }

    pub(super) fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.waiters.values()
    }

    pub(super) fn get_mut(&mut self, id: WaiterId) -> Option<&mut Waiter> {
        self.waiters.get_mut(id)
    }

    /// Whether a zero wait must be refused here, so as not to pass those in the queue.
    pub(super) fn holds_back(&self, attempt: &AcquireRequest) -> bool {
        let options = &attempt.options;
        let mut ends = self.head().into_iter().chain(self.waiters.last());
        match options.claim.kind {
            _ if attempt.resumes.is_some() => false,
            Kind::Exclusive => options.fair,
            Kind::Permits(_) if options.fair => true,
            kind => ends.any(|waiter| {
                let theirs = &waiter.options().claim;
                theirs.kind != kind || (theirs.weight > 1 && waiter.registration().may_be_queued())
            }),
        }
    }

    pub(super) fn push(&mut self, waiter: Box<Waiter>) {
        // A writer behind a reader needs an entry too, or it would hold back no remote readers.
        let shares = |waiter: &Waiter| waiter.options().shares_an_entry();
        if !shares(&waiter) || !self.waiters.last().is_none_or(shares) {
            self.to_join.insert(waiter.id());
        }
        self.waiters.insert(waiter.id(), waiter);
    }

    fn remove(&mut self, id: WaiterId) -> Option<Box<Waiter>> {
        self.to_join.remove(&id);
        self.waiters.remove(id)
    }

    pub(super) fn leave(&mut self, cx: &mut Context, id: WaiterId, error: Option<Error>) {
        let was_head = self.waiters.first_id() == Some(id);
        let Some(waiter) = self.remove(id) else {
            return;
        };
        let heir = self.waiters.values_mut().next().filter(|_| was_head);
        if waiter.leave(cx, error, heir) {
            self.waiters
                .first_id()
                .map(|heir| self.to_join.remove(&heir));
        } else if was_head && self.failures == 0 {
            self.next_ask = NextAsk::At(cx.now);
        }
    }

    pub(super) fn take_winner(&mut self, cx: &mut Context, id: WaiterId) -> Option<Winner> {
        let waiter = self.remove(id)?;
        let contended = matches!(self.last_refusal, Some(Refusal::Busy(_)));
        let is_in_the_way = contended || waiter.options().claim.kind == Kind::Exclusive;
        self.last_refusal = is_in_the_way.then_some(Refusal::Busy(Obstacle::Holder));
        (self.failures, self.failing_since, self.unknown_errors) = Default::default();
        (self.last_change, self.next_ask) = (cx.now, NextAsk::At(cx.now));
        Some(waiter.win(cx, contended))
    }

    /// The head and its grant, if it takes this one.
    pub(super) fn accept(
        &mut self,
        now: Timestamp,
        pushed: PushedGrant,
        trust: &Trust,
    ) -> Option<(WaiterId, StoreGrant)> {
        let head = self.waiters.first()?;
        let grant = self.offer.as_ref()?.accept(now, head, pushed, trust)?;
        // The notice can overtake the reply that says so.
        self.last_refusal = Some(Refusal::Busy(Obstacle::Holder));
        Some((head.id(), grant))
    }

    /// The head, if a hold with these options can be handed over to it.
    pub(super) fn take_successor(
        &mut self,
        cx: &mut Context,
        options: &LockOptions,
    ) -> Option<Winner> {
        let head = self.head().filter(|head| head.can_take_over(options))?;
        Some(self.remove(head.id())?.win(cx, true))
    }

    /// For a waiter whose wait is over. If there is none yet, it leaves with the first.
    pub(super) fn last_refusal_for(&mut self, id: WaiterId) -> Option<Refusal> {
        if self.last_refusal.is_none() {
            self.overdue.push(id);
        }
        self.last_refusal.clone()
    }

    /// Who will have sat through `outage_wait` of the present outage, and when. The earliest is first.
    fn giving_up(&self, cx: &Context) -> impl Iterator<Item = (WaiterId, Timestamp)> {
        let limit = cx.config.outage_wait;
        let since = self
            .failing_since
            .filter(|since| since.checked_add(limit).is_some());
        since.into_iter().flat_map(move |since| {
            let waiters = self.waiters.values();
            (waiters.filter(|waiter| waiter.request().wait != Wait::ThroughOutages)).map_while(
                move |waiter| Some((waiter.id(), since.max(waiter.arrived()).checked_add(limit)?)),
            )
        })
    }

    pub(super) fn take_overdue(&mut self, cx: &Context) -> Option<(Vec<WaiterId>, Refusal)> {
        if self.failing_since.is_some() {
            let due = self.giving_up(cx).take_while(|(_, at)| *at <= cx.now);
            let ids = Vec::from_iter(due.map(|(id, _)| id));
            self.overdue.extend(ids);
        }
        let refusal = self
            .last_refusal
            .as_ref()
            .filter(|_| !self.overdue.is_empty())?;
        Some((std::mem::take(&mut self.overdue), refusal.clone()))
    }
}

/// When it asks.
impl LocalQueue {
    /// The lock may be free: the head asks without waiting for its poll.
    pub(super) fn on_notice(&mut self, cx: &mut Context) {
        self.last_change = cx.now;
        let policy = cx.config.queue_policy;
        // The undoing of a split vote is a release too, whose notice must not make that a hot loop.
        let soonest = match self.split_votes.checked_sub(PROMPT_SPLIT_VOTES) {
            Some(further) => cx.now + cx.backoff(further),
            None => cx.now,
        };
        let (now, courteous) = (NextAsk::At(soonest), NextAsk::At(soonest + COURTESY));
        self.next_ask = match policy {
            QueuePolicy::EveryoneQueues => self.next_ask.min(now),
            QueuePolicy::SomeBypass if self.next_ask <= courteous => self.next_ask,
            QueuePolicy::SomeBypass if cx.random.bool() => courteous,
            QueuePolicy::SomeBypass => now,
        };
    }

    /// This client releases the lock. A head that is already due must not skip the courtesy, or it
    /// would take the lock back in the same round every time.
    pub(super) fn follow_release(&mut self, cx: &mut Context) {
        self.next_ask = NextAsk::AfterReply;
        self.on_notice(cx);
    }

    /// The store may have dropped our entries. Joining twice does no harm.
    pub(super) fn join_again(&mut self) {
        let was_queued = |waiter: &&Waiter| {
            waiter.registration().may_be_queued() && !waiter.registration().is_confirming()
        };
        self.to_join
            .extend(self.waiters.values().filter(was_queued).map(Waiter::id));
    }

    /// Learns from the reply to one of its requests, even if the sender has left.
    pub(super) fn learn(&mut self, cx: &mut Context, sent: Timestamp, outcome: &Outcome) {
        if outcome.error().is_none()
            && cx.now - std::mem::replace(&mut self.last_answer, cx.now) > LAPSE
        {
            self.join_again();
        }
        let is_split = matches!(outcome, Outcome::Busy(busy) if busy.partly_granted);
        self.split_votes = self.split_votes.saturating_add(1) * u32::from(is_split);
        match outcome {
            Outcome::Granted(..) => self.burst = (self.burst + 2).min(MAX_REQUESTS),
            Outcome::Busy(busy) => {
                let delay = lease::poll_delay(busy.free_in, cx.now - self.last_change);
                self.next_ask = self.next_ask.min(NextAsk::At(cx.now + delay));
                self.last_refusal = Some(Refusal::Busy(busy.obstacle()));
                self.burst = 1;
                (self.failures, self.failing_since, self.unknown_errors) = Default::default();
                if cx.config.queue_policy == QueuePolicy::SomeBypass && !self.watching {
                    self.watching = true;
                    cx.watch(true);
                }
            }
            Outcome::Failed(error) if error.is_retryable() => self.back_off(cx, sent, error),
            Outcome::Failed(_) | Outcome::Renewed(_) | Outcome::Done | Outcome::Gone => {}
        }
    }

    pub(super) fn on_verdict(
        &mut self,
        cx: &mut Context,
        id: WaiterId,
        sent: Timestamp,
        verdict: &Verdict,
    ) {
        match verdict {
            Verdict::Queued => _ = self.to_join.remove(&id),
            Verdict::Retry(error) => self.back_off(cx, sent, error),
            _ => {}
        }
    }

    fn back_off(&mut self, cx: &mut Context, sent: Timestamp, error: &StoreError) {
        self.failing_since.get_or_insert(sent);
        self.failures = self.failures.saturating_add(1);
        self.next_ask = NextAsk::At(cx.now + cx.backoff(self.failures));
        self.last_refusal = Some(Refusal::Failed(error.clone()));
        self.burst = 1;
        let timeout = cx.config.timeout;
        if self.unknown_errors.record(error, cx.now) >= timeout {
            let tired = self
                .waiters
                .values()
                .take_while(|waiter| cx.now - waiter.arrived() >= timeout);
            self.overdue.extend(tired.map(Waiter::id));
        }
    }

    /// The head doesn't ask before `quiet_until`, since a local hold may yet be handed to it.
    fn ask_at(&self, quiet_until: Timestamp) -> Option<Timestamp> {
        match self.next_ask {
            NextAsk::At(at) if !self.head()?.registration().is_confirming() => {
                Some(at.max(quiet_until))
            }
            _ => None,
        }
    }

    fn is_due(&self, now: Timestamp, quiet_until: Timestamp) -> bool {
        self.ask_at(quiet_until).is_some_and(|at| at <= now)
    }

    pub(super) fn has_work(&self, now: Timestamp, quiet_until: Timestamp) -> bool {
        self.is_due(now, quiet_until) || (self.failures == 0 && !self.to_join.is_empty())
    }

    pub(super) fn settle(&mut self, cx: &mut Context, quiet_until: Timestamp, in_flight: bool) {
        if self.next_ask == NextAsk::AfterReply && !in_flight {
            self.next_ask = NextAsk::At(cx.now);
        }
        let at = self.ask_at(quiet_until).filter(|at| *at > cx.now);
        let gives_up_at = self.giving_up(cx).next().map(|(_, at)| at);
        cx.set_timer(self.timer, &mut self.alarm, earliest([at, gives_up_at]));
        if self.waiters.is_empty() && self.watching {
            cx.watch(false);
        }
    }

    pub(super) fn take_requests(
        &mut self,
        cx: &Context,
        quiet_until: Timestamp,
        demand: Demand,
        round: &mut Vec<Request>,
    ) {
        let full = round.len() + MAX_REQUESTS;
        if self.is_due(cx.now, quiet_until) {
            self.next_ask = NextAsk::AfterReply;
            self.take_acquires(cx, demand, round);
        } else if self.failures > 0 {
            return;
        }
        for id in &self.to_join {
            if round.len() == full {
                break;
            }
            let idle = self
                .waiters
                .get_mut(*id)
                .filter(|waiter| waiter.registration().stage() == Stage::Idle);
            round.extend(idle.map(|waiter| waiter.join(cx)));
        }
    }

    fn take_acquires(&mut self, cx: &Context, demand: Demand, round: &mut Vec<Request>) {
        let Some(head) = self.head() else {
            return;
        };
        let (kind, floor) = (head.options().claim.kind, head.registration().entry().id);
        let tokens = demand.tokens(head.options(), self.len(), cx.config.queue_policy);
        self.offer = Offer::new(cx, head, tokens);
        let secret = self.offer.as_ref().map(Offer::secret);
        for (index, waiter) in self.waiters.values_mut().take(MAX_REQUESTS).enumerate() {
            let beyond_burst = index >= self.burst && waiter.registration().may_be_queued();
            // One with a greater limit would take the room that the head is waiting for.
            let is_alike = kind != Kind::Exclusive && kind == waiter.options().claim.kind;
            if index > 0 && (beyond_burst || !is_alike) {
                break;
            }
            if !waiter.registration().is_confirming() {
                let entry = waiter.registration().entry();
                round.push(waiter.ask(
                    cx,
                    tokens,
                    Queueing::Queue {
                        entry,
                        floor,
                        secret,
                    },
                ));
            }
            // Those behind would use its entries, and take the permits that it is waiting for.
            if waiter.options().claim.weight > 1 {
                break;
            }
        }
    }

    #[cfg(test)]
    pub(super) fn check_invariants(&self, census: &mut crate::engine::context::Census) {
        assert!(!self.waiters.is_empty(), "an empty queue is kept");
        let is_here = |id: &WaiterId| self.waiters.values().any(|waiter| waiter.id() == *id);
        assert!(self.to_join.iter().all(is_here));
        assert!(self.overdue.is_empty() || self.last_refusal.is_none());
        census.add_timer(self.timer, &self.alarm, None);
        self.waiters
            .values()
            .for_each(|waiter| waiter.check_invariants(census));
    }
}
