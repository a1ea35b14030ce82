//! When exactly things happen. Tests against real servers can only say "not much later".

use std::time::Duration;

use super::scene::{LEASE, Scene, TIMEOUT, connection_refused, job, plan, writer};
use crate::engine::MAX_ASKS;
use crate::model::{EndReason, Error, Interest, LockOptions};
use crate::protocol::{Severity, StoreError};
use crate::simulation::host::millis;
use crate::simulation::job::Job;
use crate::simulation::plan::Plan;

fn waiting_for(wait: Duration) -> Job {
    Job { wait, ..writer() }
}

fn with_outage_wait(outage_wait: Duration) -> Scene {
    Scene::new(Plan {
        outage_wait,
        ..plan()
    })
}

/// When waits ended with `Unavailable`. None may have failed otherwise.
fn times_of_unavailable(scene: &Scene) -> Vec<Duration> {
    let time = |(at, error)| {
        assert!(matches!(error, Error::Unavailable { .. }), "{error}");
        at
    };
    scene.failures().into_iter().map(time).collect()
}

#[test]
fn a_wait_ends_at_its_deadline_and_says_busy() {
    let scene = Scene::holding(writer());
    scene.ask(1, waiting_for(millis(210)));
    scene.serve(millis(300));
    assert!(matches!(scene.failures()[..], [(at, Error::Busy { .. })] if at == millis(210)));
}

#[test]
fn a_short_wait_on_a_silent_store_lasts_one_timeout_and_says_unavailable() {
    for wait in [Duration::ZERO, millis(20)] {
        let scene = Scene::new(plan());
        scene.ask(0, waiting_for(wait));
        scene.sleep(2 * TIMEOUT);
        assert_eq!(times_of_unavailable(&scene), [TIMEOUT]);
    }
}

#[test]
fn a_short_wait_ends_on_time_behind_a_full_backlog_that_gets_no_answer() {
    let keys = 1 + MAX_ASKS;
    let scene = Scene::new(Plan { keys, ..plan() });
    for key in 1..keys {
        let keys = vec![key];
        scene.ask(0, Job { keys, ..writer() });
    }
    scene.ask(0, waiting_for(TIMEOUT / 4));
    scene.sleep(TIMEOUT / 2);
    assert_eq!(times_of_unavailable(&scene), [TIMEOUT / 4]);
}

#[test]
fn a_waiter_without_notices_asks_once_a_second() {
    let scene = Scene::holding(job(LockOptions::new(10 * LEASE)));
    scene.ask(1, writer());
    scene.serve(millis(3500));
    assert_eq!(scene.times_of("Acquire"), [0, 0, 1000, 2000, 3000]);
}

#[test]
fn a_lease_is_renewed_every_third_of_it() {
    let scene = Scene::holding(writer());
    scene.serve(LEASE);
    // They are rounded down to a 256th of the lease.
    assert_eq!(scene.times_of("Renew"), [1020, 2040, 3060]);
}

#[test]
fn a_hold_without_renewals_ends_one_percent_and_two_ms_early() {
    let scene = Scene::holding(job(LockOptions {
        renew: false,
        ..LockOptions::new(millis(1000))
    }));
    let hold = scene.hold();
    scene.serve(millis(987));
    assert_eq!(hold.end(scene.now()), None);
    scene.serve(millis(1));
    assert_eq!(hold.end(scene.now()), Some(EndReason::LeaseEnded));
    assert_eq!(scene.times_of("Release"), [988]);
}

#[test]
fn a_grant_that_nobody_wants_is_not_renewed_and_goes_after_two_thirds_of_its_lease() {
    let scene = Scene::holding(writer());
    let hold = scene.hold();
    hold.collect(scene.now(), Interest::Uncollected).unwrap();
    scene.serve(LEASE);
    assert!(scene.times_of("Renew").is_empty());
    assert_eq!(scene.times_of("Release"), [2040]);
}

#[test]
fn a_release_is_sent_again_one_timeout_later_if_an_acquire_may_have_crossed_it() {
    let scene = Scene::new(plan());
    scene.ask(0, waiting_for(Duration::ZERO));
    scene.sleep(TIMEOUT);
    scene.serve(2 * TIMEOUT);
    assert_eq!(scene.times_of("Release"), [200, 400]);
}

#[test]
fn a_cancelled_wait_whose_request_never_ran_needs_no_release() {
    let scene = Scene::new(plan());
    let wait = scene.ask(0, writer());
    scene.cancel(wait);
    scene.refuse(&connection_refused());
    assert!(!scene.has_requests() && scene.with_engine(0, |engine| engine.is_empty()));
}

#[test]
fn an_endless_wait_outlasts_an_outage_but_not_one_timeout_of_unknown_errors() {
    for (severity, ends) in [(Severity::Transient, false), (Severity::Unknown, true)] {
        let scene = Scene::new(plan());
        let has_ended = || scene.with_engine(0, |engine| engine.is_empty());
        scene.ask(0, writer());
        while !has_ended() && scene.world.now() < 10 * TIMEOUT {
            scene.refuse(&StoreError::new(severity, "no"));
            scene.sleep(millis(1));
        }
        assert_eq!(has_ended(), ends);
        assert!(scene.world.now() > TIMEOUT);
    }
}

#[test]
fn each_wait_sits_through_outage_wait_of_an_outage_unless_it_is_shorter() {
    let scene = with_outage_wait(millis(700));
    scene.ask(0, writer());
    scene.ask(0, waiting_for(millis(250)));
    scene.fail(millis(300));
    scene.ask(0, writer());
    scene.fail(millis(1000));
    assert_eq!(times_of_unavailable(&scene), [250, 700, 1000].map(millis));
}

#[test]
fn outage_wait_counts_neither_a_busy_lock_nor_an_outage_that_is_over() {
    let scene = with_outage_wait(millis(700));
    scene.ask(0, job(LockOptions::new(100 * LEASE)));
    scene.answer_all();
    scene.ask(1, writer());
    scene.fail(millis(100));
    scene.serve(millis(2400));
    let next_poll = scene.times_of("Acquire").last().unwrap() + 1000;
    scene.fail(millis(2000));
    let [ended] = times_of_unavailable(&scene)[..] else {
        panic!("{:?}", scene.failures());
    };
    let error = ended.as_millis().abs_diff(next_poll + 700);
    assert!(error <= 1, "{ended:?} and {next_poll}");
}

#[test]
fn outage_wait_counts_silence_from_its_start_but_only_once_a_request_has_timed_out() {
    for (outage_wait, end) in [(0, 200), (50, 200), (530, 530)] {
        let scene = with_outage_wait(millis(outage_wait));
        scene.ask(0, writer());
        scene.sleep(5 * TIMEOUT);
        assert_eq!(times_of_unavailable(&scene), [millis(end)]);
    }
}
