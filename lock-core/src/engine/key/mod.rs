//! Everything that a client knows about one key. [`Key`] routes each event to its three parts:
//!
//! | Part | Has | In |
//! |---|---|---|
//! | [`Waiters`] | A local queue, and the zero waits beside it | `waiters`, `queue`, `attempts`, `waiter`, `registration`, `offer` |
//! | [`Holds`] | The holds, with their renewals and counts | `holds`, `hold`, `handover`, `card` |
//! | [`Releases`] | What the store must still be told to forget | `release` |
//!
//! A caller's event often concerns several parts. `waiting` and `holding` route those, and this file
//! the replies and the timers.

mod attempts;
mod card;
mod handover;
mod hold;
mod holding;
mod holds;
mod offer;
mod queue;
mod registration;
mod release;
mod waiter;
mod waiters;
mod waiting;

use std::sync::Arc;

use self::hold::Hold;
use self::holds::Holds;
use self::release::Releases;
use self::waiters::Waiters;
use super::backlog::Priority;
use super::context::{Context, Recheck};
use super::interface::AcquireRequest;
use super::timers::Timer;
use crate::model::HoldState;
use crate::protocol::{Action, Outcome, Request, WaiterId};
use crate::util::Timestamp;

#[derive(Debug, Default)]
pub(super) struct Key {
    waiters: Waiters,
    holds: Holds,
    releases: Releases,
    /// There is only one at a time, so that the key's requests never overtake each other.
    round: Round,
}

/// A round is built from the state at the moment it is sent, and runs in order. So the store sees a
/// release before the acquire that follows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Round {
    #[default]
    Idle,
    /// The key is in the backlog.
    Listed(Priority),
    /// This many replies are still to come.
    InFlight(u32),
}

/// How far a wait has come.
pub(super) enum Standing {
    /// It has no grant, or has left.
    Outside,
    /// It has a grant that a renewal must confirm.
    Confirming,
    Holding,
}

/// What the store and the clock bring, and the rounds that follow from it.
impl Key {
    pub(super) fn on_reply(
        &mut self,
        cx: &mut Context,
        request: &Request,
        sent: Timestamp,
        outcome: Outcome,
    ) {
        if !matches!(request.action, Action::Renew { .. }) {
            self.round = match self.round {
                Round::InFlight(replies @ 2..) => Round::InFlight(replies - 1),
                _ => Round::Idle,
            };
        }
        match request.action {
            Action::Renew {
                ttl, tokens: None, ..
            } => {
                let id = self.holds.addressee_of(request);
                self.holds.change(cx, id, |hold, cx| {
                    hold.on_renew_reply(cx, sent, ttl, outcome)
                });
            }
            Action::Count { .. } | Action::Downgrade { .. } => {
                if matches!(request.action, Action::Downgrade { .. }) {
                    self.on_notice(cx);
                }
                self.holds.change(cx, request.waiter, |hold, cx| {
                    hold.on_count_reply(cx, outcome)
                });
            }
            Action::Release { .. } => self.releases.on_reply(cx, request.owner, outcome),
            _ => self.on_registration_reply(cx, request, sent, &outcome),
        }
    }

    pub(super) fn on_timer(&mut self, cx: &mut Context, timer: Timer) {
        match timer {
            // Settling finds that the head is due, or that an outage has lasted too long.
            Timer::Queue(_) => {}
            Timer::Waiter(id) => self.on_waiter_timer(cx, id),
            Timer::Writer(owner) => self.holds.on_writers_timer(cx, owner),
            Timer::Hold(id) => _ = self.holds.change(cx, id, Hold::on_timer),
            Timer::Release(owner) => self.releases.on_timer(cx, owner),
        }
    }

    pub(super) fn on_notice(&mut self, cx: &mut Context) {
        _ = self.waiters.queue().map(|queue| queue.on_notice(cx));
    }

    /// The store may have lost entries and holds, or may grant again.
    pub(super) fn recheck(&mut self, cx: &mut Context, which: Recheck) {
        self.on_notice(cx);
        _ = self.waiters.queue().map(|queue| queue.join_again());
        self.holds.verify(cx, which);
    }

    pub(super) fn arm_holds(&mut self, cx: &mut Context) {
        self.holds.arm(cx);
    }

    /// Runs after every change. Returns how to list the key in the backlog, if that is news.
    pub(super) fn settle(&mut self, cx: &mut Context) -> Option<Priority> {
        if let Some((ids, refusal)) = self
            .waiters
            .queue()
            .and_then(|queue| queue.take_overdue(cx))
        {
            ids.into_iter().for_each(|id| self.refuse(cx, id, &refusal));
        }
        while let Some(target) = cx.to_release.pop() {
            self.releases.start(cx, target, None);
        }
        while let Some((target, guards)) = cx.to_release_later.pop() {
            self.releases.start_later(cx, target, guards);
        }
        let in_flight = matches!(self.round, Round::InFlight(_));
        self.waiters.settle(cx, self.holds.quiet_until(), in_flight);

        let priority = self.work(cx.now).filter(|_| !self.is_unused())?;
        let is_listed = matches!(self.round, Round::Listed(listed) if listed >= priority);
        (!is_listed).then(|| {
            self.round = Round::Listed(priority);
            priority
        })
    }

    /// How urgent the next round is, if one can be sent now.
    pub(super) fn work(&self, now: Timestamp) -> Option<Priority> {
        if matches!(self.round, Round::InFlight(_)) {
            None
        } else if self.releases.has_work() || self.holds.has_work() {
            Some(Priority::Update)
        } else {
            let asks = self.waiters.has_work(now, self.holds.quiet_until());
            asks.then_some(Priority::Ask)
        }
    }

    /// Fills the empty `round`, unless one is in flight.
    pub(super) fn take_round(&mut self, cx: &mut Context, round: &mut Vec<Request>) {
        if matches!(self.round, Round::InFlight(_)) {
            return;
        }
        if self.releases.take_requests(cx, round) {
            _ = self.waiters.queue().map(|queue| queue.follow_release(cx));
        }
        self.holds.take_requests(cx, round);
        self.waiters
            .take_requests(cx, self.holds.quiet_until(), self.holds.demand(), round);
        self.round = match round.len() as u32 {
            0 => Round::Idle,
            replies => Round::InFlight(replies),
        };
    }
}

/// What the engine may know of it.
impl Key {
    pub(super) fn is_unused(&self) -> bool {
        self.waiters.is_empty()
            && self.holds.is_empty()
            && self.releases.is_empty()
            && !matches!(self.round, Round::InFlight(_))
    }

    pub(super) fn standing(&mut self, id: WaiterId) -> Standing {
        match self.waiters.get_mut(id) {
            Some(waiter) if waiter.registration().is_confirming() => Standing::Confirming,
            None if self.holds.get(id).is_some() => Standing::Holding,
            _ => Standing::Outside,
        }
    }

    /// Whether nothing in this client comes before `request`.
    pub(super) fn is_clear_for(&self, request: &AcquireRequest) -> bool {
        self.round == Round::Idle
            && self.waiters.is_empty()
            && self.releases.is_empty()
            && self.holds.obstacle(request).is_none()
    }

    pub(super) fn has_pending_releases(&self, time: Timestamp) -> bool {
        self.releases.has_pending(time)
    }

    pub(super) fn hold_states(&self) -> impl Iterator<Item = &Arc<HoldState>> {
        self.holds.states()
    }

    pub(super) fn describe(&self, granted_token: Option<u64>) -> (usize, Option<u64>) {
        let token = granted_token.and_then(|token| self.holds.current_token(token));
        (self.waiters.queue_length(), token)
    }

    #[cfg(test)]
    pub(super) fn owner_of(&self, token: u64) -> Option<crate::protocol::OwnerId> {
        self.holds.owner_of(token)
    }

    #[cfg(test)]
    pub(super) fn state_of(&self, owner: crate::protocol::OwnerId) -> Option<Arc<HoldState>> {
        self.holds.state_of(owner)
    }

    #[cfg(test)]
    pub(super) fn check_invariants(&self, census: &mut super::context::Census) {
        self.waiters.check_invariants(census);
        self.holds.check_invariants(census);
        self.releases.check_invariants(census);
    }
}
