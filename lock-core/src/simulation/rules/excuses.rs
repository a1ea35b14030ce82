//! What the faults so far can explain. Any fault may slow callers down or end their holds, but only the
//! cases that `docs/guarantees.md` leaves to the token check excuse an overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::visit::Visit;
use crate::simulation::stored::Owner;

#[derive(Default)]
pub(crate) struct Excuses {
    /// A clock's jump has cut their leases short, or a stranger has hidden their flush.
    betrayed: BTreeSet<Owner>,
    /// For each server, those whose leases it has lost in a way that only the marker's loss shows.
    flushed: BTreeMap<usize, Vec<Owner>>,
    /// Their leases had a second copy, and that was destroyed or forced out.
    uncopied: BTreeSet<Owner>,
    /// Until when a process may have been unable to reach a server. `None` stands for all.
    cut_off_until: BTreeMap<Option<usize>, Duration>,
    /// When a plain address may have had a process trust an old primary.
    misled: BTreeMap<usize, Range<Duration>>,
    /// When a server last forgot locks, or was replaced.
    forgot_at: Option<Duration>,
    /// The same, also counting the writes to an old primary.
    lost_writes_at: Option<Duration>,

    /// When the last fault of the servers or the network stops having effects.
    calm_from: Duration,
    /// The same, also counting the faults of each process.
    all_calm_from: Duration,
    /// The same as `calm_from`, leaving out the silences.
    steady_from: Duration,
    /// How often anybody has been disturbed.
    pub(crate) disturbances: u64,
    /// When each short silence of a plain server began.
    silences: Vec<Duration>,
    /// Until then a request may have waited for a beat or a counter.
    overtaking_until: Duration,
    /// A fault has occurred that can keep a release from its server for good.
    pub(crate) may_strand_keys: bool,
    /// No release is due for these.
    pub(crate) left_to_expire: BTreeSet<Owner>,
}

/// What faults report.
impl Excuses {
    pub(crate) fn disturb_all(&mut self, until: Duration) {
        self.steady_from = self.steady_from.max(until);
        self.calm_from = self.calm_from.max(until);
        self.disturb_some(until);
    }

    pub(crate) fn disturb_some(&mut self, until: Duration) {
        self.disturbances += 1;
        self.all_calm_from = self.all_calm_from.max(until);
    }

    /// A disturbance that a hold with the default lease must ride out.
    pub(crate) fn silence(&mut self, during: Range<Duration>) {
        self.silences.push(during.start);
        self.calm_from = self.calm_from.max(during.end);
        self.disturb_some(during.end);
    }

    pub(crate) fn allow_overtaking(&mut self, until: Duration) {
        self.overtaking_until = self.overtaking_until.max(until);
    }

    pub(crate) fn forget(&mut self, now: Duration) {
        self.forgot_at = Some(now);
        self.lose_writes(now);
    }

    pub(crate) fn lose_writes(&mut self, now: Duration) {
        self.lost_writes_at = Some(now);
    }

    pub(crate) fn betray(&mut self, owners: Vec<Owner>) {
        self.betrayed.extend(owners);
    }

    pub(crate) fn flush(&mut self, server: usize, owners: Vec<Owner>) {
        self.flushed.entry(server).or_default().extend(owners);
    }

    /// A client that never knew the marker of `server` makes a new one. Returns whether that may hide
    /// a flush.
    pub(crate) fn meet_stranger(&mut self, server: usize) -> bool {
        let flushed = self.flushed.remove(&server);
        flushed.map(|owners| self.betray(owners)).is_some()
    }

    pub(crate) fn destroy_copies(&mut self, owners: impl IntoIterator<Item = Owner>) {
        self.uncopied.extend(owners);
    }

    pub(crate) fn cut_off(&mut self, process: Option<usize>, until: Duration) {
        let known = self.cut_off_until.entry(process).or_default();
        *known = until.max(*known);
    }

    pub(crate) fn mislead(&mut self, process: usize, during: Range<Duration>) {
        let known = self.misled.entry(process).or_insert(during.clone());
        known.end = during.end;
    }
}

/// What rules ask.
impl Excuses {
    /// Whether `owner` may hold beside another.
    pub(super) fn cover_hold(&self, now: Duration, owner: Owner) -> bool {
        let is_cut_off = self.was_cut_off(owner.0, now);
        (self.uncopied.contains(&owner) && is_cut_off) || self.cover_any_hold(now, owner)
    }

    /// Whether `owner` may count on more than its servers back. It learns better if it can reach them.
    pub(super) fn cover_deadline(&self, now: Duration, owner: Owner) -> bool {
        self.uncopied.contains(&owner) || self.cover_any_hold(now, owner)
    }

    /// A misled client still finds the promoted replica, if it can reach that.
    fn cover_any_hold(&self, now: Duration, owner: Owner) -> bool {
        let is_misled = |during: &Range<Duration>| {
            during.contains(&now) && self.was_cut_off(owner.0, during.start)
        };
        self.betrayed.contains(&owner) || self.misled.get(&owner.0).is_some_and(is_misled)
    }

    fn was_cut_off(&self, process: usize, since: Duration) -> bool {
        let until = |process| self.cut_off_until.get(&process).copied();
        until(None).max(until(Some(process))) >= Some(since)
    }

    pub(crate) fn forgot_at(&self) -> Option<Duration> {
        self.forgot_at
    }

    /// If so, what no process holds may be forgotten: a `min_hold`, a ticket's use, a latch's member.
    pub(crate) fn has_lost_writes_since(&self, time: Duration) -> bool {
        self.lost_writes_at >= Some(time)
    }

    /// Whether no fault has touched `visit`. Those of other processes must not.
    pub(crate) fn is_calm_for(&self, visit: &Visit) -> bool {
        visit.asked >= self.calm_from.max(visit.host.calm_from.get())
    }

    pub(super) fn keeps_order_for(&self, visit: &Visit) -> bool {
        self.is_calm_for(visit) && visit.asked >= self.overtaking_until
    }

    /// The same as calm, but a blocked runtime doesn't count: the client's own thread renews.
    pub(super) fn can_renew_for(&self, visit: &Visit) -> bool {
        visit.asked >= self.calm_from.max(visit.host.renews_from.get())
    }

    /// The same again, but for the silences that begin once it has its full lease.
    pub(super) fn can_ride_out(&self, visit: &Visit, full_lease_from: Duration) -> bool {
        let is_too_early = |start: &Duration| (visit.asked..full_lease_from).contains(start);
        visit.asked >= self.steady_from.max(visit.host.renews_from.get())
            && !self.silences.iter().any(is_too_early)
    }

    pub(crate) fn all_calm_from(&self) -> Duration {
        self.all_calm_from
    }
}
