//! Random histories, and some that once went wrong.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::world::{Step, World};
use crate::model::{Kind, LockOptions};
use crate::protocol::Action;

const KEYS: [&str; 2] = ["x", "y"];

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let millis = |choices: &[u64]| select(choices.to_vec()).prop_map(Duration::from_millis);
    let kinds = prop_oneof![5 => Just(Kind::Exclusive), 2 => Just(Kind::Shared), 1 => Just(Kind::Permits(2))];
    let rarely = || prop::bool::weighted(0.15);
    let options = (kinds, rarely(), rarely(), millis(&[90, 3000, 3000, 3000])).prop_map(
        |(kind, fair, fixed, lease)| LockOptions {
            kind,
            fair,
            renew: !fixed,
            ..LockOptions::new(lease)
        },
    );
    let acquire = (
        0..2usize,
        select(&KEYS[..]),
        options,
        millis(&[0, 20, 500, u64::MAX, u64::MAX]),
    )
        .prop_map(|(client, key, options, wait)| Step::Acquire {
            client,
            key,
            options,
            wait,
        });
    let step = prop_oneof![
        6 => acquire,
        1 => any::<Index>().prop_map(Step::Cancel),
        1 => any::<Index>().prop_map(Step::Reenter),
        1 => any::<Index>().prop_map(Step::Extend),
        1 => (0..2usize).prop_map(Step::Reconnect),
        1 => any::<Index>().prop_map(Step::Refuse),
        5 => any::<Index>().prop_map(Step::Release),
        2 => any::<Index>().prop_map(Step::Run),
        2 => any::<Index>().prop_map(Step::Answer),
        3 => Just(Step::Flow),
        3 => millis(&[1, 1, 4, 30, 100, 1100]).prop_map(Step::Sleep),
    ];
    prop::collection::vec(step, 1..150)
}

proptest! {
    #![proptest_config(crate::util::seeded(800))]

    #[test]
    fn holds_exclude_waiters_are_served_in_order_and_nothing_is_left(steps in steps(), confirm_grants in any::<bool>()) {
        let mut world = World::new(confirm_grants);
        for step in steps {
            world.apply(step);
        }
        world.drain();

        prop_assert!(world.waits.is_empty());
        prop_assert!(world.store.is_empty_at(world.now), "a key stayed in the store");
        for engine in &world.engines {
            prop_assert!(!engine.has_pending_releases(world.now) && !engine.has_holds());
            prop_assert_eq!((engine.requests_in_flight(), engine.next_timer()), (0, None));
        }
    }

    #[test]
    fn the_same_seed_and_events_give_the_same_requests(steps in steps()) {
        let requests = || {
            let mut world = World::new(false);
            steps.iter().for_each(|step| world.apply(step.clone()));
            world.sent
        };
        prop_assert_eq!(requests(), requests());
    }
}

#[test]
fn a_grant_serves_a_limited_number_of_local_waiters_and_only_within_its_window() {
    let holds_without_the_store = |waiters: usize, pause: Duration| {
        let mut world = World::new(false);
        let options = LockOptions::new(Duration::from_secs(30));
        let acquire = Step::Acquire {
            client: 0,
            key: "x",
            options,
            wait: Duration::MAX,
        };
        (0..waiters).for_each(|_| world.apply(acquire.clone()));
        // The first waiter asked alone, so its grant has one token. The second has a block.
        world.apply(Step::Flow);
        world.release(0);
        world.apply(Step::Flow);
        while !world.guards.is_empty() {
            world.sleep(pause);
            world.release(0);
            world.collect();
        }
        world.history.len() - 1
    };
    assert_eq!(holds_without_the_store(2100, Duration::ZERO), 2048);
    // Windows of 5, 10 and 20 ms.
    let pause = Duration::from_micros(2100);
    assert_eq!(holds_without_the_store(10, pause), 3);
    assert_eq!(holds_without_the_store(102, pause), 5);
    assert_eq!(holds_without_the_store(600, pause), 10);
}

#[test]
fn tasks_that_come_back_for_more_get_larger_grants() {
    let mut world = World::new(false);
    let acquire = Step::Acquire {
        client: 0,
        key: "x",
        options: LockOptions::new(Duration::from_secs(30)),
        wait: Duration::MAX,
    };
    (0..3).for_each(|_| world.apply(acquire.clone()));
    let holds_of_next_grant = |_| {
        let before = world.history.len();
        world.apply(Step::Flow);
        while !world.guards.is_empty() {
            world.release(0);
            world.apply(acquire.clone());
            world.collect();
        }
        world.history.len() - before
    };
    let served = Vec::from_iter((0..5).map(holds_of_next_grant));
    assert_eq!(served, [1, 3, 6, 12, 24]);
}

#[test]
fn a_waiter_behind_a_reader_can_inherit_a_grant_that_awaits_confirmation() {
    let mut world = World::new(true);
    let acquire = |world: &mut World, kind| {
        let options = LockOptions {
            kind,
            ..LockOptions::new(Duration::from_secs(30))
        };
        world.apply(Step::Acquire {
            client: 0,
            key: "x",
            options,
            wait: Duration::MAX,
        });
    };
    let serve = |world: &mut World, flight| {
        world.run(flight);
        world.answer(flight);
        world.pump();
    };
    acquire(&mut world, Kind::Exclusive);
    // From here on, flight 0 is the confirmation.
    serve(&mut world, 0);
    acquire(&mut world, Kind::Shared);
    acquire(&mut world, Kind::Exclusive);
    for leaver in [1, 0] {
        let wait = world.waits.remove(leaver);
        world.engines[0].cancel(&wait.name, wait.id);
    }
    while world.flights.len() > 1 {
        serve(&mut world, 1);
    }
    serve(&mut world, 0);
    world.collect();
    assert_eq!(world.guards.len(), 1);
}

#[test]
fn fair_waiters_take_their_entries_again_after_a_silence() {
    let mut world = World::new(false);
    let options = LockOptions {
        fair: true,
        ..LockOptions::new(Duration::from_secs(30))
    };
    for client in [0, 1, 1, 1] {
        world.apply(Step::Acquire {
            client,
            key: "x",
            options,
            wait: Duration::MAX,
        });
        world.apply(Step::Flow);
    }
    let mut joins_after = |silence| {
        world.sleep(silence);
        while world.flights.is_empty() {
            world.sleep(Duration::from_millis(1));
        }
        world.run(0);
        world.answer(0);
        world.pump();
        let requests = world
            .flights
            .iter()
            .flat_map(|flight| &flight.batch.requests);
        requests
            .filter(|request| matches!(request.action, Action::Join { .. }))
            .count()
    };
    assert_eq!(joins_after(Duration::ZERO), 0);
    assert_eq!(joins_after(Duration::from_secs(3)), 2);
}
