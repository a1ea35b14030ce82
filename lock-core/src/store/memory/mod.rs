//! The store behind `memory://`. Its one client's local queues keep the order, so it has none.

pub(super) mod glob;
mod latches;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use self::latches::Latches;
use super::redis::host_name;
use crate::model::{
    Card, Claim, DetachedHold, HoldInfo, HoldStatus, Kind, LatchInfo, LockInfo, LockKind, Name,
    Ticket, Trust,
};
use crate::protocol::{
    Action, Busy, CardUpdate, CountDown, Displaced, HoldRecord, LatchState, Outcome, OwnerId,
    Queueing, Request, StoreError, TakenLock, Tokens, all_failed,
};
use crate::util::{Timestamp, locked, random_id};

#[derive(Debug)]
pub(crate) struct Memory {
    /// Tells this store's tickets from those of another.
    pub(super) client: u64,
    world: Mutex<World>,
}

impl Default for Memory {
    fn default() -> Self {
        let (client, world) = (random_id(), Mutex::default());
        Self { client, world }
    }
}

#[derive(Debug, Default)]
struct World {
    locks: HashMap<Name, Taken>,
    /// When each holder's lease ends, earliest first.
    expiries: BTreeMap<(Timestamp, OwnerId), Name>,
    last_token: u64,
    /// Otherwise tokens count from 1, so that a test on a made-up clock comes out the same each time.
    tokens_follow_the_clock: bool,
    latches: Latches,
    /// Keys that a test has made busy.
    occupied: HashSet<Name>,
    unavailable: bool,
}

#[derive(Debug)]
struct Taken {
    /// With the smallest of the `limits`.
    kind: Kind,
    limits: BTreeSet<(u32, OwnerId)>,
    holders: BTreeMap<OwnerId, Lease>,
    /// The sum of their weights.
    weight: u32,
    /// When their leases end, earliest first.
    ends: BTreeSet<(Timestamp, OwnerId)>,
}

#[derive(Clone, Debug)]
struct Lease {
    claim: Claim,
    token: u64,
    /// 0 for the placeholder that `min_hold` leaves.
    count: u32,
    since: Timestamp,
    ends: Timestamp,
    card: Option<Box<Card>>,
}

impl Memory {
    /// One whose tokens go on growing when the program starts again, as Redis's do.
    pub(crate) fn with_clock_tokens() -> Self {
        let memory = Self::default();
        locked(&memory.world).tokens_follow_the_clock = true;
        memory
    }

    pub(crate) fn execute_at(&self, now: Timestamp, requests: &[Request]) -> Vec<Outcome> {
        let outcomes = self.visit(now, |world| {
            requests
                .iter()
                .map(|request| world.run(now, self.client, request))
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
        names: &[Name],
    ) -> Result<Vec<Option<TakenLock>>, StoreError> {
        let with_holder = |(info, granted_token): (LockInfo, u64)| TakenLock {
            holder: granted_token.to_be_bytes().into(),
            info,
        };
        self.visit(now, |world| {
            let infos = names.iter().map(|name| world.describe(now, name));
            infos.map(|info| info.map(with_holder)).collect()
        })
    }

    pub(crate) fn holders(
        &self,
        now: Timestamp,
        names: &[Name],
    ) -> Result<Vec<Vec<HoldRecord>>, StoreError> {
        self.visit(now, |world| {
            let of = |name| world.locks.get(name).map(|taken| taken.records(now));
            names
                .iter()
                .map(|name| of(name).unwrap_or_default())
                .collect()
        })
    }

    pub(crate) fn write_cards(&self, updates: &[CardUpdate]) {
        let locks = &mut locked(&self.world).locks;
        for update in updates {
            let leases = locks.get_mut(&update.name).into_iter();
            let mut leases = leases.flat_map(|taken| taken.holders.values_mut());
            if let Some(lease) = leases.find(|lease| lease.token == update.granted_token) {
                let is_later = |card: &Card| {
                    lease
                        .card
                        .as_ref()
                        .is_none_or(|old| old.version < card.version)
                };
                if update.card.as_ref().is_none_or(is_later) {
                    lease.card = update.card.clone().map(Box::new);
                }
            }
        }
    }

    pub(crate) fn names(&self, now: Timestamp, pattern: &str) -> Result<Vec<Name>, StoreError> {
        let matches = |name: &&Name| glob::matches(pattern.as_bytes(), name.as_bytes());
        self.visit(now, |world| {
            let names = world.locks.keys().chain(&world.occupied);
            names.filter(matches).cloned().collect()
        })
    }

    pub(crate) fn count_down(
        &self,
        now: Timestamp,
        name: &Name,
        call: &CountDown,
    ) -> Result<LatchState, StoreError> {
        self.visit(now, |world| world.latches.count_down(now, name, call))
    }

    pub(crate) fn read_latches(
        &self,
        now: Timestamp,
        names: &[Name],
    ) -> Result<Vec<Option<LatchState>>, StoreError> {
        self.visit(now, |world| {
            names.iter().map(|name| world.latches.read(name)).collect()
        })
    }

    pub(crate) fn describe_latch(
        &self,
        now: Timestamp,
        name: &Name,
    ) -> Result<Option<LatchInfo>, StoreError> {
        self.visit(now, |world| world.latches.describe(now, name))
    }

    pub(crate) fn reset_latch(&self, now: Timestamp, name: &Name) -> Result<(), StoreError> {
        self.visit(now, |world| world.latches.reset(name))
    }

    pub(crate) fn shorten(
        &self,
        now: Timestamp,
        ticket: &Ticket,
        ttl: Duration,
    ) -> Result<(), StoreError> {
        let (name, owner) = (&ticket.name, OwnerId(ticket.hold.owner));
        self.visit(now, |world| {
            if let Some(lease) = world.hold_of(name, owner) {
                let ends = lease.ends.min(now + ttl);
                world.remove(name, owner);
                world.insert(name, owner, Lease { ends, ..lease });
            }
        })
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
        locked(&self.world).evict(name)
    }

    pub(crate) fn set_occupied(&self, name: Name, occupied: bool) {
        let mut world = locked(&self.world);
        if occupied {
            world.occupied.insert(name);
        } else {
            world.occupied.remove(&name);
        }
    }

    pub(crate) fn set_unavailable(&self, unavailable: bool) {
        locked(&self.world).unavailable = unavailable;
    }

    fn visit<T>(
        &self,
        now: Timestamp,
        visit: impl FnOnce(&mut World) -> T,
    ) -> Result<T, StoreError> {
        let mut world = locked(&self.world);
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
        world.latches.expire(now);
        Ok(visit(&mut world))
    }
}

impl World {
    fn run(&mut self, now: Timestamp, client: u64, request: &Request) -> Outcome {
        let (name, owner) = (&request.name, request.owner);
        let Some(mut lease) = self.hold_of(name, owner) else {
            return match request.action {
                Action::Acquire {
                    ttl,
                    tokens,
                    queueing,
                    ..
                } => {
                    let refusal = match queueing {
                        Queueing::Resume(detached) => self.end_detached(name, client, detached),
                        _ => self.refusal(now, request),
                    };
                    refusal.unwrap_or_else(|| self.grant(now, request, ttl, tokens))
                }
                Action::Join { .. } => Outcome::Done,
                _ => Outcome::Gone,
            };
        };
        let mut outcome = match request.action {
            Action::Renew { .. } => Outcome::Renewed(Trust::default()),
            _ => Outcome::Done,
        };
        let ttl = match request.action {
            Action::Join { .. } => return outcome,
            Action::Acquire { ttl, .. } => {
                outcome = Outcome::Granted(
                    Tokens {
                        first: lease.token,
                        count: 1,
                    },
                    Trust::default(),
                );
                ttl
            }
            Action::Count { count, ttl } => {
                lease.count = count;
                ttl
            }
            Action::Downgrade { count, ttl } => {
                (lease.claim.kind, lease.count) = (Kind::Shared, count);
                ttl
            }
            Action::Renew { ttl, .. } => ttl,
            Action::Release { keep, .. } => {
                (lease.count, lease.ends) = (0, now);
                keep
            }
        };
        lease.ends = lease.ends.max(now + ttl);
        self.remove(name, owner);
        if lease.ends > now {
            self.insert(name, owner, lease);
        }
        outcome
    }

    fn hold_of(&self, name: &Name, owner: OwnerId) -> Option<Lease> {
        let lease = self.locks.get(name)?.holders.get(&owner);
        lease.filter(|lease| lease.count > 0).cloned()
    }

    fn grant(&mut self, now: Timestamp, request: &Request, ttl: Duration, count: u32) -> Outcome {
        let Tokens { first, count } = self.take_tokens(count);
        let lease = Lease {
            claim: request.claim.clone(),
            token: first,
            count: 1,
            since: now,
            ends: now + ttl,
            card: None,
        };
        self.insert(&request.name, request.owner, lease);
        Outcome::Granted(Tokens { first, count }, Trust::default())
    }

    /// By the rule of `scripts/lib/tokens.lua`.
    fn take_tokens(&mut self, wanted: u32) -> Tokens {
        let (first, count) = match self.tokens_follow_the_clock.then(unix_micros) {
            Some(now) if now > self.last_token => (now, wanted),
            // More would outrun the clock, and repeat after a restart.
            Some(_) => (self.last_token + 1, 1),
            None => (self.last_token + 1, wanted),
        };
        self.last_token = first + u64::from(count) - 1;
        Tokens { first, count }
    }

    /// Makes room for whoever resumes it, or gives the refusal.
    fn end_detached(
        &mut self,
        name: &Name,
        client: u64,
        detached: DetachedHold,
    ) -> Option<Outcome> {
        let owner = OwnerId(detached.owner);
        if detached.client != client || self.hold_of(name, owner).is_none() {
            let is_taken = self.locks.contains_key(name) || self.occupied.contains(name);
            return busy(Duration::from_millis(is_taken.into()));
        }
        self.remove(name, owner);
        None
    }

    /// Why `request` cannot enter, if it cannot.
    fn refusal(&self, now: Timestamp, request: &Request) -> Option<Outcome> {
        if self.occupied.contains(&request.name) {
            return busy(Duration::MAX);
        }
        let taken = self.locks.get(&request.name)?;
        match (taken.kind, request.claim.kind) {
            (Kind::Shared, Kind::Shared) => None,
            (Kind::Permits(theirs), Kind::Permits(ours))
                if request.claim.weight <= theirs.min(ours).saturating_sub(taken.weight) =>
            {
                None
            }
            (Kind::Permits(_), Kind::Permits(_)) => busy(taken.ends.first()?.0 - now),
            _ => busy(taken.ends.last()?.0 - now),
        }
    }

    fn insert(&mut self, name: &Name, owner: OwnerId, lease: Lease) {
        let taken = self.locks.entry(name.clone()).or_insert(Taken {
            kind: lease.claim.kind,
            limits: BTreeSet::new(),
            holders: BTreeMap::new(),
            weight: 0,
            ends: BTreeSet::new(),
        });
        taken.weight += lease.claim.weight;
        taken
            .limits
            .extend(lease.claim.kind.limit().map(|limit| (limit, owner)));
        taken.apply_smallest_limit();
        taken.ends.insert((lease.ends, owner));
        self.expiries.insert((lease.ends, owner), name.clone());
        taken.holders.insert(owner, lease);
    }

    fn remove(&mut self, name: &Name, owner: OwnerId) {
        let Some(taken) = self.locks.get_mut(name) else {
            return;
        };
        if let Some(lease) = taken.holders.remove(&owner) {
            taken.weight -= lease.claim.weight;
            if let Some(limit) = lease.claim.kind.limit() {
                taken.limits.remove(&(limit, owner));
                taken.apply_smallest_limit();
            }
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

    /// Also gives the token that its latest holder was granted.
    fn describe(&self, now: Timestamp, name: &Name) -> Option<(LockInfo, u64)> {
        let outsider = LockInfo {
            key: name.to_string(),
            kind: LockKind::Exclusive,
            holders: 1,
            holder: None,
            hold_count: 1,
            token: None,
            time_left: None,
            waiters: 0,
            note: None,
        };
        let Some(taken) = self.locks.get(name) else {
            return self.occupied.contains(name).then_some((outsider, 0));
        };
        let latest = taken.holders.values().max_by_key(|lease| lease.token)?;
        let info = LockInfo {
            kind: taken.kind(),
            holders: taken.weight,
            hold_count: latest.count,
            time_left: taken.ends.last().map(|(end, _)| *end - now),
            ..outsider
        };
        Some((
            info.showing(Some(taken.record(now, latest).info)),
            latest.token,
        ))
    }
}

impl Taken {
    fn apply_smallest_limit(&mut self) {
        self.kind = (self.limits.first()).map_or(self.kind, |(limit, _)| Kind::Permits(*limit));
    }

    fn kind(&self) -> LockKind {
        match self.kind {
            Kind::Exclusive => LockKind::Exclusive,
            Kind::Shared => LockKind::Shared,
            Kind::Permits(limit) => LockKind::Permits(limit),
        }
    }

    fn record(&self, now: Timestamp, lease: &Lease) -> HoldRecord {
        let info = HoldInfo {
            host: host_name(),
            pid: std::process::id(),
            age: now - lease.since,
            time_left: lease.ends - now,
            token: lease.token,
            weight: lease.claim.weight,
            note: lease.claim.note.as_deref().map(str::to_owned),
            status: match lease.count {
                0 => HoldStatus::KeptByMinHold,
                _ => HoldStatus::Held,
            },
            detached: false,
            site: None,
            waits_for: Vec::new(),
        };
        HoldRecord::new(info, self.kind(), lease.card.as_deref().cloned())
    }

    fn records(&self, now: Timestamp) -> Vec<HoldRecord> {
        let mut records = Vec::from_iter(self.holders.values().map(|one| self.record(now, one)));
        records.sort_by_key(|record| record.granted_token);
        records
    }
}

fn unix_micros() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_micros().try_into().unwrap_or(0)
}

fn busy(free_in: Duration) -> Option<Outcome> {
    Some(Outcome::Busy(Busy {
        free_in: Some(free_in),
        partly_granted: false,
    }))
}
