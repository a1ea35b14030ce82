//! The timers of all keys.
//!
//! Most are cancelled within milliseconds, long before they are due. So new ones are only collected,
//! and those that are left are sorted once the first might be due. That saves a client about 6% of its
//! instructions for an acquire and a release.

use std::collections::BTreeMap;

use slab::Slab;

use crate::model::Name;
use crate::protocol::{OwnerId, WaiterId};
use crate::util::{Timestamp, earliest};

/// Few enough that sorting them keeps no caller waiting, and that a slot fits an [`Alarm`].
const MAX_UNSORTED: usize = 1024;

/// Whose timer it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A local queue goes by the waiter that started it.
    Queue(WaiterId),
    Waiter(WaiterId),
    /// A hold that was granted exclusively. It keeps its timer through hand-overs, which change its id.
    Writer(OwnerId),
    Hold(WaiterId),
    Release(OwnerId),
}

/// What the owner of a timer keeps, to find it again. Only [`Timers::set`] changes it.
///
/// Padding would take a waiter over 120 bytes, beyond which glibc needs its own mutex to free one.
#[derive(Debug, Default)]
#[repr(Rust, packed(2))]
pub(super) struct Alarm {
    at: Option<Timestamp>,
    /// Where it was put among the unsorted ones. Another may be there by now.
    slot: u16,
}

impl Alarm {
    pub(super) fn at(&self) -> Option<Timestamp> {
        self.at
    }
}

#[derive(Debug, Default)]
pub(super) struct Timers {
    unsorted: Slab<((Timestamp, Timer), Name)>,
    /// None of those is due before this time. The one that was due then may have been cancelled.
    sort_at: Option<Timestamp>,
    sorted: BTreeMap<(Timestamp, Timer), Name>,
}

impl Timers {
    pub(super) fn set(
        &mut self,
        name: &Name,
        timer: Timer,
        alarm: &mut Alarm,
        at: Option<Timestamp>,
    ) {
        if let Some(old) = alarm.at {
            self.cancel((old, timer), alarm.slot.into());
        }
        alarm.at = at;
        if let Some(at) = at {
            if self.unsorted.len() == MAX_UNSORTED {
                self.sort();
            }
            alarm.slot = self.unsorted.insert(((at, timer), name.clone())) as u16;
            self.sort_at = earliest([self.sort_at, Some(at)]);
        }
    }

    fn cancel(&mut self, timer: (Timestamp, Timer), slot: usize) {
        if (self.unsorted.get(slot)).is_some_and(|(other, _)| *other == timer) {
            self.unsorted.remove(slot);
            self.sort_at.take_if(|_| self.unsorted.is_empty());
        } else {
            self.sorted.remove(&timer);
        }
    }

    fn sort(&mut self) {
        self.sorted.extend(self.unsorted.drain());
        self.sort_at = None;
    }

    /// No timer is due before this time.
    pub(super) fn next(&self) -> Option<Timestamp> {
        let first = self.sorted.first_key_value().map(|((at, _), _)| *at);
        earliest([first, self.sort_at])
    }

    /// The earliest, if it is due.
    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<(Name, Timer)> {
        if self.sort_at.is_some_and(|at| at <= now) {
            self.sort();
        }
        let due = (self.sorted.first_entry()).filter(|first| first.key().0 <= now);
        let ((_, timer), name) = due?.remove_entry();
        Some((name, timer))
    }

    /// Earliest first.
    #[cfg(test)]
    pub(super) fn all(&self) -> Vec<(Timestamp, Timer)> {
        let unsorted = self.unsorted.iter().map(|(_, (timer, _))| timer);
        let mut all = Vec::from_iter(unsorted.chain(self.sorted.keys()).copied());
        all.sort_unstable();
        all
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use super::*;

    #[test]
    fn timers_fire_as_if_they_had_always_been_sorted() {
        let (mut random, name) = (fastrand::Rng::with_seed(1), Name::from("a"));
        let (mut timers, mut expected) = (Timers::default(), BTreeSet::new());
        let mut alarms = Vec::from_iter((0..3 * MAX_UNSORTED).map(|_| Alarm::default()));
        let (mut now, mut fired) = (Timestamp::START, 0);
        // From a few changes between two looks at the clock, to more than may stay unsorted.
        for changes in [1, 3, 50, 4 * MAX_UNSORTED].repeat(5) {
            for _ in 0..changes {
                let owner = random.usize(..alarms.len().min(changes));
                let timer = Timer::Waiter(WaiterId(owner as u64));
                let at = (random.u8(..4) > 0).then(|| now + Duration::from_secs(random.u64(..9)));
                alarms[owner].at().map(|old| expected.remove(&(old, timer)));
                expected.extend(at.map(|at| (at, timer)));
                timers.set(&name, timer, &mut alarms[owner], at);
                assert!(timers.unsorted.len() <= MAX_UNSORTED);
                let first = expected.first().map(|(at, _)| *at);
                assert!(timers.next() <= first && timers.next().is_some() == first.is_some());
            }
            now = now + Duration::from_secs(2);
            while let Some((_, timer)) = timers.pop_due(now) {
                let first = expected.pop_first();
                assert!(first.is_some_and(|first| first.0 <= now && first.1 == timer));
                fired += 1;
            }
            assert!(timers.next().is_none_or(|next| next > now));
            assert!(timers.all().iter().eq(&expected));
        }
        assert!(fired > MAX_UNSORTED);
    }
}
