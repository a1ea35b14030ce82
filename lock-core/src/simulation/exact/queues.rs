//! What the waiters of one client get from each other, and their entries in the server's queue.

use std::time::Duration;

use super::scene::{Scene, job, plan};
use crate::model::{Claim, Kind, LockOptions};
use crate::simulation::host::{micros, millis};
use crate::simulation::plan::{Plan, Shape};

fn long_lease() -> LockOptions {
    LockOptions::new(Duration::from_secs(30))
}

#[test]
fn a_grant_serves_a_limited_number_of_local_waiters_and_only_within_its_window() {
    let holds_of_one_grant = |waiters: usize, hold_time: Duration| {
        let scene = Scene::new(plan());
        for _ in 0..waiters {
            scene.ask(0, job(long_lease()));
        }
        // The first waiter asked alone, so its grant has one token. The second has a block.
        scene.answer_all();
        scene.release(0);
        scene.answer_all();
        while scene.guards() > 0 {
            scene.sleep(hold_time);
            scene.release(0);
        }
        scene.holds_so_far() - 1
    };
    assert_eq!(holds_of_one_grant(2100, Duration::ZERO), 2048);
    // Windows of 5, 10 and 20 ms.
    assert_eq!(holds_of_one_grant(10, micros(2100)), 3);
    assert_eq!(holds_of_one_grant(102, micros(2100)), 5);
    assert_eq!(holds_of_one_grant(600, micros(2100)), 10);
}

#[test]
fn tasks_that_come_back_for_more_get_larger_grants() {
    let scene = Scene::new(plan());
    for _ in 0..3 {
        scene.ask(0, job(long_lease()));
    }
    let holds_of_next_grant = |_| {
        let before = scene.holds_so_far();
        scene.answer_all();
        while scene.guards() > 0 {
            scene.ask(0, job(long_lease()));
            scene.release(0);
        }
        scene.holds_so_far() - before
    };
    let served = Vec::from_iter((0..5).map(holds_of_next_grant));
    assert_eq!(served, [1, 3, 6, 12, 24]);
}

#[test]
fn a_waiter_behind_a_reader_can_inherit_a_grant_that_awaits_confirmation() {
    let shape = Shape::Replicated {
        replicas: 1,
        has_sentinels: false,
        confirms: true,
    };
    let scene = Scene::new(Plan { shape, ..plan() });
    let ask = |kind| {
        let claim = Claim::plain(kind);
        scene.ask(
            0,
            job(LockOptions {
                claim,
                ..long_lease()
            }),
        )
    };
    let first = ask(Kind::Exclusive);
    scene.answer(scene.take_requests());
    let confirmation = scene.take_requests();
    let reader = ask(Kind::Shared);
    ask(Kind::Exclusive);
    scene.cancel(reader);
    scene.cancel(first);
    scene.answer_all();
    assert_eq!(scene.guards(), 0);
    scene.answer(confirmation);
    assert_eq!(scene.guards(), 1);
}

#[test]
fn fair_waiters_take_their_entries_again_after_a_silence() {
    let scene = Scene::new(plan());
    for client in [0, 1, 1, 1] {
        scene.ask(
            client,
            job(LockOptions {
                fair: true,
                ..long_lease()
            }),
        );
        scene.answer_all();
    }
    let joins_after = |silence| {
        scene.sleep(silence);
        drop(scene.take_requests());
        while !scene.has_requests() {
            scene.sleep(millis(1));
        }
        let before = scene.times_of("Join").len();
        scene.answer(scene.take_requests());
        scene.times_of("Join").len() - before
    };
    assert_eq!(joins_after(Duration::ZERO), 0);
    assert_eq!(joins_after(Duration::from_secs(3)), 2);
}
