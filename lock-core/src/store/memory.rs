//! The store behind `memory://`. Its one client's local queues keep the order, so it has none.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use super::redis::host_name;
use crate::model::{Holder, Kind, LockInfo, LockKind, Name};
use crate::protocol::{
    Action, Busy, Displaced, Outcome, OwnerId, Request, StoreError, Tokens, all_failed,
};
use crate::util::{Timestamp, locked};

#[derive(Debug, Default)]
pub(crate) struct Memory(Mutex<World>);

#[derive(Debug, Default)]
struct World {
    locks: HashMap<Name, Taken>,
    /// When each holder's lease ends, earliest first.
    expiries: BTreeMap<(Timestamp, OwnerId), Name>,
    last_token: u64,
    /// Keys that a test has made busy.
    occupied: HashSet<Name>,
    unavailable: bool,
}

#[derive(Debug)]
struct Taken {
    kind: Kind,
    holders: BTreeMap<OwnerId, Lease>,
    /// When their leases end, earliest first.
    ends: BTreeSet<(Timestamp, OwnerId)>,
}

#[derive(Clone, Copy, Debug)]
struct Lease {
    token: u64,
    /// 0 for the placeholder that `min_hold` leaves.
    count: u32,
    since: Timestamp,
    ends: Timestamp,
}

impl Memory {
    pub(crate) fn execute_at(&self, now: Timestamp, requests: &[Request]) -> Vec<Outcome> {
        let outcomes = self.visit(now, |world| {
            requests
                .iter()
                .map(|request| world.run(now, request))
                .collect()
        });
        outcomes.unwrap_or_else(|error| all_failed(requests, error))
    }

    #[cfg(test)]
    pub(crate) fn is_empty_at(&self, now: Timestamp) -> bool {
        self.visit(now, |world| world.locks.is_empty())
            .is_ok_and(|empty| empty)
    }

    pub(crate) fn check_health(&self) -> Result<(), StoreError> {
        self.visit(Timestamp::START, |_| ())
    }

    pub(crate) fn inspect(
        &self,
        now: Timestamp,
        name: &Name,
    ) -> Result<Option<LockInfo>, StoreError> {
        self.visit(now, |world| world.describe(now, name))
    }

    pub(crate) fn force_release(
        &self,
        now: Timestamp,
        name: &Name,
    ) -> Result<Displaced, StoreError> {
        self.visit(now, |world| {
            world
                .evict(name)
                .or(world.occupied.remove(name).then_some(0))
        })
    }

    /// Drops a key's holders, even while the store plays unavailable.
    pub(crate) fn evict(&self, name: &Name) -> Displaced {
        locked(&self.0).evict(name)
    }

    pub(crate) fn set_occupied(&self, name: Name, occupied: bool) {
        let mut world = locked(&self.0);
        if occupied {
            world.occupied.insert(name);
        } else {
            world.occupied.remove(&name);
        }
    }

    pub(crate) fn set_unavailable(&self, unavailable: bool) {
        locked(&self.0).unavailable = unavailable;
    }

    fn visit<T>(
        &self,
        now: Timestamp,
        visit: impl FnOnce(&mut World) -> T,
    ) -> Result<T, StoreError> {
        let mut world = locked(&self.0);
        if world.unavailable {
            return Err(StoreError::transient(
                "the simulator has made the store unavailable",
            ));
        }
        while let Some(due) = world
            .expiries
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
        {
            let ((_, owner), name) = due.remove_entry();
            world.remove(&name, owner);
        }
        Ok(visit(&mut world))
    }
}

impl World {
    fn run(&mut self, now: Timestamp, request: &Request) -> Outcome {
        let Request {
            name, kind, owner, ..
        } = request;
        let mine = self
            .locks
            .get(name)
            .and_then(|taken| taken.holders.get(owner))
            .filter(|lease| lease.count > 0);
        let (lease, outcome) = match (request.action, mine.copied()) {
            (Action::Join { .. }, _) => return Outcome::Done,
            (Action::Acquire { ttl, tokens, .. }, None) => {
                if let Some(refusal) = self.refusal(now, name, *kind) {
                    return refusal;
                }
                let tokens = Tokens {
                    first: self.last_token + 1,
                    count: tokens,
                };
                self.last_token = tokens.last();
                (
                    Lease {
                        token: tokens.first,
                        count: 1,
                        since: now,
                        ends: now + ttl,
                    },
                    Outcome::Granted(tokens),
                )
            }
            (_, None) => return Outcome::Gone,
            (Action::Acquire { ttl, .. }, Some(lease)) => (
                lease.lasting(now + ttl),
                Outcome::Granted(Tokens {
                    first: lease.token,
                    count: 1,
                }),
            ),
            (Action::Count { count, ttl }, Some(lease)) => (
                Lease {
                    count,
                    ..lease.lasting(now + ttl)
                },
                Outcome::Done,
            ),
            (Action::Renew { ttl, .. }, Some(lease)) => (lease.lasting(now + ttl), Outcome::Done),
            (Action::Release { keep, .. }, Some(lease)) => (
                Lease {
                    count: 0,
                    ends: now + keep,
                    ..lease
                },
                Outcome::Done,
            ),
        };
        self.remove(name, *owner);
        if lease.ends > now {
            let taken = self.locks.entry(name.clone()).or_insert(Taken {
                kind: *kind,
                holders: BTreeMap::new(),
                ends: BTreeSet::new(),
            });
            taken.holders.insert(*owner, lease);
            taken.ends.insert((lease.ends, *owner));
            self.expiries.insert((lease.ends, *owner), name.clone());
        }
        outcome
    }

    /// Why one more `kind` cannot enter, if it cannot.
    fn refusal(&self, now: Timestamp, name: &Name, kind: Kind) -> Option<Outcome> {
        let busy = |free_in| {
            Some(Outcome::Busy(Busy {
                free_in: Some(free_in),
                partly_granted: false,
            }))
        };
        if self.occupied.contains(name) {
            return busy(Duration::MAX);
        }
        let taken = self.locks.get(name)?;
        match (taken.kind, kind) {
            (Kind::Shared, Kind::Shared) => None,
            (Kind::Permits(theirs), Kind::Permits(ours)) if theirs != ours => {
                Some(Outcome::Failed(StoreError::other_permits(theirs)))
            }
            (Kind::Permits(limit), Kind::Permits(_)) if taken.holders.len() < limit as usize => {
                None
            }
            (Kind::Permits(_), Kind::Permits(_)) => busy(taken.ends.first()?.0 - now),
            _ => busy(taken.ends.last()?.0 - now),
        }
    }

    fn remove(&mut self, name: &Name, owner: OwnerId) {
        let Some(taken) = self.locks.get_mut(name) else {
            return;
        };
        if let Some(lease) = taken.holders.remove(&owner) {
            taken.ends.remove(&(lease.ends, owner));
            self.expiries.remove(&(lease.ends, owner));
        }
        if taken.holders.is_empty() {
            self.locks.remove(name);
        }
    }

    fn evict(&mut self, name: &Name) -> Displaced {
        for end in self.locks.remove(name)?.ends {
            self.expiries.remove(&end);
        }
        Some(self.last_token)
    }

    fn describe(&self, now: Timestamp, name: &Name) -> Option<LockInfo> {
        let outsider = LockInfo {
            key: name.to_string(),
            kind: LockKind::Exclusive,
            holders: 1,
            holder: None,
            hold_count: 1,
            token: None,
            time_left: None,
            waiters: 0,
        };
        let Some(taken) = self.locks.get(name) else {
            return self.occupied.contains(name).then_some(outsider);
        };
        let latest = taken.holders.values().max_by_key(|lease| lease.token)?;
        Some(LockInfo {
            kind: match taken.kind {
                Kind::Exclusive => LockKind::Exclusive,
                Kind::Shared => LockKind::Shared,
                Kind::Permits(limit) => LockKind::Permits(limit),
            },
            holders: taken.holders.len().try_into().unwrap_or(u32::MAX),
            holder: Some(Holder {
                host: host_name(),
                pid: std::process::id(),
                age: now - latest.since,
            }),
            hold_count: latest.count,
            token: Some(latest.token),
            time_left: taken.ends.last().map(|(end, _)| *end - now),
            ..outsider
        })
    }
}

impl Lease {
    fn lasting(self, until: Timestamp) -> Self {
        Self {
            ends: self.ends.max(until),
            ..self
        }
    }
}
