//! The store behind `memory://`. Its one client's local queues keep the order, so it has none.

pub(super) mod glob;
mod latches;
mod locks;
mod taken;
#[cfg(test)]
mod tests;

use std::sync::Mutex;
use std::time::Duration;

use self::latches::Latches;
use self::locks::Locks;
use crate::model::{LatchInfo, Name, Ticket};
use crate::protocol::{
    CardUpdate, CountDown, Displaced, HoldRecord, LatchState, Outcome, OwnerId, Request,
    StoreError, TakenLock, all_failed,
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
    locks: Locks,
    latches: Latches,
    /// A test has made every call fail.
    unavailable: bool,
}

impl Memory {
    /// One whose tokens go on growing when the program starts again, as Redis's do.
    pub(crate) fn with_clock_tokens() -> Self {
        let memory = Self::default();
        locked(&memory.world).locks.tokens_follow_the_clock = true;
        memory
    }

    pub(crate) fn execute_at(&self, now: Timestamp, requests: &[Request]) -> Vec<Outcome> {
        let outcomes = self.visit(now, |world| {
            let run = |request| world.locks.run(now, self.client, request);
            requests.iter().map(run).collect()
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
        self.visit(now, |world| {
            Vec::from_iter(names.iter().map(|name| world.locks.inspect(now, name)))
        })
    }

    pub(crate) fn holders(
        &self,
        now: Timestamp,
        names: &[Name],
    ) -> Result<Vec<Vec<HoldRecord>>, StoreError> {
        self.visit(now, |world| {
            Vec::from_iter(names.iter().map(|name| world.locks.holders(now, name)))
        })
    }

    pub(crate) fn write_cards(&self, updates: &[CardUpdate]) {
        let locks = &mut locked(&self.world).locks;
        updates.iter().for_each(|update| locks.write_card(update));
    }

    pub(crate) fn names(&self, now: Timestamp, pattern: &str) -> Result<Vec<Name>, StoreError> {
        let matches = |name: &&Name| glob::matches(pattern.as_bytes(), name.as_bytes());
        self.visit(now, |world| {
            world.locks.names().filter(matches).cloned().collect()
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
        self.visit(now, |world| world.locks.shorten(name, owner, now + ttl))
    }

    pub(crate) fn force_release(
        &self,
        now: Timestamp,
        name: &Name,
    ) -> Result<Displaced, StoreError> {
        self.visit(now, |World { locks, .. }| {
            locks
                .evict(name)
                .or(locks.occupied.remove(name).then_some(0))
        })
    }

    /// Drops a key's holders, even while the store plays unavailable.
    pub(crate) fn evict(&self, name: &Name) -> Displaced {
        locked(&self.world).locks.evict(name)
    }

    pub(crate) fn set_occupied(&self, name: Name, occupied: bool) {
        let locks = &mut locked(&self.world).locks;
        if occupied {
            locks.occupied.insert(name);
        } else {
            locks.occupied.remove(&name);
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
        world.locks.expire(now);
        world.latches.expire(now);
        Ok(visit(&mut world))
    }
}
