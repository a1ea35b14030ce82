//! The released library beside what it doesn't have: weights, notes, downgrades, tickets and latches.

use std::time::Duration;

use lock_core::Client;
use lock_tests::{Kind, PATIENCE};

use crate::peer::Version;
use crate::protocol::Lock;
use crate::stage::{ENDLESS, Mode, Stage};

/// The stage's first peer is the released one, and `today` stands in for the second.
fn on_each_deployment(case: impl Fn(&Stage, &Client, Lock, lock_core::Lock)) {
    for kind in [Kind::Standalone, Kind::Cluster] {
        let stage = Stage::new(kind, Mode::Native, Version::Released);
        let builder = Client::builder().timeout(PATIENCE).lease(ENDLESS);
        let (today, theirs) = (
            builder.blocking_connect(&stage.settings.url).unwrap(),
            Lock::unique(),
        );
        let ours = today.lock(theirs.name()).wait(PATIENCE);
        case(&stage, &today, theirs, ours);
    }
}

#[test]
fn it_counts_a_weighted_hold_in_full() {
    on_each_deployment(|Stage { first, .. }, _, theirs, ours| {
        let (theirs, ours) = (theirs.permits(4), ours.permits(4).weight(3));
        let heavy = ours.blocking_acquire().unwrap();
        assert_eq!(first.inspect(theirs.name()).unwrap().holders, 3);
        let fourth = first.take(&theirs);
        assert!(!first.can_take(&theirs));
        heavy.blocking_release().unwrap();
        let others = [(); 3].map(|()| first.take(&theirs));
        fourth.release();
        assert!(ours.blocking_try_acquire().unwrap().is_none());
        others.into_iter().for_each(|hold| _ = hold.release());
    });
}

#[test]
fn its_waiters_stay_behind_a_weighted_one() {
    on_each_deployment(|stage @ Stage { first, second, .. }, _, theirs, ours| {
        let (theirs, ours) = (theirs.permits(3), ours.permits(3).weight(3));
        let holder = first.take(&theirs);
        let heavy = std::thread::spawn(move || ours.blocking_acquire().unwrap());
        stage.until_queued(second, &theirs, 1);
        let light = first.ask(&theirs);
        stage.until_queued(second, &theirs, 2);
        holder.release();
        let token = heavy.join().unwrap().token();
        assert!(light.enter().release().tokens[0] > token);
    });
}

#[test]
fn it_reads_waits_for_and_frees_a_lock_with_a_note() {
    on_each_deployment(|Stage { first, .. }, _, theirs, ours| {
        for ours in [ours.clone(), ours.clone().shared(), ours.permits(2)] {
            let guard = ours.note("10.0.0.5:80 é").blocking_acquire().unwrap();
            let seen = first.inspect(theirs.name()).unwrap();
            assert_eq!((seen.token, seen.hold_count), (Some(guard.token()), 1));
            assert_eq!(seen.host_and_pid.unwrap().1, std::process::id());
            assert!(!first.can_take(&theirs) && first.force_release(theirs.name()));
            assert!(first.can_take(&theirs) && guard.blocking_release().is_err());
        }
    });
}

#[test]
fn its_readers_join_a_downgraded_hold_and_its_writers_wait() {
    on_each_deployment(|stage @ Stage { first, second, .. }, _, theirs, ours| {
        let writer = ours.blocking_acquire().unwrap();
        let their_reader = first.ask(&theirs.shared());
        stage.until_queued(second, &theirs, 1);
        let reader = writer.blocking_downgrade().unwrap();
        their_reader.enter().release();
        assert!(!first.can_take(&theirs));
        reader.blocking_release().unwrap();
        assert!(first.can_take(&theirs));
    });
}

#[test]
fn it_waits_for_a_detached_hold_and_for_whoever_resumes_it() {
    on_each_deployment(|stage @ Stage { first, second, .. }, today, theirs, ours| {
        let ticket = ours.blocking_acquire().unwrap().blocking_detach().unwrap();
        let waiter = first.ask(&theirs);
        stage.until_queued(second, &theirs, 1);
        let guard = today.blocking_resume(&ticket).unwrap();
        let token = guard.token();
        assert!(!first.can_take(&theirs));
        guard.blocking_release().unwrap();
        assert!(waiter.enter().release().tokens[0] > token);
    });
}

#[test]
fn its_locks_are_watched_and_listed_and_no_latch_is_in_their_way() {
    on_each_deployment(|Stage { first, .. }, today, theirs, _| {
        let (mut watch, latch) = (today.watch(theirs.name()), today.latch(theirs.name(), 1));
        assert_eq!(watch.blocking_next().unwrap(), None);
        assert_eq!(latch.blocking_count_down("one").unwrap(), 0);
        let hold = first.take(&theirs);
        let seen = watch.blocking_next().unwrap().unwrap();
        assert_eq!((seen.token, seen.note), (Some(hold.grant.tokens[0]), None));
        assert_eq!(
            today.blocking_list(theirs.name()).unwrap()[0].token,
            seen.token
        );
        hold.release();
        assert_eq!(watch.blocking_next().unwrap(), None);
        latch.blocking_wait(Duration::ZERO).unwrap();
    });
}
