//! Both versions wait in one queue, and wake each other.

use std::thread;
use std::time::Duration;

use lock_tests::wait_until;

use crate::peer::{Hold, Peer};
use crate::protocol::Lock;
use crate::stage::Stage;

cases! {
    in_both_modes: [
        a_release_wakes_the_other,
        a_forced_release_wakes_the_other,
        a_waiter_that_gets_no_notice_is_too_slow_to_pass_for_woken,
    ],
    in_native_mode: [
        fair_waiters_enter_in_order_of_arrival,
        a_waiting_writer_holds_back_the_others_readers,
        a_lock_that_passes_between_two_of_one_version_keeps_the_other_out,
    ],
}

/// A waiter for a key with a long TTL asks again no sooner than 1 s after it began.
const BEFORE_THE_FIRST_POLL: Duration = Duration::from_millis(900);
/// Lets the waiter subscribe, and make the attempt that follows.
const SETTLING: Duration = Duration::from_millis(500);
const PROOFS: u32 = 2;

/// Pairs of a lock to hold and one that waits for it, each pair on a name of its own.
fn rivalries(stage: &Stage) -> Vec<(Lock, Lock)> {
    let locks = stage.one_of_each_kind().into_iter();
    let mut pairs: Vec<_> = locks.map(|lock| (lock.clone(), lock.rival())).collect();
    if !stage.settings.redisson {
        let writer = Lock::unique();
        pairs.push((writer.clone(), writer.shared()));
    }
    pairs
}

/// How long the second peer waits in each pair, when `free` ends the first one's hold.
fn waits(stage: &Stage, pairs: &[(Lock, Lock)], free: impl Fn(&Lock, Hold)) -> Vec<Duration> {
    let holds: Vec<_> = pairs
        .iter()
        .map(|(held, _)| stage.first.take(held))
        .collect();
    let waiters: Vec<_> = pairs
        .iter()
        .map(|(_, wanted)| stage.second.ask(wanted))
        .collect();
    thread::sleep(SETTLING);
    for ((held, _), hold) in pairs.iter().zip(holds) {
        free(held, hold);
    }
    let grants = waiters.into_iter().map(|waiter| waiter.enter().release());
    let waits: Vec<_> = grants.map(|grant| grant.waited).collect();
    assert!(
        waits.iter().all(|wait| *wait >= SETTLING),
        "granted while held: {waits:?} {pairs:?}"
    );
    waits
}

/// The proof of [`lock_tests::assert_woken_by_notice`], for waiters in another process. A round
/// that a busy machine has slowed down proves nothing, and is played again.
fn assert_woken_by_notice(stage: &Stage, free: impl Fn(&Lock, Hold)) {
    let mut proofs = vec![0; rivalries(stage).len()];
    wait_until("a notice wakes the waiter for each kind of lock", || {
        let waits = waits(stage, &rivalries(stage), &free);
        println!("waited {waits:?}");
        for (proofs, wait) in proofs.iter_mut().zip(waits) {
            *proofs += u32::from(wait < BEFORE_THE_FIRST_POLL);
        }
        proofs.iter().all(|proofs| *proofs >= PROOFS)
    });
}

fn a_release_wakes_the_other(stage: &Stage) {
    assert_woken_by_notice(stage, |_, hold| drop(hold.release()));
}

fn a_forced_release_wakes_the_other(stage: &Stage) {
    // The holder's own client would see the loss at once, and release a `lock_all`'s other key.
    let operator = Peer::start(stage.first.version, &stage.settings);
    assert_woken_by_notice(stage, |lock, _| {
        assert!(lock.names.iter().all(|name| operator.force_release(name)));
    });
}

/// If polls came sooner, the two cases above would pass without any notice.
fn a_waiter_that_gets_no_notice_is_too_slow_to_pass_for_woken(stage: &Stage) {
    let prefix = if stage.settings.redisson { "" } else { "lock:" };
    wait_until("a wait that only a poll can end", || {
        let lock = Lock::unique();
        let waits = waits(stage, &[(lock.clone(), lock)], |lock, _| {
            let key = format!("{prefix}{}", lock.name());
            stage.redis.run(&key, ("DEL", &key));
        });
        waits[0] >= BEFORE_THE_FIRST_POLL
    });
}

fn fair_waiters_enter_in_order_of_arrival(stage @ Stage { first, second, .. }: &Stage) {
    let lock = Lock::unique().fair();
    let holder = Peer::start(first.version, &stage.settings);
    let hold = holder.take(&lock);
    let arrivals = (1..).zip([second, first, second, first]);
    let queue = arrivals.map(|(place, peer)| {
        let waiter = peer.ask(&lock);
        stage.until_queued(&holder, &lock, place);
        waiter
    });
    let queue: Vec<_> = queue.collect();
    hold.release();
    // One that came in out of turn would keep the lock, and the one before it would never enter.
    for waiter in queue {
        waiter.enter().release();
    }
}

/// Today's version pushes the grant, and leaves secrets in the queue.
fn a_lock_that_passes_between_two_of_one_version_keeps_the_other_out(
    stage @ Stage { first, second, .. }: &Stage,
) {
    let lock = Lock::unique();
    let holder = Peer::start(first.version, &stage.settings);
    let hold = holder.take(&lock);
    let next = first.ask(&lock);
    stage.until_queued(second, &lock, 1);
    let last = second.ask(&lock);
    stage.until_queued(&holder, &lock, 2);
    hold.release();
    let next = next.enter();
    let seen = second.inspect(lock.name()).unwrap();
    assert_eq!(seen.token, Some(next.grant.tokens[0]));
    assert_eq!(seen.host_and_pid.unwrap().1, first.pid());
    assert!(!second.can_take(&lock));
    assert!(next.release().tokens < last.enter().release().tokens);
}

fn a_waiting_writer_holds_back_the_others_readers(stage @ Stage { first, second, .. }: &Stage) {
    let lock = Lock::unique();
    let observer = Peer::start(first.version, &stage.settings);
    let early_reader = observer.take(&lock.shared());
    let writer = second.ask(&lock);
    stage.until_queued(&observer, &lock, 1);
    let late_reader = first.ask(&lock.shared());
    stage.until_queued(&observer, &lock, 2);
    early_reader.release();
    let written = writer.enter().release();
    assert!(late_reader.enter().release().tokens > written.tokens);
}
