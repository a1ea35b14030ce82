//! The locks of `memory://`, and what each request does to them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, SystemTime};

use super::taken::{Lease, Taken};
use crate::model::{DetachedHold, Kind, LockInfo, LockKind, Name, Trust};
use crate::protocol::{
    Action, Busy, CardUpdate, Displaced, HoldRecord, Outcome, OwnerId, Queueing, Request,
    TakenLock, Tokens,
};
use crate::util::Timestamp;

#[derive(Debug, Default)]
pub(super) struct Locks {
    by_name: HashMap<Name, Taken>,
    /// When each holder's lease ends, earliest first.
    expiries: BTreeMap<(Timestamp, OwnerId), Name>,
    last_token: u64,
    /// Otherwise tokens count from 1, so that a test on a made-up clock comes out the same each time.
    pub(super) tokens_follow_the_clock: bool,
    /// Keys that a test has made busy.
    pub(super) occupied: HashSet<Name>,
}

impl Locks {
    pub(super) fn expire(&mut self, now: Timestamp) {
        while let Some(due) = (self.expiries.first_entry()).filter(|entry| entry.key().0 <= now) {
            let ((_, owner), name) = due.remove_entry();
            self.remove(&name, owner);
        }
    }

    pub(super) fn run(&mut self, now: Timestamp, client: u64, request: &Request) -> Outcome {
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
                let (first, count) = (lease.token, 1);
                outcome = Outcome::Granted(Tokens { first, count }, Trust::default());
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
        let lease = self.by_name.get(name)?.lease_of(owner);
        lease.filter(|lease| lease.count > 0).cloned()
    }

    fn grant(&mut self, now: Timestamp, request: &Request, ttl: Duration, count: u32) -> Outcome {
        let tokens = self.take_tokens(count);
        let lease = Lease {
            claim: request.claim.clone(),
            token: tokens.first,
            count: 1,
            since: now,
            ends: now + ttl,
            card: None,
        };
        self.insert(&request.name, request.owner, lease);
        Outcome::Granted(tokens, Trust::default())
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
            let is_taken = self.by_name.contains_key(name) || self.occupied.contains(name);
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
        let taken = self.by_name.get(&request.name)?;
        busy(taken.in_the_way_until(&request.claim)? - now)
    }

    fn insert(&mut self, name: &Name, owner: OwnerId, lease: Lease) {
        self.expiries.insert((lease.ends, owner), name.clone());
        let entry = self.by_name.entry(name.clone());
        (entry.or_insert(Taken::new(lease.claim.kind))).insert(owner, lease);
    }

    fn remove(&mut self, name: &Name, owner: OwnerId) {
        let Some(taken) = self.by_name.get_mut(name) else {
            return;
        };
        if let Some(lease) = taken.remove(owner) {
            self.expiries.remove(&(lease.ends, owner));
        }
        if taken.is_empty() {
            self.by_name.remove(name);
        }
    }
}

/// What needs no engine.
impl Locks {
    /// Has the hold of `owner` end by `latest`.
    pub(super) fn shorten(&mut self, name: &Name, owner: OwnerId, latest: Timestamp) {
        if let Some(lease) = self.hold_of(name, owner) {
            let ends = lease.ends.min(latest);
            self.remove(name, owner);
            self.insert(name, owner, Lease { ends, ..lease });
        }
    }

    pub(super) fn evict(&mut self, name: &Name) -> Displaced {
        for end in self.by_name.remove(name)?.ends() {
            self.expiries.remove(end);
        }
        Some(self.last_token)
    }

    pub(super) fn write_card(&mut self, update: &CardUpdate) {
        if let Some(taken) = self.by_name.get_mut(&update.name) {
            taken.write_card(update);
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.by_name.keys().chain(&self.occupied)
    }

    pub(super) fn holders(&self, now: Timestamp, name: &Name) -> Vec<HoldRecord> {
        (self.by_name.get(name)).map_or_else(Vec::new, |taken| taken.records(now))
    }

    pub(super) fn inspect(&self, now: Timestamp, name: &Name) -> Option<TakenLock> {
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
        let (info, granted_token) = match self.by_name.get(name) {
            Some(taken) => taken.describe(now, outsider)?,
            None => self.occupied.contains(name).then_some((outsider, 0))?,
        };
        let holder = granted_token.to_be_bytes().into();
        Some(TakenLock { info, holder })
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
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
