//! Who really waits for whom: a cycle is broken in time, by one of its waits, and no other wait is
//! ended as a deadlock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::simulation::job::KeyId;

const LONGEST_CYCLE: Duration = Duration::from_secs(4);

/// A caller's wait for a key, or its hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Use {
    /// No other use has it.
    pub(crate) number: u64,
    pub(crate) caller: usize,
    pub(crate) key: KeyId,
    pub(crate) mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Write,
    /// A writer with a `max_hold`.
    Timed,
    Read,
    Permit,
}

impl Use {
    /// Whether this wait lasts for as long as the caller of `hold` waits itself.
    fn depends_on(self, hold: Self) -> bool {
        use Mode::{Read, Timed, Write};
        self.key == hold.key
            && matches!(
                (self.mode, hold.mode),
                (Write | Timed, Write | Read) | (Read, Write)
            )
    }
}

/// Its waits.
type Cycle = BTreeSet<Use>;

#[derive(Default)]
pub(crate) struct Cycles {
    holds: Vec<Use>,
    waits: Vec<Use>,
    /// With the time when each formed.
    present: BTreeMap<Cycle, Duration>,
    /// Present or past. News of a cycle may come late, so each can end one wait even after it is over.
    unreported: BTreeSet<Cycle>,
}

impl Cycles {
    pub(crate) fn begin_wait(&mut self, of: Use) {
        self.waits.push(of);
    }

    pub(crate) fn begin_hold(&mut self, of: Use) {
        self.end(of);
        self.holds.push(of);
    }

    pub(crate) fn end(&mut self, of: Use) {
        self.waits.retain(|wait| *wait != of);
        self.holds.retain(|hold| *hold != of);
    }

    /// Whether a cycle explains why `wait` is told of a deadlock.
    pub(crate) fn explain(&mut self, wait: Use) -> bool {
        let cycles = self.unreported.iter().filter(|cycle| cycle.contains(&wait));
        let cycles = Vec::from_iter(cycles.cloned());
        if let [only] = &cycles[..] {
            self.unreported.remove(only);
        }
        !cycles.is_empty()
    }

    /// Call it before and after each change.
    pub(crate) fn check(&mut self, now: Duration, calm_from: Duration) {
        let (before, mut found) = (std::mem::take(&mut self.present), BTreeSet::new());
        for &wait in &self.waits {
            self.find(&[wait], &mut found);
        }
        for cycle in found {
            let since = before.get(&cycle).copied().unwrap_or_else(|| {
                self.unreported.insert(cycle.clone());
                now
            });
            if now > since.max(calm_from) + LONGEST_CYCLE {
                // The callers that are dropped next must not report it again.
                self.waits.clear();
                panic!("deadlock: the cycle {cycle:?} is not broken since {since:?}");
            }
            self.present.insert(cycle, since);
        }
    }

    /// Adds the cycles that begin with `path`.
    fn find(&self, path: &[Use], found: &mut BTreeSet<Cycle>) {
        let last = path[path.len() - 1];
        for hold in self.holds.iter().filter(|hold| last.depends_on(**hold)) {
            match self.waits.iter().find(|wait| wait.caller == hold.caller) {
                Some(next) if *next == path[0] => _ = found.insert(path.iter().copied().collect()),
                Some(next) if !path.contains(next) => self.find(&[path, &[*next]].concat(), found),
                _ => {}
            }
        }
    }
}
