//! The keys that have a round to send, and how many requests may be in flight.
//!
//! Each node of a Cluster has its own limits, so that a silent one holds up only its own keys.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::{Name, NameMap};
use crate::protocol::{Action, NodeId, Outcome, Request, Router};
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

impl Priority {
    /// A renewal waits for nothing, but one that confirms a grant is part of an acquire.
    fn of(request: &Request) -> Option<Self> {
        match request.action {
            Action::Renew { tokens: None, .. } => None,
            Action::Acquire { .. } | Action::Join { .. } | Action::Renew { .. } => Some(Self::Ask),
            _ => Some(Self::Update),
        }
    }
}

/// The work of one priority for one node.
#[derive(Debug, Default)]
struct Lane {
    /// Those that have a round to send, in the order in which they came to have one.
    keys: VecDeque<Name>,
    /// Requests with no reply yet. At the limit, the keys wait.
    in_flight: usize,
    limit: usize,
    /// Since when requests have been in flight, and none has succeeded.
    stalled_since: Option<Timestamp>,
}

impl Lane {
    fn is_full(&self) -> bool {
        self.in_flight >= self.limit
    }

    fn is_ready(&self) -> bool {
        !self.keys.is_empty() && !self.is_full()
    }

    fn load(&self) -> usize {
        self.in_flight + self.keys.len()
    }
}

#[derive(Debug)]
struct Lanes {
    node: NodeId,
    asks: Lane,
    updates: Lane,
}

impl Lanes {
    fn load(&self) -> usize {
        self.asks.load() + self.updates.load()
    }

    fn of(&mut self, priority: Priority) -> &mut Lane {
        match priority {
            Priority::Ask => &mut self.asks,
            Priority::Update => &mut self.updates,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Without one, all keys are on one node.
    pub(super) router: Option<Router>,
    /// Few enough to search.
    nodes: Vec<Lanes>,
    /// Where each key's requests in flight are counted, and how many: its slot may move meanwhile.
    counted_at: NameMap<(NodeId, usize)>,
    /// When the store last answered while this client held back other acquires.
    last_advance: Option<Timestamp>,
    confirm_grants: bool,
}

impl Backlog {
    pub(super) fn new(confirm_grants: bool) -> Self {
        Self {
            confirm_grants,
            ..Self::default()
        }
    }

    pub(super) fn push(&mut self, name: Name, priority: Priority) {
        let node = self.node_of(&name);
        self.lane(node, priority).keys.push_back(name);
    }

    /// The next key, and the node to count its round for.
    pub(super) fn pop(&mut self) -> Option<(Name, NodeId)> {
        for priority in [Priority::Update, Priority::Ask] {
            for lanes in &mut self.nodes {
                if lanes.of(priority).is_ready() {
                    return Some((lanes.of(priority).keys.pop_front()?, lanes.node));
                }
            }
        }
        None
    }

    pub(super) fn has_work(&self) -> bool {
        (self.nodes.iter()).any(|lanes| lanes.asks.is_ready() || lanes.updates.is_ready())
    }

    /// Whether `name` has work, and nothing else is going on.
    pub(super) fn has_only(&self, name: &Name) -> bool {
        self.nodes.iter().map(Lanes::load).sum::<usize>() == 1
            && self.lanes().any(|lane| lane.keys.front() == Some(name))
    }

    #[cfg(test)]
    pub(super) fn in_flight(&self) -> usize {
        self.lanes().map(|lane| lane.in_flight).sum()
    }

    pub(super) fn room_for_asks(&self, name: &Name) -> usize {
        MAX_ASKS.saturating_sub(self.asks_for(name).map_or(0, Lane::load))
    }

    /// `listed` is the node for which its key was in the backlog, if it was.
    pub(super) fn count_sent(&mut self, request: &Request, listed: Option<NodeId>, now: Timestamp) {
        let Some(priority) = Priority::of(request) else {
            return;
        };
        let mut node = listed.unwrap_or_else(|| self.node_of(&request.name));
        if self.router.is_some() {
            let counted = self.counted_at.entry(request.name.clone());
            let (at, count) = counted.or_insert((node, 0));
            (node, *count) = (*at, *count + 1);
        }
        let lane = self.lane(node, priority);
        lane.in_flight += 1;
        lane.stalled_since.get_or_insert(now);
    }

    pub(super) fn count_answered(&mut self, request: &Request, outcome: &Outcome, now: Timestamp) {
        let Some(priority) = Priority::of(request) else {
            return;
        };
        let mut node = NodeId::default();
        if let Some((at, count)) = self.counted_at.get_mut(&request.name) {
            (node, *count) = (*at, *count - 1);
            if *count == 0 {
                self.counted_at.remove(&request.name);
            }
        }
        let lane = self.lane(node, priority);
        let was_full = lane.is_full();
        lane.in_flight = lane.in_flight.saturating_sub(1);
        let since = outcome.error().map_or(Some(now), |_| lane.stalled_since);
        lane.stalled_since = since.filter(|_| lane.in_flight > 0);
        if was_full {
            self.note_advance(outcome, now);
        }
    }

    /// The store has answered while acquires were held back, who may be a step nearer to their turn.
    pub(super) fn note_advance(&mut self, outcome: &Outcome, now: Timestamp) {
        // While a replica is down, grants keep coming and none is confirmed. Nobody should wait for that.
        let is_unconfirmed = self.confirm_grants && matches!(outcome, Outcome::Granted(..));
        if outcome.error().is_none() && !is_unconfirmed {
            self.last_advance = Some(now);
        }
    }

    /// From when the store is to blame for not answering somebody who `arrived` then, and has yet to ask.
    pub(super) fn silent_since(&self, arrived: Timestamp) -> Timestamp {
        self.last_advance.map_or(arrived, |at| at.max(arrived))
    }

    /// Whether no more acquires may go to the node of `name`, and none has succeeded there for `time`.
    pub(super) fn is_stuck(&self, name: &Name, now: Timestamp, time: Duration) -> bool {
        let is_stuck = |lane: &Lane| {
            lane.is_full() && lane.stalled_since.is_some_and(|since| now - since >= time)
        };
        self.lanes().any(is_stuck) && self.asks_for(name).is_some_and(is_stuck)
    }

    pub(super) fn shrink_to(&mut self, keys: usize) {
        self.counted_at.shrink_to(keys);
        for lanes in &mut self.nodes {
            lanes.asks.keys.shrink_to(keys);
            lanes.updates.keys.shrink_to(keys);
        }
    }

    #[cfg(test)]
    pub(super) fn priority_of(&self, name: &Name) -> Option<Priority> {
        let listed = |lanes: &Lanes| {
            let asks = lanes.asks.keys.contains(name).then_some(Priority::Ask);
            let updates = lanes.updates.keys.contains(name);
            updates.then_some(Priority::Update).or(asks)
        };
        self.nodes.iter().filter_map(listed).max()
    }

    fn node_of(&self, name: &Name) -> NodeId {
        (self.router.as_ref()).map_or_else(NodeId::default, |router| router.node_of(name))
    }

    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        (self.nodes.iter()).flat_map(|lanes| [&lanes.asks, &lanes.updates])
    }

    fn asks_for(&self, name: &Name) -> Option<&Lane> {
        Some(&self.nodes[self.position(self.node_of(name))?].asks)
    }

    fn position(&self, node: NodeId) -> Option<usize> {
        self.nodes.iter().position(|lanes| lanes.node == node)
    }

    fn lane(&mut self, node: NodeId, priority: Priority) -> &mut Lane {
        let index = self.position(node).unwrap_or_else(|| self.add(node));
        self.nodes[index].of(priority)
    }

    /// A new node takes the place of an idle one, so nodes that have left cost nothing.
    #[cold]
    fn add(&mut self, node: NodeId) -> usize {
        if let Some(idle) = self.nodes.iter().position(|lanes| lanes.load() == 0) {
            self.nodes[idle].node = node;
            return idle;
        }
        let [asks, updates] = [MAX_ASKS, MAX_UPDATES].map(|limit| Lane {
            limit,
            ..Lane::default()
        });
        self.nodes.push(Lanes {
            node,
            asks,
            updates,
        });
        self.nodes.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Trust;
    use crate::protocol::{Queueing, Tokens};

    #[test]
    fn a_grant_moves_a_full_backlog_on_only_if_it_needs_no_confirmation() {
        let (lease, start) = (Duration::from_secs(30), Timestamp::START);
        let acquire = Action::Acquire {
            ttl: lease,
            lease,
            tokens: 1,
            queueing: Queueing::Skip,
        };
        let granted = Outcome::Granted(Tokens { first: 1, count: 1 }, Trust::default());
        let (request, later) = (Request::plain("a", 1, acquire), start + lease);
        for (confirm_grants, silent_since) in [(false, later), (true, start)] {
            let mut backlog = Backlog::new(confirm_grants);
            (0..MAX_ASKS).for_each(|_| backlog.count_sent(&request, None, start));
            backlog.count_answered(&request, &granted, later);
            assert_eq!(backlog.silent_since(start), silent_since);
        }
    }
}
