//! What all keys share: the clock, the timers, the random generator and the ways out.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use super::backlog::Backlog;
use super::eras::Eras;
use super::interface::{Caller, Config, Confirmation, Effect, Follower, LockEvent};
use super::release_target::ReleaseTarget;
use super::timers::{Alarm, Timer, Timers};
use super::unsettled::Unsettled;
use crate::model::{Label, LockOptions, Name, lease};
use crate::protocol::{OwnerId, Request, Secret, WaiterId};
use crate::util::{Timestamp, earliest};

/// Which holds the store may have dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recheck {
    All,
    EndedEras,
}

#[derive(Debug)]
pub(super) struct Common {
    pub(super) config: Config,
    /// As the owner last set it. It never goes back.
    pub(super) now: Timestamp,
    /// Seeded, so that a simulation can be repeated.
    pub(super) random: fastrand::Rng,
    /// For the rounds that are being taken. They share it, so that a batch carries it only once.
    pub(super) secret: Secret,
    pub(super) backlog: Backlog,
    pub(super) eras: Eras,
    /// They go with the next poll, outside the rounds and their limits.
    pub(super) renewals: Vec<Request>,
    pub(super) effects: Vec<Effect>,
    /// What the key at hand must release. It takes these as it settles.
    pub(super) to_release: Vec<ReleaseTarget>,
    /// The same, for holds whose key the store has dropped, with the number of guards that each still has.
    pub(super) to_release_later: Vec<(ReleaseTarget, u32)>,
    /// For each such hold, the owner whose release is delayed, and the guards that it still waits for.
    pub(super) delayed_releases: BTreeMap<WaiterId, (OwnerId, u32)>,
    /// Holds to end, because another key of their `lock_all` was lost.
    pub(super) to_lose: Vec<Follower>,
    pub(super) unsettled: Unsettled,
    /// Of all keys, so that a closing client need not search them.
    pub(super) holds: usize,
    /// The same for releases that the store has not answered yet.
    pub(super) pending_releases: usize,
    pub(super) timers: Timers,
    /// Those of the latest hold.
    last_options: Option<Arc<LockOptions>>,
    /// Waiters, owners and queue entries all draw from it, so no id is used twice.
    last_id: u64,
}

impl Common {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            now: Timestamp::START,
            random: fastrand::Rng::with_seed(config.seed),
            secret: Secret::new(0),
            backlog: Backlog::new(config.confirm_grants),
            eras: Eras::new(config.grace),
            renewals: Vec::new(),
            effects: Vec::new(),
            to_release: Vec::new(),
            to_release_later: Vec::new(),
            delayed_releases: BTreeMap::new(),
            to_lose: Vec::new(),
            unsettled: Unsettled::default(),
            holds: 0,
            pending_releases: 0,
            timers: Timers::default(),
            last_options: None,
            last_id: 0,
        }
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// For a new hold. Most have the same options as the one before, and sharing saves 7% of their memory.
    pub(super) fn share_options(&mut self, options: &LockOptions) -> Arc<LockOptions> {
        self.last_options.take_if(|last| **last != *options);
        let new = || Arc::new(options.clone());
        self.last_options.get_or_insert_with(new).clone()
    }

    pub(super) fn draw_secret(&mut self) {
        self.secret = Secret::new(self.random.u64(..));
    }

    pub(super) fn next_timer(&self) -> Option<Timestamp> {
        let of_eras = self.eras.next_timer().filter(|_| self.holds > 0);
        earliest([self.timers.next(), of_eras])
    }

    pub(super) fn backoff(&mut self, failures: u32) -> Duration {
        lease::backoff(failures, self.random.f32())
    }

    pub(super) fn confirm(&mut self, caller: Caller, confirmation: Confirmation) {
        self.effects.push(Effect::Confirmed(caller, confirmation));
    }
}

/// [`Common`], as the parts of one key see it.
pub(super) struct Context<'a> {
    pub(super) name: &'a Name,
    common: &'a mut Common,
}

impl<'a> Context<'a> {
    pub(super) fn new(name: &'a Name, common: &'a mut Common) -> Self {
        Self { name, common }
    }

    pub(super) fn set_timer(&mut self, timer: Timer, alarm: &mut Alarm, at: Option<Timestamp>) {
        if alarm.at() != at {
            self.common.timers.set(self.name, timer, alarm, at);
        }
    }

    pub(super) fn report(&mut self, label: Label, event: LockEvent) {
        let report = Effect::Report(self.name.clone(), label, event);
        self.effects.push(report);
    }

    pub(super) fn watch(&mut self, watched: bool) {
        let watch = Effect::Watch(self.name.clone(), watched);
        self.effects.push(watch);
    }
}

impl Deref for Context<'_> {
    type Target = Common;

    fn deref(&self) -> &Common {
        self.common
    }
}

impl DerefMut for Context<'_> {
    fn deref_mut(&mut self) -> &mut Common {
        self.common
    }
}

/// What the keys say that they have, for checking the invariants.
#[cfg(test)]
#[derive(Default)]
pub(super) struct Census {
    pub(super) holds: usize,
    pub(super) pending_releases: usize,
    pub(super) callers: Vec<Caller>,
    owners: std::collections::BTreeSet<OwnerId>,
    timers: std::collections::BTreeSet<(Timestamp, Timer)>,
}

#[cfg(test)]
impl Census {
    pub(super) fn add_owner(&mut self, owner: OwnerId) {
        assert!(self.owners.insert(owner), "{owner:?} is used twice");
    }

    /// Also checks that the timer is set for `latest` or sooner.
    pub(super) fn add_timer(&mut self, timer: Timer, alarm: &Alarm, latest: Option<Timestamp>) {
        let in_time = latest.is_none_or(|latest| alarm.at().is_some_and(|at| at <= latest));
        assert!(in_time, "{timer:?} is set for {alarm:?}, after {latest:?}");
        self.timers.extend(alarm.at().map(|at| (at, timer)));
    }
}

#[cfg(test)]
impl Common {
    pub(super) fn check_invariants(&self, census: Census) -> Vec<Caller> {
        assert_eq!(self.timers.all(), Vec::from_iter(census.timers));
        assert_eq!(self.holds, census.holds);
        assert_eq!(self.pending_releases, census.pending_releases);
        assert!(self.to_lose.is_empty() && self.to_release.is_empty());
        census.callers
    }
}
