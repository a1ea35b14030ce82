//! What the faults so far can explain. A fault that `docs/guarantees.md` marks **No** excuses only the
//! holds whose leases it has cut short, and the tokens that it has made a server forget.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use redis_model::Server;

use super::visit::Visit;
use crate::protocol::OwnerId;
use crate::simulation::stored::{self, Owner};

#[derive(Default)]
pub(crate) struct Excuses {
    /// A server has dropped their leases early, without their knowing.
    betrayed: BTreeSet<Owner>,
    /// For each process whose clock has stood still, the newest owner that it had used by then.
    suspended: BTreeMap<usize, OwnerId>,
    /// From a server's clock up to the counter that it has lost.
    forgotten_tokens: Vec<RangeInclusive<u64>>,
    /// When the last fault of the servers or the network stops having effects.
    calm_from: Duration,
    /// The same, also counting the faults of each process.
    all_calm_from: Duration,
    /// A fault has occurred that can keep a release from its server for good.
    pub(crate) may_strand_keys: bool,
    /// A server may have forgotten that a ticket was used, or that a member was counted.
    pub(crate) has_lost_writes: bool,
    /// These are left to expire.
    pub(crate) detached: BTreeSet<Owner>,
}

/// What faults report.
impl Excuses {
    pub(crate) fn disturb_all(&mut self, until: Duration) {
        self.calm_from = self.calm_from.max(until);
        self.disturb_some(until);
    }

    pub(crate) fn disturb_some(&mut self, until: Duration) {
        self.all_calm_from = self.all_calm_from.max(until);
    }

    /// Excuses the leases that are gone or shorter `after` a fault.
    pub(crate) fn compare_leases(&mut self, before: &mut Server, after: &mut Server) {
        self.has_lost_writes = true;
        let kept = stored::leases(after);
        for lease in stored::leases(before) {
            let mut same = kept.iter().filter(|kept| kept.owner == lease.owner);
            if !same.any(|kept| kept.millis_left >= lease.millis_left) {
                self.betrayed.insert(lease.owner);
            }
        }
        // A pushed grant lasts as long as its waiter's heartbeat.
        let kept = stored::offers(after);
        for (owner, left) in stored::offers(before) {
            if kept.iter().any(|kept| kept.0 == owner && kept.1 < left) {
                self.betrayed.insert(owner);
            }
        }
    }

    /// Excuses the tokens that a server can give again `after` a fault, when its clock shows `reading`.
    pub(crate) fn compare_counters(
        &mut self,
        before: &mut Server,
        after: &mut Server,
        reading: Duration,
    ) {
        for counter in before.keys().iter().filter(|key| stored::is_counter(key)) {
            let last = stored::last_token(before, counter);
            if stored::last_token(after, counter) < last {
                self.forgotten_tokens
                    .push(reading.as_micros() as u64..=last);
            }
        }
    }

    /// A clock that goes back does harm only together with a lost counter.
    pub(crate) fn set_clock_back(&mut self, reading: Duration) {
        for tokens in &mut self.forgotten_tokens {
            *tokens = (reading.as_micros() as u64).min(*tokens.start())..=*tokens.end();
        }
    }

    pub(crate) fn suspend(&mut self, Owner(process, newest): Owner) {
        self.suspended.insert(process, newest);
    }
}

/// What rules ask.
impl Excuses {
    pub(super) fn cover_hold(&self, owner: Owner) -> bool {
        let newest = self.suspended.get(&owner.0);
        self.betrayed.contains(&owner) || newest.is_some_and(|newest| owner.1 <= *newest)
    }

    /// Whether a later hold may have this token again, or a lower one.
    pub(super) fn cover_token(&self, token: u64) -> bool {
        self.forgotten_tokens
            .iter()
            .any(|tokens| tokens.contains(&token))
    }

    /// Whether no fault has touched `visit`. Those of other processes must not.
    pub(crate) fn is_calm_for(&self, visit: &Visit) -> bool {
        visit.asked >= self.calm_from.max(visit.host.calm_from.get())
    }

    /// The same, but a blocked runtime doesn't count: the client's own thread renews.
    pub(super) fn can_renew_for(&self, visit: &Visit) -> bool {
        visit.asked >= self.calm_from.max(visit.host.renews_from.get())
    }

    pub(crate) fn all_calm_from(&self) -> Duration {
        self.all_calm_from
    }
}
