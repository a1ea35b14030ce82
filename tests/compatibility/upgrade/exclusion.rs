//! What one version holds, the other cannot take.

use std::time::Duration;

use crate::peer::Peer;
use crate::protocol::Lock;
use crate::stage::{ENDLESS, Stage};

cases! {
    in_both_modes: [
        every_kind_excludes_every_kind,
        a_reentered_lock_is_taken_until_its_last_release,
        min_hold_keeps_a_released_lock_taken,
        a_dead_holders_lock_passes_on,
    ],
    in_native_mode: [readers_share_a_lock, permits_are_counted_together],
}

fn every_kind_excludes_every_kind(stage @ Stage { first, second, .. }: &Stage) {
    let kinds = stage.kinds_of(&Lock::unique());
    for held in &kinds {
        for wanted in &kinds {
            let hold = first.take(held);
            let both_read = held.shared && wanted.shared;
            assert_eq!(
                second.can_take(wanted),
                both_read,
                "{wanted:?} beside {held:?}"
            );
            hold.release();
            assert!(second.can_take(wanted), "{wanted:?} after {held:?}");
        }
    }
}

fn a_reentered_lock_is_taken_until_its_last_release(stage @ Stage { first, second, .. }: &Stage) {
    for lock in stage.kinds_of(&Lock::unique()) {
        let count = || second.inspect(lock.name()).map(|info| info.hold_count);
        let outer = first.take(&lock);
        let inner = outer.reenter();
        assert_eq!(count(), Some(2), "{lock:?}");
        inner.release();
        assert_eq!(count(), Some(1), "{lock:?}");
        assert!(!second.can_take(&lock.rival()), "{lock:?}");
        outer.release();
        assert_eq!(count(), None, "{lock:?}");
    }
}

fn min_hold_keeps_a_released_lock_taken(stage @ Stage { first, second, .. }: &Stage) {
    for lock in stage.kinds_of(&Lock::unique()) {
        first.take(&lock.min_hold(ENDLESS)).release();
        assert!(!second.can_take(&lock.rival()), "{lock:?}");
        assert_eq!(
            second.inspect(lock.name()).unwrap().hold_count,
            0,
            "{lock:?}"
        );
        assert!(
            lock.names.iter().all(|name| second.force_release(name)),
            "{lock:?}"
        );

        let brief = first
            .take(&lock.min_hold(Duration::from_millis(100)))
            .release();
        let next = second.take(&lock.rival()).release();
        assert!(next.tokens > brief.tokens, "{lock:?}");
    }
}

fn a_dead_holders_lock_passes_on(stage @ Stage { first, second, .. }: &Stage) {
    let victim = Peer::start(first.version, &stage.settings);
    let orphan = |lock: Lock| (victim.take(&lock.lease(Duration::from_secs(2))).grant, lock);
    let orphans: Vec<_> = stage.one_of_each_kind().into_iter().map(orphan).collect();
    drop(victim);
    for (orphaned, lock) in orphans {
        let next = second.take(&lock.rival()).release();
        assert!(next.tokens > orphaned.tokens, "{lock:?}");
    }
}

fn readers_share_a_lock(Stage { first, second, .. }: &Stage) {
    let writer = Lock::unique();
    let (earlier, later) = (first.take(&writer.shared()), second.take(&writer.shared()));
    for peer in [first, second] {
        assert_eq!(peer.inspect(writer.name()).unwrap().holders, 2);
    }
    earlier.release();
    assert!(!first.can_take(&writer));
    later.release();
    assert!(first.can_take(&writer));
}

fn permits_are_counted_together(Stage { first, second, .. }: &Stage) {
    let lock = Lock::unique().permits(3);
    let [oldest, others @ ..] = [first, second, first].map(|peer| peer.take(&lock));
    assert!(!first.can_take(&lock) && !second.can_take(&lock));
    oldest.release();
    let successor = second.take(&lock);
    assert!(!first.can_take(&lock));
    for hold in others.into_iter().chain([successor]) {
        hold.release();
    }
    assert!(first.inspect(lock.name()).is_none());
}
