//! One server: its data, and what it would tell of itself in `INFO`.

use std::collections::BTreeMap;
use std::time::Duration;

use redis_model::Server;

use super::host::Clock;
use super::plan::Plan;
use super::rules::holds::at_least;
use super::view::{RANGES, View, address_of};
use crate::trust::{Facts, Replica};

/// A sentinel is one too, of which only the view counts.
pub(super) struct Node {
    pub(super) data: Server,
    pub(super) clock: Clock,
    pub(super) is_down: bool,
    /// A change ends all its connections.
    pub(super) session: u64,
    pub(super) run_id: u64,
    /// When it started, unless that was long ago.
    pub(super) started: Option<Duration>,
    pub(super) evictions: u64,
    pub(super) was_flushed: bool,
    pub(super) view: View,

    /// Its primary, if it is a replica.
    pub(super) follows: Option<usize>,
    /// The `run_id` of the primary that its data was last copied from.
    pub(super) copy_of: Option<u64>,
    /// As a replica, it gets nothing until then.
    pub(super) lags_until: Duration,
    pub(super) history: u64,
    pub(super) former_history: Option<u64>,
    /// Without one, its first replica starts a new history.
    pub(super) has_backlog: bool,
    pub(super) offset: u64,
    /// The replicas that it lists, and the offset that each has acknowledged.
    pub(super) replicas: BTreeMap<usize, u64>,

    /// For the rules: until when no grant may count, in each range of hash slots.
    pub(super) closed_until: [Duration; RANGES],
}

impl Node {
    pub(super) fn new(plan: &Plan, id: u64, clock: Clock) -> Self {
        Self {
            data: Server::default(),
            clock,
            is_down: false,
            session: 0,
            run_id: id,
            started: plan.has_new_servers.then_some(Duration::ZERO),
            evictions: 0,
            was_flushed: false,
            view: View::first(plan.shape),
            follows: None,
            copy_of: None,
            lags_until: Duration::ZERO,
            history: id,
            former_history: None,
            has_backlog: plan.shape.copies() > 1,
            offset: 0,
            replicas: BTreeMap::new(),
            closed_until: [at_least(plan.grace) * u32::from(plan.has_new_servers); RANGES],
        }
    }

    /// Its data, with the clock set.
    pub(super) fn at(&mut self, now: Duration) -> &mut Server {
        self.data.set_time(self.clock.read(now));
        &mut self.data
    }

    pub(super) fn copies_of(&self, offset: u64) -> usize {
        self.replicas.values().filter(|has| **has >= offset).count()
    }

    pub(super) fn facts(&self, now: Duration, plan: &Plan) -> Facts {
        // Redis subtracts whole seconds, and the library one more.
        let uptime = |started| {
            let seconds = |time| self.clock.read(time).as_secs();
            Duration::from_secs(seconds(now).saturating_sub(seconds(started) + 1))
        };
        let replica = |(&server, &offset)| Replica {
            address: address_of(server),
            offset,
        };
        Facts {
            run_id: format!("r{}", self.run_id),
            is_replica: self.follows.is_some(),
            history: format!("h{}", self.history),
            former_history: self.former_history.map(|history| format!("h{history}")),
            uptime: self.started.map_or(Duration::from_secs(1 << 20), uptime),
            evictions: self.evictions,
            can_evict: plan.can_evict,
            has_append_only_file: plan.has_append_only_file,
            offset: self.offset,
            replicas: self.replicas.iter().map(replica).collect(),
        }
    }
}
