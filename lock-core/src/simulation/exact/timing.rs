//! When exactly things happen. Tests against real servers can only say "not much later".

use std::time::Duration;

use super::steps::{LEASE, ask, fail, holding, serve, times_of};
use super::world::{Step, TIMEOUT, World};
use crate::engine::MAX_ASKS;
use crate::model::{EndReason, Error, Interest, LockOptions};
use crate::protocol::{Severity, StoreError};
use crate::simulation::host::millis;
use crate::util::Timestamp;

#[test]
fn a_wait_ends_at_its_deadline_and_says_busy() {
    let mut world = holding(LockOptions::new(LEASE));
    ask(&mut world, 1, LockOptions::new(LEASE), millis(210));
    serve(&mut world, millis(300));
    assert!(
        matches!(world.refusals[..], [(at, Error::Busy { .. })] if at == Timestamp::START + millis(210))
    );
}

#[test]
fn a_short_wait_on_a_silent_store_lasts_one_timeout_and_says_unavailable() {
    for wait in [Duration::ZERO, millis(20)] {
        let mut world = World::new(false);
        ask(&mut world, 0, LockOptions::new(LEASE), wait);
        world.sleep(2 * TIMEOUT);
        assert!(
            matches!(world.refusals[..], [(at, Error::Unavailable { .. })] if at == Timestamp::START + TIMEOUT)
        );
    }
}

#[test]
fn a_short_wait_ends_on_time_behind_a_full_backlog_that_gets_no_answer() {
    let mut world = World::new(false);
    let options = LockOptions::new(LEASE);
    for key in (0..MAX_ASKS).map(|number| &*number.to_string().leak()) {
        world.apply(Step::Acquire {
            client: 0,
            key,
            options: options.clone(),
            wait: Duration::MAX,
        });
    }
    ask(&mut world, 0, options, TIMEOUT / 4);
    world.sleep(TIMEOUT / 2);
    assert!(
        matches!(world.refusals[..], [(at, Error::Unavailable { .. })] if at == Timestamp::START + TIMEOUT / 4)
    );
}

#[test]
fn a_waiter_without_notices_asks_once_a_second() {
    let mut world = holding(LockOptions::new(10 * LEASE));
    ask(&mut world, 1, LockOptions::new(LEASE), Duration::MAX);
    serve(&mut world, millis(3500));
    assert_eq!(times_of(&world, "Acquire"), [0, 0, 1000, 2000, 3000]);
}

#[test]
fn a_lease_is_renewed_every_third_of_it() {
    let mut world = holding(LockOptions::new(LEASE));
    serve(&mut world, LEASE);
    // They are rounded down to a 256th of the lease.
    assert_eq!(times_of(&world, "Renew"), [1020, 2040, 3060]);
}

#[test]
fn a_hold_without_renewals_ends_one_percent_and_two_ms_early() {
    let fixed = LockOptions {
        renew: false,
        ..LockOptions::new(millis(1000))
    };
    let mut world = holding(fixed);
    let state = world.guards[0].state.clone();
    serve(&mut world, millis(987));
    assert_eq!(state.end(world.now), None);
    serve(&mut world, millis(1));
    assert_eq!(state.end(world.now), Some(EndReason::LeaseEnded));
    assert_eq!(times_of(&world, "Release"), [988]);
}

#[test]
fn a_grant_that_nobody_wants_is_not_renewed_and_goes_after_two_thirds_of_its_lease() {
    let mut world = holding(LockOptions::new(LEASE));
    world.guards[0]
        .state
        .collect(world.now, Interest::Uncollected)
        .unwrap();
    serve(&mut world, LEASE);
    assert_eq!(
        (times_of(&world, "Renew"), times_of(&world, "Release")),
        (vec![], vec![2040])
    );
}

#[test]
fn a_release_is_sent_again_one_timeout_later_if_an_acquire_may_have_crossed_it() {
    let mut world = World::new(false);
    ask(&mut world, 0, LockOptions::new(LEASE), Duration::ZERO);
    world.sleep(TIMEOUT);
    serve(&mut world, 2 * TIMEOUT);
    assert_eq!(times_of(&world, "Release"), [200, 400]);
}

#[test]
fn a_cancelled_wait_whose_request_never_ran_needs_no_release() {
    let mut world = World::new(false);
    ask(&mut world, 0, LockOptions::new(LEASE), Duration::MAX);
    let wait = world.waits.remove(0);
    world.engines[0].cancel(&wait.name, wait.id);
    world.refuse(0, StoreError::transient("connection refused"));
    world.pump();
    assert!(world.flights.is_empty() && world.engines[0].is_empty());
}

#[test]
fn an_endless_wait_outlasts_an_outage_but_not_one_timeout_of_unknown_errors() {
    for (severity, ends) in [(Severity::Transient, false), (Severity::Unknown, true)] {
        let mut world = World::new(false);
        ask(&mut world, 0, LockOptions::new(LEASE), Duration::MAX);
        while !world.engines[0].is_empty() && world.now < Timestamp::START + 10 * TIMEOUT {
            if !world.flights.is_empty() {
                world.refuse(0, StoreError::new(severity, "no"));
            }
            world.now = world.now + millis(1);
            world.engines[0].set_time(world.now);
            world.engines[0].handle_timers();
            world.pump();
        }
        assert_eq!(world.engines[0].is_empty(), ends);
        assert!(world.now > Timestamp::START + TIMEOUT);
    }
}

/// When waits ended with `Unavailable`, in ms. None may have ended otherwise.
fn times_of_unavailable(world: &World) -> Vec<u128> {
    let time = |(at, error): &(Timestamp, Error)| {
        assert!(matches!(error, Error::Unavailable { .. }), "{error}");
        (*at - Timestamp::START).as_millis()
    };
    world.refusals.iter().map(time).collect()
}

#[test]
fn each_wait_sits_through_outage_wait_of_an_outage_unless_it_is_shorter() {
    let mut world = World::with_outage_wait(false, millis(700));
    ask(&mut world, 0, LockOptions::new(LEASE), Duration::MAX);
    ask(&mut world, 0, LockOptions::new(LEASE), millis(250));
    fail(&mut world, millis(300));
    ask(&mut world, 0, LockOptions::new(LEASE), Duration::MAX);
    fail(&mut world, millis(1000));
    assert_eq!(times_of_unavailable(&world), [250, 700, 1000]);
}

#[test]
fn outage_wait_counts_neither_a_busy_lock_nor_an_outage_that_is_over() {
    let mut world = World::with_outage_wait(false, millis(700));
    ask(&mut world, 0, LockOptions::new(100 * LEASE), Duration::MAX);
    world.apply(Step::Flow);
    ask(&mut world, 1, LockOptions::new(LEASE), Duration::MAX);
    fail(&mut world, millis(100));
    serve(&mut world, millis(2400));
    let next_poll = times_of(&world, "Acquire").last().unwrap() + 1000;
    fail(&mut world, millis(2000));
    let [ended] = times_of_unavailable(&world)[..] else {
        panic!("{:?}", world.refusals);
    };
    assert!(
        ended.abs_diff(next_poll + 700) <= 1,
        "{ended} and {next_poll}"
    );
}

#[test]
fn outage_wait_counts_silence_from_its_start_but_only_once_a_request_has_timed_out() {
    for (outage_wait, end) in [(0, 200), (50, 200), (530, 530)] {
        let mut world = World::with_outage_wait(false, millis(outage_wait));
        ask(&mut world, 0, LockOptions::new(LEASE), Duration::MAX);
        world.sleep(5 * TIMEOUT);
        assert_eq!(times_of_unavailable(&world), [end]);
    }
}
