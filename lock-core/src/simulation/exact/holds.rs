//! What ends a hold, and what keeps it from being handed over.

use futures_util::FutureExt;

use super::scene::{LEASE, Scene, connection_refused, job, writer};
use crate::model::{EndReason, Error, LockOptions};
use crate::protocol::Notice;
use crate::simulation::host::millis;

#[test]
fn a_hold_that_runs_out_says_whether_max_hold_or_an_outage_ended_it() {
    let end_after = |wait: fn(&Scene)| {
        let scene = Scene::holding(job(LockOptions {
            max_hold: Some(2 * LEASE),
            ..LockOptions::new(LEASE)
        }));
        let hold = scene.hold();
        wait(&scene);
        hold.end(scene.now())
    };
    assert_eq!(
        end_after(|scene| scene.serve(2 * LEASE)),
        Some(EndReason::MaxHold)
    );
    assert_eq!(
        end_after(|scene| scene.fail(LEASE)),
        Some(EndReason::NotRenewed)
    );
}

#[test]
fn a_reconnect_finds_out_at_once_whether_the_store_has_lost_a_hold() {
    let scene = Scene::holding(writer());
    let hold = scene.hold();
    let end_after_reconnect = || {
        scene.with_engine(0, |engine| engine.handle_notice(&Notice::Reconnected));
        scene.answer_all();
        hold.end(scene.now())
    };
    assert_eq!(end_after_reconnect(), None);
    scene.world.site.borrow_mut().nodes[0].data = Default::default();
    assert_eq!(end_after_reconnect(), Some(EndReason::Removed));
}

#[test]
fn a_forced_release_spares_a_hold_with_a_later_token() {
    let scene = Scene::holding(writer());
    let hold = scene.hold();
    let end_after_forcing = |tokens| {
        scene.with_engine(0, |engine| {
            engine.displace(&hold.name, tokens, EndReason::Removed)
        });
        hold.end(scene.now())
    };
    assert_eq!(end_after_forcing(0..=hold.token - 1), None);
    assert_eq!(end_after_forcing(0..=hold.token), Some(EndReason::Removed));
}

#[test]
fn an_aborted_engine_ends_its_holds_and_refuses_new_waits() {
    let scene = Scene::holding(writer());
    let hold = scene.hold();
    scene.with_engine(0, |engine| engine.abort(Error::Closed {}));
    assert_eq!(hold.end(scene.now()), Some(EndReason::Defect));
    assert!(scene.with_engine(0, |engine| engine.is_empty()
        && engine.check_open().is_err()));
}

#[test]
fn a_release_is_pending_from_its_start_until_the_store_answers() {
    let scene = Scene::holding(writer());
    let is_pending =
        |begun_by| scene.with_engine(0, |engine| engine.has_pending_releases(begun_by));
    let before = scene.now();
    scene.serve(millis(10));
    assert!(!is_pending(scene.now()));
    scene.release(0);
    scene.fail(millis(10));
    assert!(is_pending(scene.now()));
    assert!(!is_pending(before));
    scene.serve(millis(500));
    assert!(!is_pending(scene.now()));
}

#[test]
fn a_hold_count_that_failed_is_sent_until_it_is_stored() {
    let scene = Scene::holding(writer());
    scene.retain();
    scene.refuse(&connection_refused());
    scene.serve(LEASE);
    assert_eq!(scene.times_of("Count").len(), 2);
}

/// Whether a hold with a spare token and a local waiter is handed over after `change`.
fn is_handed_over_after(change: fn(&Scene)) -> bool {
    let scene = Scene::holding(writer());
    scene.ask(0, writer());
    scene.ask(0, writer());
    scene.release(0);
    scene.answer_all();
    change(&scene);
    scene.answer_all();
    scene.release(0);
    scene.guards() > 0
}

#[test]
fn a_successor_inherits_neither_a_longer_expiry_nor_a_count_that_may_still_run() {
    assert!(is_handed_over_after(|_| {}));
    assert!(!is_handed_over_after(|scene| {
        // Its first poll makes the request.
        scene.with_guard(|_, guard| guard.extend(10 * LEASE).now_or_never());
    }));
    assert!(!is_handed_over_after(|scene| {
        scene.retain();
        scene.refuse(&connection_refused());
        scene.release(1);
    }));
}
