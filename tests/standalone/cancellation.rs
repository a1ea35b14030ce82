//! Futures that are dropped, or no longer polled, while their request is on its way.

use lock_tests::Aftermath;

use crate::prelude::*;

cases!(EVERY_KIND, ANY_TRAFFIC =>
    an_acquire_dropped_at_each_await_point_leaves_nothing,
    an_acquire_dropped_in_flight_is_undone_and_never_renewed,
    a_dropped_acquire_does_not_undo_the_next_one,
    a_release_dropped_in_flight_still_releases,
    an_acquire_that_is_no_longer_polled_holds_up_no_other_key,
    a_grant_that_arrives_past_its_lease_is_never_delivered,
    a_release_just_after_a_failed_attempt_is_not_missed,
    a_storm_of_cancellations_leaves_nothing,
);

cases!(PLAIN, IDLE => a_wait_that_begins_again_after_a_late_grant_still_ends_on_time);

/// Polls `future` up to `polls` times, each after it was woken, and drops it.
/// Says whether it finished.
pub async fn drop_after(polls: u32, future: impl Future) -> bool {
    let (mut future, mut left) = (Box::pin(future), polls);
    promptly(std::future::poll_fn(|context| {
        if left == 0 {
            return false.into();
        }
        left -= 1;
        future.as_mut().poll(context).map(|_| true)
    }))
    .await
}

async fn an_acquire_dropped_at_each_await_point_leaves_nothing(rig: Rig) {
    let lock = rig.lock();
    for polls in 0.. {
        rig.warm_up().await;
        let finished = drop_after(polls, lock.run(|_| lock.run(|_| yield_now()))).await;
        take(&rig.rival()).await.release().await.unwrap();
        rig.becomes_empty().await;
        if finished {
            assert!(polls > 1);
            break;
        }
    }
}

/// Drops an acquire that Redis has granted. The reply waits until the proxy is healed.
async fn drop_in_flight(rig: &Rig) {
    let trap = rig.proxy().swallow_reply("acquire", Aftermath::Silence);
    let waiter = spawn_acquire(rig.lock());
    trap.sprung().await;
    eventually("Redis has granted", || rig.server.exists(STORED_KEY)).await;
    waiter.abort();
    assert!(waiter.await.unwrap_err().is_cancelled());
}

async fn an_acquire_dropped_in_flight_is_undone_and_never_renewed(rig: Rig) {
    drop_in_flight(&rig).await;
    rig.proxy().heal();
    rig.becomes_empty().await;
    // The key's next request waits for the reply to that release, which the silence must not catch.
    take(&rig.lock()).await.release().await.unwrap();

    rig.warm_up().await;
    rig.proxy().silence();
    let (sent, lock) = (rig.proxy().count("acquire"), rig.lock().lease(LEASE));
    let waiter = spawn_acquire(lock);
    eventually("the request has left", || {
        rig.proxy().count("acquire") > sent
    })
    .await;
    waiter.abort();
    assert!(waiter.await.unwrap_err().is_cancelled());
    rig.proxy().heal();
    sleep(LEASE / 2).await;
    rig.becomes_empty().await;
    assert_eq!(rig.proxy().count("renew"), 0);
}

async fn a_dropped_acquire_does_not_undo_the_next_one(rig: Rig) {
    drop_in_flight(&rig).await;
    let lock = rig.lock();
    let mut next = take(&lock);
    assert!(poll_once(&mut next).await.is_none());
    rig.proxy().heal();
    let guard = next.await;
    sleep(MOMENT * 3).await;
    assert_busy(&rig.rival()).await;
    guard.release().await.unwrap();
    rig.becomes_empty().await;
}

async fn a_release_dropped_in_flight_still_releases(rig: Rig) {
    for polls in [0, 1] {
        rig.warm_up().await;
        let guard = take(&rig.lock()).await;
        rig.proxy().delay(MOMENT);
        let mut release = Box::pin(guard.release());
        if polls == 1 {
            assert!(poll_once(&mut release).await.is_none());
        }
        drop(release);
        rig.becomes_empty().await;
        rig.proxy().heal();
    }
    take(&rig.lock()).await.release().await.unwrap();
}

async fn an_acquire_that_is_no_longer_polled_holds_up_no_other_key(rig: Rig) {
    let lock = rig.lock();
    let mut neglected = Box::pin(lock.acquire());
    rig.proxy().delay_replies(MOMENT);
    assert!(poll_once(&mut neglected).await.is_none());
    rig.proxy().heal();
    for _ in 0..50 {
        promptly(rig.a.lock("other").run(async |_| ()))
            .await
            .unwrap();
    }
    promptly(neglected).await.unwrap().release().await.unwrap();
}

async fn a_grant_that_arrives_past_its_lease_is_never_delivered(rig: Rig) {
    rig.proxy().delay_replies(MOMENT * 2);
    let lock = rig.lock().lease(MOMENT).wait(ZERO);
    assert_error!(promptly(lock.acquire()).await, Unavailable);
    rig.becomes_empty().await;
}

async fn a_wait_that_begins_again_after_a_late_grant_still_ends_on_time(rig: Rig) {
    let builder = Client::builder().timeout(MINUTE);
    let client = builder.connect(&rig.server.url()).await.unwrap();
    let lock = client.lock(KEY).lease(LEASE).wait(LEASE * 3);
    let mut acquire = Box::pin(lock.acquire());
    // Or the first poll could already find the grant.
    rig.proxy().delay_replies(MOMENT);
    assert!(poll_once(&mut acquire).await.is_none());
    promptly(eventually("it is granted", || {
        rig.server.exists(STORED_KEY)
    }))
    .await;
    rig.becomes_empty().await;
    rig.proxy().silence();
    let outcome = promptly(acquire).await;
    // Dropping the client waits for its releases.
    rig.proxy().heal();
    assert_error!(outcome, Unavailable);
}

async fn a_release_just_after_a_failed_attempt_is_not_missed(rig: Rig) {
    let holder = take(&rig.rival()).await;
    rig.proxy().delay_replies(MOMENT);
    let waiter = spawn_acquire(rig.lock());
    rig.await_waiters(1).await;
    holder.release().await.unwrap();
    rig.proxy().heal();
    assert!(entered(waiter).await.is_held());
}

async fn a_storm_of_cancellations_leaves_nothing(rig: Rig) {
    let mut random = fastrand::Rng::with_seed(7);
    let locks = [rig.lock(), rig.lock(), rig.kind.rival(&rig.a), rig.rival()];
    join_all(locks.map(|lock| {
        let mut random = random.fork();
        async move {
            for _ in 0..100 {
                let run = drop_after(random.u32(1..8), lock.run(|_| yield_now()));
                let _ = timeout(Duration::from_millis(random.u64(..4)), run).await;
            }
        }
    }))
    .await;
    take(&rig.lock()).await.release().await.unwrap();
    rig.becomes_empty().await;
}
