//! Each version can inspect and free the other's locks.

use std::time::Duration;

use lock_tests::{PATIENCE, wait_until};

use crate::protocol::Lock;
use crate::stage::{ENDLESS, Stage};

cases! {
    in_both_modes: [
        inspect_describes_the_others_lock,
        a_forced_release_frees_the_others_lock,
        a_holder_finds_that_the_other_has_freed_its_lock,
    ],
    in_native_mode: [],
}

fn inspect_describes_the_others_lock(stage @ Stage { first, second, .. }: &Stage) {
    for lock in stage.kinds_of(&Lock::unique()) {
        let kind = match lock.permits {
            Some(_) => "Permits(1)",
            None if lock.shared => "Shared",
            None => "Exclusive",
        };
        let hold = first.take(&lock);
        for (name, token) in lock.names.iter().zip(&hold.grant.tokens) {
            let (own, seen) = (first.inspect(name).unwrap(), second.inspect(name).unwrap());
            let holder = own.host_and_pid.map(|(host, _)| (host, first.pid()));
            assert!(
                holder.is_some() && seen.host_and_pid == holder,
                "{seen:?} of {lock:?}"
            );
            assert_eq!(
                (
                    &*seen.kind,
                    seen.holders,
                    seen.hold_count,
                    seen.token,
                    seen.waiters
                ),
                (kind, 1, 1, Some(*token), 0),
                "{lock:?}"
            );
            let time_left = seen.time_left.unwrap();
            assert!(
                time_left.abs_diff(ENDLESS) < PATIENCE,
                "{seen:?} of {lock:?}"
            );
            assert!(seen.age.unwrap() < PATIENCE, "{seen:?} of {lock:?}");
        }
        hold.release();
        assert!(second.inspect(lock.name()).is_none(), "{lock:?}");
    }
}

fn a_forced_release_frees_the_others_lock(stage @ Stage { first, second, .. }: &Stage) {
    for lock in stage.kinds_of(&Lock::unique()) {
        let displaced = first.take(&lock);
        assert!(
            lock.names.iter().all(|name| second.force_release(name)),
            "{lock:?}"
        );
        let successor = second.take(&lock);
        assert!(successor.grant.tokens > displaced.grant.tokens, "{lock:?}");
        assert!(
            !displaced.try_release(),
            "the loss of {lock:?} was not reported"
        );
        assert!(
            !first.can_take(&lock.rival()),
            "a late release freed {lock:?}"
        );
        successor.release();
        assert!(!second.force_release(lock.name()), "{lock:?}");
    }
}

fn a_holder_finds_that_the_other_has_freed_its_lock(stage @ Stage { first, second, .. }: &Stage) {
    let locks = stage.one_of_each_kind();
    let take = |lock: &Lock| first.take(&lock.lease(Duration::from_secs(6)));
    let holds: Vec<_> = locks.iter().map(take).collect();
    for (lock, hold) in locks.iter().zip(&holds) {
        assert!(
            hold.is_held() && second.force_release(lock.name()),
            "{lock:?}"
        );
    }
    for (lock, hold) in locks.iter().zip(&holds) {
        wait_until(&format!("the loss of {lock:?}"), || !hold.is_held());
    }
}
