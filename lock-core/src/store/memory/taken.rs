//! One lock of `memory://` that is taken: its holders, whom they admit, and what they show.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Card, Claim, HoldInfo, HoldStatus, Kind, LockInfo, LockKind};
use crate::protocol::{CardUpdate, HoldRecord, OwnerId};
use crate::store::redis::host_name;
use crate::util::Timestamp;

#[derive(Debug)]
pub(super) struct Taken {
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
pub(super) struct Lease {
    pub(super) claim: Claim,
    pub(super) token: u64,
    /// 0 for the placeholder that `min_hold` leaves.
    pub(super) count: u32,
    pub(super) since: Timestamp,
    pub(super) ends: Timestamp,
    pub(super) card: Option<Box<Card>>,
}

impl Taken {
    pub(super) fn new(kind: Kind) -> Self {
        Self {
            kind,
            limits: BTreeSet::new(),
            holders: BTreeMap::new(),
            weight: 0,
            ends: BTreeSet::new(),
        }
    }

    pub(super) fn insert(&mut self, owner: OwnerId, lease: Lease) {
        self.weight += lease.claim.weight;
        (self.limits).extend(lease.claim.kind.limit().map(|limit| (limit, owner)));
        self.apply_smallest_limit();
        self.ends.insert((lease.ends, owner));
        self.holders.insert(owner, lease);
    }

    pub(super) fn remove(&mut self, owner: OwnerId) -> Option<Lease> {
        let lease = self.holders.remove(&owner)?;
        self.weight -= lease.claim.weight;
        if let Some(limit) = lease.claim.kind.limit() {
            self.limits.remove(&(limit, owner));
            self.apply_smallest_limit();
        }
        self.ends.remove(&(lease.ends, owner));
        Some(lease)
    }

    fn apply_smallest_limit(&mut self) {
        self.kind = (self.limits.first()).map_or(self.kind, |(limit, _)| Kind::Permits(*limit));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    pub(super) fn lease_of(&self, owner: OwnerId) -> Option<&Lease> {
        self.holders.get(&owner)
    }

    pub(super) fn ends(&self) -> &BTreeSet<(Timestamp, OwnerId)> {
        &self.ends
    }

    /// When it may be worth asking again, unless `claim` can enter now.
    pub(super) fn in_the_way_until(&self, claim: &Claim) -> Option<Timestamp> {
        match (self.kind, claim.kind) {
            (Kind::Shared, Kind::Shared) => None,
            (Kind::Permits(theirs), Kind::Permits(ours))
                if claim.weight <= theirs.min(ours).saturating_sub(self.weight) =>
            {
                None
            }
            (Kind::Permits(_), Kind::Permits(_)) => Some(self.ends.first()?.0),
            _ => Some(self.ends.last()?.0),
        }
    }

    pub(super) fn write_card(&mut self, update: &CardUpdate) {
        let mut leases = self.holders.values_mut();
        if let Some(lease) = leases.find(|lease| lease.token == update.granted_token) {
            let stored = lease.card.as_ref().map(|card| card.version);
            if (update.card.as_ref()).is_none_or(|card| stored < Some(card.version)) {
                lease.card = update.card.clone().map(Box::new);
            }
        }
    }

    /// Fills in `info`, and also gives the token that its latest holder was granted.
    pub(super) fn describe(&self, now: Timestamp, info: LockInfo) -> Option<(LockInfo, u64)> {
        let latest = self.holders.values().max_by_key(|lease| lease.token)?;
        let info = LockInfo {
            kind: self.kind(),
            holders: self.weight,
            hold_count: latest.count,
            time_left: self.ends.last().map(|(end, _)| *end - now),
            ..info
        };
        let holder = self.record(now, latest).info;
        Some((info.showing(Some(holder)), latest.token))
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

    pub(super) fn records(&self, now: Timestamp) -> Vec<HoldRecord> {
        let mut records = Vec::from_iter(self.holders.values().map(|one| self.record(now, one)));
        records.sort_by_key(|record| record.granted_token);
        records
    }
}
