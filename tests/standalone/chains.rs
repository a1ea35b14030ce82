//! `lock_all` tries its keys at once.

use crate::prelude::*;

cases!(PLAIN, IDLE =>
    free_keys_take_one_call_for_every_five_hundred,
    held_keys_are_re_entered_together,
    a_fixed_lease_starts_after_the_re_entries,
    no_key_after_a_busy_one_is_touched,
    keys_won_in_other_slots_are_given_back_during_the_wait,
    a_zero_wait_goes_from_slot_to_slot,
    a_wait_passes_nobody_in_a_queue,
    the_keys_after_a_wait_are_tried_together_again,
    a_lost_reply_leaves_no_key_behind,
    a_refusal_from_before_the_wait_does_not_end_it,
);

fn names(count: u32) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("{number:04}"))
}

/// A client that sends each hash slot its own calls, as on a Cluster.
async fn sharded(rig: &Rig) -> Client {
    let builder = Client::builder().timeout(TIMEOUT).sharded_endpoint();
    builder.connect(&rig.server.url()).await.unwrap()
}

async fn free_keys_take_one_call_for_every_five_hundred(rig: Rig) {
    for (count, calls) in [(40, 1), (1000, 2)] {
        let lock = rig.a.lock_all(names(count)).lease(MINUTE * 10);
        for lock in [lock.clone().shared(), lock.clone().wait(ZERO), lock] {
            let before = rig.proxy().count("evalsha");
            let guard = take(&lock).await;
            assert_eq!(rig.proxy().count("evalsha") - before, calls, "{lock:?}");
            assert_eq!(rig.keys().len(), count as usize);
            guard.release().await.unwrap();
        }
    }
}

async fn held_keys_are_re_entered_together(rig: Rig) {
    let lock = rig.a.lock_all(names(200)).lease(MINUTE * 10);
    let outer = take(&lock).await;
    // One round trip for each would outlast `take`.
    rig.proxy().delay_replies(MOMENT);
    let _inner = outer.scope(take(&lock)).await;
    assert_eq!(rig.b.inspect("0199").await.unwrap().unwrap().hold_count, 2);
}

async fn a_fixed_lease_starts_after_the_re_entries(rig: Rig) {
    let outer = take(&rig.a.lock("0000")).await;
    let lock = rig.a.lock_all(names(2)).lease(MINUTE).renew(false);
    rig.proxy().delay_replies(MOMENT * 2);
    let start = std::time::Instant::now();
    let _inner = outer.scope(take(&lock)).await;
    let left = Duration::from_millis(rig.server.query(("PTTL", "lock:0001")));
    // The acquire and the re-entry each took two moments.
    assert!(start.elapsed() + left > MINUTE + MOMENT * 3);
}

async fn no_key_after_a_busy_one_is_touched(rig: Rig) {
    let _holder = take(&rig.b.lock("0002")).await;
    let before = rig.server.command_count("hset");
    let refused = rig.a.lock_all(names(40)).wait(ZERO).acquire().await;
    assert!(matches!(&refused, Err(Error::Busy { key, .. }) if key == "0002"));
    assert_eq!(rig.server.command_count("hset") - before, 2);
    promptly(eventually("only the holder is left", || {
        rig.keys().len() == 1
    }))
    .await;
}

async fn keys_won_in_other_slots_are_given_back_during_the_wait(rig: Rig) {
    let (client, rival) = (sharded(&rig).await, sharded(&rig).await);
    let holder = take(&rival.lock("0002")).await;
    let before = rig.server.command_count("hset");
    let waiter = spawn_acquire(client.lock_all(names(40)).wait_forever());
    promptly(await_waiters(&rival, "0002", 1)).await;
    assert_eq!(rig.server.command_count("hset") - before, 39);
    // Whoever holds an earlier key must be able to go on to the later ones.
    drop(promptly(take(&rival.lock_all(names(40).skip(3)).wait_forever())).await);
    assert_busy(&rival.lock("0001")).await;
    drop(holder);
    entered(waiter).await.release().await.unwrap();
}

async fn a_zero_wait_goes_from_slot_to_slot(rig: Rig) {
    let client = sharded(&rig).await;
    let _holder = take(&sharded(&rig).await.lock("0002")).await;
    let before = rig.proxy().count("acquire");
    assert_busy(&client.lock_all(names(40))).await;
    assert_eq!(rig.proxy().count("acquire") - before, 3);
}

async fn a_wait_passes_nobody_in_a_queue(rig: Rig) {
    let members = (
        (1, "host:1:ab 1 exclusive"),
        (-(1i64 << 50), "beat host:1:ab"),
    );
    rig.server.run(("ZADD", b"lock:\xFFqueue:0001", members));
    let lock = rig.a.lock_all(names(3));
    assert_busy(&lock.clone().fair()).await;
    take(&lock.clone().wait(ZERO))
        .await
        .release()
        .await
        .unwrap();
    assert_error!(lock.wait(MOMENT).acquire().await, Busy);
}

async fn the_keys_after_a_wait_are_tried_together_again(rig: Rig) {
    let holder = take(&rig.b.lock("0000")).await;
    let waiter = spawn_acquire(rig.a.lock_all(names(200)).wait_forever());
    promptly(await_waiters(&rig.b, "0000", 1)).await;
    drop(holder);
    let _guard = entered(waiter).await;
    let chains = rig.proxy().count("chain");
    assert!((2..=8).contains(&chains), "{chains} chains");
}

async fn a_lost_reply_leaves_no_key_behind(rig: Rig) {
    let lock = rig.a.lock_all(names(40)).lease(MINUTE * 10);
    let trap = (rig.proxy()).swallow_reply("chain", lock_tests::Aftermath::Reset);
    take(&lock).await.release().await.unwrap();
    assert!(trap.has_sprung());
    rig.becomes_empty().await;
}

async fn a_refusal_from_before_the_wait_does_not_end_it(rig: Rig) {
    let holder = take(&rig.b.lock("0000")).await;
    let (wait, lock) = (Duration::from_secs(3), rig.a.lock_all(names(2)));
    let lock = lock.wait(wait).lease(MINUTE * 10);
    let mut acquire = Box::pin(lock.acquire());
    assert!(poll_once(&mut acquire).await.is_none());
    promptly(await_waiters(&rig.b, "0000", 1)).await;
    holder.release().await.unwrap();
    // The first key is granted in time, but the task sees that late.
    sleep(wait).await;
    promptly(acquire).await.unwrap().release().await.unwrap();
}
