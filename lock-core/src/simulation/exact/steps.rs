//! What the tests of the key `x` do again and again.

use std::time::Duration;

use super::world::{Step, World};
use crate::model::LockOptions;
use crate::protocol::StoreError;
use crate::simulation::host::millis;
use crate::util::Timestamp;

pub(super) const LEASE: Duration = millis(3072);

pub(super) fn ask(world: &mut World, client: usize, options: LockOptions, wait: Duration) {
    world.apply(Step::Acquire {
        client,
        key: "x",
        options,
        wait,
    });
}

pub(super) fn holding(options: LockOptions) -> World {
    let mut world = World::new(false);
    ask(&mut world, 0, options, Duration::MAX);
    world.apply(Step::Flow);
    world
}

/// Lets time pass while the store answers at once.
pub(super) fn serve(world: &mut World, time: Duration) {
    for _ in 0..time.as_millis() {
        world.apply(Step::Flow);
        world.sleep(millis(1));
    }
    world.apply(Step::Flow);
}

/// When requests with this word were sent, in ms.
pub(super) fn times_of(world: &World, word: &str) -> Vec<u128> {
    let sent = world.sent.iter().filter(|(_, text)| text.contains(word));
    sent.map(|(at, _)| (*at - Timestamp::START).as_micros().div_ceil(1000))
        .collect()
}

/// Lets time pass while the store refuses every request at once.
pub(super) fn fail(world: &mut World, time: Duration) {
    for _ in 0..time.as_millis() {
        while !world.flights.is_empty() {
            world.refuse(0, StoreError::transient("connection refused"));
            world.pump();
        }
        world.sleep(millis(1));
    }
}
