//! The keys that have a round to send, and how many requests may be in flight.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::Name;
use crate::protocol::{Action, Outcome, Request};
use crate::util::Timestamp;

/// More would only wait in the server's buffers, with their timeouts running.
pub(crate) const MAX_ASKS: usize = 1024;
const MAX_UPDATES: usize = 16 * MAX_ASKS;

/// A round has at most this many releases, counts and zero waits each. Only crowds of readers near it.
pub(super) const MAX_PER_ROUND: usize = 512;

/// How soon a key's round should go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// It only asks for the lock.
    Ask,
    /// It has a release or a hold count, which never waits for another key's acquires.
    Update,
}

#[derive(Debug, Default)]
struct Lane {
    keys: VecDeque<Name>,
    in_flight: usize,
    /// Since when requests have been in flight, and none has succeeded.
    stalled_since: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    asks: Lane,
    updates: Lane,
}

impl Backlog {
    pub(super) fn push(&mut self, name: Name, priority: Priority) {
        self.lane(priority).keys.push_back(name);
    }

    pub(super) fn pop(&mut self) -> Option<Name> {
        self.lane(self.next()?).keys.pop_front()
    }

    pub(super) fn has_work(&self) -> bool {
        self.next().is_some()
    }

    fn next(&self) -> Option<Priority> {
        let may_send = |lane: &Lane, limit| !lane.keys.is_empty() && lane.in_flight < limit;
        if may_send(&self.updates, MAX_UPDATES) {
            Some(Priority::Update)
        } else {
            may_send(&self.asks, MAX_ASKS).then_some(Priority::Ask)
        }
    }

    /// Whether `name` has work, and nothing else is going on.
    pub(super) fn has_only(&self, name: &Name) -> bool {
        let mut keys = self.updates.keys.iter().chain(&self.asks.keys);
        self.in_flight() == 0 && keys.next() == Some(name) && keys.next().is_none()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.asks.in_flight + self.updates.in_flight
    }

    pub(super) fn room_for_asks(&self) -> usize {
        MAX_ASKS.saturating_sub(self.asks.in_flight + self.asks.keys.len())
    }

    pub(super) fn count_sent(&mut self, request: &Request, now: Timestamp) {
        if let Some(lane) = self.lane_of(request) {
            lane.in_flight += 1;
            lane.stalled_since.get_or_insert(now);
        }
    }

    pub(super) fn count_answered(&mut self, request: &Request, outcome: &Outcome, now: Timestamp) {
        if let Some(lane) = self.lane_of(request) {
            lane.in_flight = lane.in_flight.saturating_sub(1);
            let since = outcome.error().map_or(Some(now), |_| lane.stalled_since);
            lane.stalled_since = since.filter(|_| lane.in_flight > 0);
        }
    }

    /// Whether no more acquires may go, and none has succeeded for `time`.
    pub(super) fn is_stuck(&self, now: Timestamp, time: Duration) -> bool {
        self.asks.in_flight >= MAX_ASKS
            && self
                .asks
                .stalled_since
                .is_some_and(|since| now - since >= time)
    }

    pub(super) fn shrink_to(&mut self, keys: usize) {
        self.asks.keys.shrink_to(keys);
        self.updates.keys.shrink_to(keys);
    }

    #[cfg(test)]
    pub(super) fn priority_of(&self, name: &Name) -> Option<Priority> {
        let update = self.updates.keys.contains(name).then_some(Priority::Update);
        update.or(self.asks.keys.contains(name).then_some(Priority::Ask))
    }

    /// A renewal waits for nothing, but one that confirms a grant is part of an acquire.
    fn lane_of(&mut self, request: &Request) -> Option<&mut Lane> {
        match request.action {
            Action::Renew { tokens: None, .. } => None,
            Action::Acquire { .. } | Action::Join { .. } | Action::Renew { .. } => {
                Some(&mut self.asks)
            }
            _ => Some(&mut self.updates),
        }
    }

    fn lane(&mut self, priority: Priority) -> &mut Lane {
        match priority {
            Priority::Ask => &mut self.asks,
            Priority::Update => &mut self.updates,
        }
    }
}
