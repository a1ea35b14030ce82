//! The local queue of one key: who is next, and when to ask the store.

use std::collections::BTreeSet;
use std::time::Duration;

use super::context::{Context, Timer};

use super::key::HALF_ROUND;
use super::table::Table;
use super::turn;
use super::waiter::{Stage, Waiter};
use crate::error::Obstacle;
use crate::lease;
use crate::moment::Moment;
use crate::name::Name;
use crate::store::{Action, Fault, Id, Outcome, Request, Turn, UnknownErrors};
use crate::terms::Kind;

/// How long a line sometimes holds back, so that Redisson's slower wake-ups win their share.
const COURTESY: Duration = Duration::from_millis(2);

/// After this long with no answer, the line's heartbeat in Redis may have lapsed.
const LAPSE: Duration = Duration::from_secs(2);

/// The last thing that kept the line from the lock.
#[derive(Clone, Debug)]
pub(super) enum Setback {
    Busy(Obstacle),
    Fault(Fault),
}

#[derive(Debug)]
pub(super) struct Line {
    id: Id,
    pub(super) waiters: Table<Waiter>,
    /// Waiters that need a place of their own in the store's queue, and have none yet.
    pub(super) placeless: BTreeSet<Id>,
    pub(super) overdue: Vec<Id>,
    pub(super) setback: Option<Setback>,
    /// When the head asks next; never, while it awaits a reply.
    ask_at: Moment,
    /// How many readers or permit holders ask together. It grows with each grant.
    burst: usize,
    failures: u32,
    unknown_errors: UnknownErrors,
    since: Moment,
    last_answer: Moment,
    timer: Moment,
    watched: bool,
}

impl Line {
    pub(super) fn new(id: Id, now: Moment) -> Self {
        Self {
            id,
            waiters: Table::default(),
            placeless: BTreeSet::new(),
            overdue: Vec::new(),
            setback: None,
            ask_at: now,
            burst: 1,
            failures: 0,
            unknown_errors: UnknownErrors::default(),
            since: now,
            last_answer: now,
            timer: Moment::NEVER,
            watched: false,
        }
    }

    pub(super) fn push(&mut self, waiter: Box<Waiter>) {
        // A writer behind a reader needs a place too, or it would hold back no remote readers.
        let shares = |waiter: &Waiter| waiter.wish.terms.shares_a_place();
        if !shares(&waiter) || !self.waiters.last().is_none_or(shares) {
            self.placeless.insert(waiter.id);
        }
        self.waiters.insert(waiter.id, waiter);
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Box<Waiter>> {
        self.placeless.remove(&id);
        self.waiters.remove(id)
    }

    /// The lock may be free: the head asks without waiting for its poll.
    pub(super) fn nudge(&mut self, cx: &Context) {
        // The lock has changed, so the next reply's expiry is worth believing again.
        self.since = cx.now;
        if !cx.config.redisson {
            self.ask_at = self.ask_at.min(cx.now);
        } else if self.ask_at > cx.now + COURTESY {
            self.ask_at = if fastrand::bool() {
                cx.now + COURTESY
            } else {
                cx.now
            };
        }
    }

    /// This client releases the lock. A head that is already due must not skip the courtesy, or it
    /// would take the lock back in the same call every time.
    pub(super) fn follow_release(&mut self, cx: &Context) {
        if cx.config.redisson {
            self.ask_at = Moment::NEVER;
        }
        self.nudge(cx);
    }

    /// There is a new head, which has not asked yet.
    pub(super) fn advance(&mut self, cx: &Context) {
        if self.failures == 0 {
            self.ask_at = cx.now;
        }
    }

    /// Learns from the reply to a request of the line, even if its sender has left.
    pub(super) fn note(&mut self, cx: &mut Context, name: &Name, outcome: &Outcome) {
        if !matches!(outcome, Outcome::Failed(_))
            && cx.now - std::mem::replace(&mut self.last_answer, cx.now) > LAPSE
        {
            self.join_again();
        }
        match outcome {
            Outcome::Granted(_) => self.burst = (self.burst + 2).min(HALF_ROUND),
            Outcome::Busy(busy) => {
                let delay =
                    lease::poll_delay(busy.free_in.unwrap_or(Duration::MAX), cx.now - self.since);
                self.ask_at = self.ask_at.min(cx.now + delay);
                self.setback = Some(Setback::Busy(busy.obstacle()));
                self.burst = 1;
                (self.failures, self.unknown_errors) = Default::default();
                if cx.config.redisson && !std::mem::replace(&mut self.watched, true) {
                    cx.watches.push((name.clone(), true));
                }
            }
            Outcome::Failed(fault) if fault.is_passing() => self.fail(cx, fault.clone()),
            Outcome::Failed(_) | Outcome::Done | Outcome::Gone => {}
        }
    }

    /// The store may have dropped the line's places. Joining twice does no harm.
    pub(super) fn join_again(&mut self) {
        let placed = self
            .waiters
            .values()
            .filter(|waiter| waiter.bid.queued && !waiter.bid.is_confirming());
        self.placeless.extend(placed.map(|waiter| waiter.id));
    }

    pub(super) fn fail(&mut self, cx: &Context, fault: Fault) {
        self.failures = self.failures.saturating_add(1);
        self.ask_at = cx.now + lease::backoff(self.failures);
        let timeout = cx.config.timeout;
        if self.unknown_errors.record(&fault, cx.now) >= timeout {
            let waiters = self.waiters.values();
            let tired = waiters.take_while(|waiter| cx.now - waiter.arrived >= timeout);
            self.overdue.extend(tired.map(|waiter| waiter.id));
        }
        self.setback = Some(Setback::Fault(fault));
        self.burst = 1;
    }

    /// One of the line now holds the lock as `kind`.
    pub(super) fn served(&mut self, cx: &Context, kind: Kind) {
        if kind == Kind::Exclusive {
            self.setback = Some(Setback::Busy(Obstacle::Holder));
        } else {
            self.setback
                .take_if(|setback| matches!(setback, Setback::Fault(_)));
        }
        (self.failures, self.unknown_errors) = Default::default();
        self.since = cx.now;
        self.ask_at = cx.now;
    }

    fn next_ask(&self, quiet_until: Moment) -> Moment {
        match self.waiters.first() {
            Some(head) if !head.bid.is_confirming() => self.ask_at.max(quiet_until),
            _ => Moment::NEVER,
        }
    }

    pub(super) fn has_work(&self, now: Moment, quiet_until: Moment) -> bool {
        self.next_ask(quiet_until) <= now || (self.failures == 0 && !self.placeless.is_empty())
    }

    pub(super) fn settle(
        &mut self,
        cx: &mut Context,
        name: &Name,
        quiet_until: Moment,
        in_flight: bool,
    ) {
        if self.ask_at == Moment::NEVER && !in_flight {
            self.ask_at = cx.now;
        }
        let next_ask = Some(self.next_ask(quiet_until)).filter(|at| *at > cx.now);
        cx.set_timer(
            name,
            Timer::Line(self.id),
            &mut self.timer,
            next_ask.unwrap_or(Moment::NEVER),
        );
        if self.waiters.is_empty() && self.watched {
            cx.watches.push((name.clone(), false));
        }
    }

    pub(super) fn take_round(
        &mut self,
        cx: &Context,
        name: &Name,
        quiet_until: Moment,
        last_turn: u32,
        round: &mut Vec<Request>,
    ) {
        let full = round.len() + HALF_ROUND;
        if self.next_ask(quiet_until) <= cx.now {
            self.ask_at = Moment::NEVER;
            // Redisson's clients get one hold a turn, so ours must not grow beside them.
            let last_turn = if cx.config.redisson { 0 } else { last_turn };
            self.take_asks(name, last_turn, round);
        } else if self.failures > 0 {
            return;
        }
        for id in &self.placeless {
            if round.len() == full {
                break;
            }
            if let Some(waiter) = self.waiters.get_mut(*id)
                && matches!(waiter.bid.stage, Stage::Idle)
            {
                waiter.bid.stage = Stage::Sent;
                round.push(waiter.request(
                    name,
                    Action::Join {
                        place: waiter.bid.place,
                    },
                ));
            }
        }
    }

    /// The head asks, and with it those behind it who could hold the lock at the same time.
    fn take_asks(&mut self, name: &Name, last_turn: u32, round: &mut Vec<Request>) {
        let Some(head) = self.waiters.first() else {
            return;
        };
        let (terms, floor) = (head.wish.terms, head.bid.place.id);

        let tokens = if terms.allows_hand_over() {
            turn::tokens(self.waiters.len(), last_turn)
        } else {
            1
        };
        for (index, waiter) in self.waiters.values_mut().take(HALF_ROUND).enumerate() {
            let beyond_burst = index >= self.burst && waiter.bid.queued;
            if index > 0 && (beyond_burst || terms.kind.excludes(waiter.wish.terms.kind)) {
                break;
            }
            if !waiter.bid.is_confirming() {
                let place = waiter.bid.place;
                round.push(waiter.ask(name, tokens, Turn::Queue { place, floor }));
            }
        }
    }
}
