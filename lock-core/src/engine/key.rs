//! Everything that a client knows about one key, and the rounds in which it talks to the store.
//!
//! A key has at most one round of requests in flight. A round is built from the state at that
//! moment and runs in order, so a release is always seen before the acquire that follows it.

use std::collections::VecDeque;

use super::backlog::Priority;
use super::context::{Context, Timer};
use super::hold::Hold;
use super::line::Line;
use super::release::Release;
use super::table::Table;
use super::waiter::Waiter;
use crate::moment::Moment;
use crate::name::Name;
use crate::store::{Action, Id, Outcome, Request};

/// A round has at most this many requests from the line.
pub(super) const HALF_ROUND: usize = 32;
/// It has at most this many errands, and as many zero waits. Only crowds of readers come near it.
pub(super) const BULK: usize = 512;

/// A request that is due, other than those that ask for the lock.
#[derive(Clone, Copy, Debug)]
pub(super) enum Errand {
    Count(Id),
    Release(Id),
}

#[derive(Debug)]
pub(super) struct Key {
    pub(super) name: Name,
    /// Those who wait, in order. It exists only while there are any.
    pub(super) line: Option<Box<Line>>,
    /// Those who make one attempt.
    pub(super) tries: Table<Waiter>,
    /// By the id of the waiter that each was granted to.
    pub(super) holds: Table<Hold>,
    /// By owner.
    pub(super) releases: Table<Release>,
    pub(super) errands: VecDeque<Errand>,
    /// How many holds the last grant served, if it was handed over at all.
    pub(super) last_turn: u32,
    /// The replies still to come for the current round.
    pub(super) in_flight: usize,
    /// How the backlog lists this key, if it does.
    pub(super) listed: Option<Priority>,
}

impl Key {
    pub(super) fn new(name: Name) -> Self {
        Self {
            name,
            line: None,
            tries: Table::default(),
            holds: Table::default(),
            releases: Table::default(),
            errands: VecDeque::new(),
            last_turn: 0,
            in_flight: 0,
            listed: None,
        }
    }

    pub(super) fn is_unused(&self) -> bool {
        self.line.is_none()
            && self.tries.is_empty()
            && self.holds.is_empty()
            && self.releases.is_empty()
            && self.in_flight == 0
    }

    /// How urgent the next round is, if one can be sent now.
    pub(super) fn work(&self, now: Moment) -> Option<Priority> {
        let line_has_work = |line: &Line| line.has_work(now, self.quiet_until());
        if self.in_flight > 0 {
            None
        } else if !self.errands.is_empty() {
            Some(Priority::Update)
        } else {
            let asks =
                self.has_unsent_attempts() || self.line.as_deref().is_some_and(line_has_work);
            asks.then_some(Priority::Ask)
        }
    }

    /// The line does not ask while a fresh local hold may still be handed over.
    fn quiet_until(&self) -> Moment {
        self.holds
            .first()
            .map_or(Moment::START, |hold| hold.hand_over_until)
    }

    /// Restores the line's invariants after any change.
    pub(super) fn settle(&mut self, cx: &mut Context) {
        self.end_overdue_waits(cx);
        let quiet_until = self.quiet_until();
        if let Some(line) = &mut self.line {
            line.settle(cx, &self.name, quiet_until, self.in_flight > 0);
            if line.waiters.is_empty() {
                cx.spare_lines.keep(self.line.take());
            }
        }
    }

    /// Appends the next round to `round`.
    pub(super) fn take_round(&mut self, cx: &mut Context, round: &mut Vec<Request>) {
        let start = round.len();
        while round.len() - start < BULK
            && let Some(errand) = self.errands.pop_front()
        {
            round.extend(match errand {
                Errand::Count(id) => self.holds.get_mut(id).map(|hold| hold.count_request(cx)),
                Errand::Release(owner) => self.release_request(cx, owner),
            });
        }
        self.take_attempts(round);
        let quiet_until = self.quiet_until();
        if let Some(line) = &mut self.line {
            line.take_round(cx, &self.name, quiet_until, self.last_turn, round);
        }
        self.in_flight = round.len() - start;
    }

    pub(super) fn on_reply(
        &mut self,
        cx: &mut Context,
        request: &Request,
        sent: Moment,
        outcome: Outcome,
    ) {
        if !matches!(request.action, Action::Renew { .. }) {
            self.in_flight -= 1;
        }
        match request.action {
            Action::Acquire { .. } => self.on_acquire_reply(cx, request, sent, outcome),
            Action::Join { .. } => self.on_join_reply(cx, request, outcome),
            Action::Renew {
                tokens: Some(_), ..
            } => self.on_confirm_reply(cx, request, sent, outcome),
            Action::Renew { ttl, .. } => self.on_renew_reply(cx, request, sent, ttl, outcome),
            Action::Count { .. } => self.on_count_reply(cx, request.sender, outcome),
            Action::Release { .. } => self.on_release_reply(cx, request.owner, outcome),
        }
    }

    pub(super) fn on_timer(&mut self, cx: &mut Context, timer: Timer) {
        match timer {
            // Settling finds that the line is due.
            Timer::Line(_) => {}
            Timer::Waiter(id) => self.on_waiter_timer(cx, id),
            Timer::Hold(id) => self.on_hold_timer(cx, id),
            Timer::Release(owner) => self.on_release_timer(cx, owner),
        }
    }
}
