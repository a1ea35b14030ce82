//! Each side keeps the other out for as long as it holds the lock, and no longer.

use std::time::{Duration, Instant};

use lock_core::Error;
use lock_tests::eventually_async;
use tokio::time::sleep;

use crate::java::WATCHDOG_LEASE;
use crate::stage::{Stage, new_name};

on_both_deployments!(
    rust_keeps_java_out,
    java_keeps_rust_out,
    a_prefix_is_part_of_the_java_name,
    both_watchdogs_hold_past_the_lease,
    a_fixed_lease_ends_for_the_other_side,
    rust_holds_until_its_count_is_zero,
    java_holds_until_its_count_is_zero,
    lock_all_takes_nothing_while_java_holds_one_key,
    min_hold_keeps_java_out_after_the_release,
);

async fn rust_keeps_java_out(stage: &Stage) {
    let client = stage.client().await;
    for name in stage.names() {
        let mut java = stage.java.lock(&name).await;
        let guard = client.lock(&name).acquire().await.unwrap();
        assert!(!java.try_lock().await, "{name}");
        let refusal = java.unlock().await.unwrap_err();
        assert!(refusal.contains("IllegalMonitorState"), "{refusal}");

        guard.release().await.unwrap();
        assert!(java.try_lock().await, "{name}");
        java.unlock().await.unwrap();
    }
}

async fn java_keeps_rust_out(stage: &Stage) {
    let client = stage.client().await;
    for name in stage.names() {
        let (mut java, lock) = (stage.java.lock(&name).await, client.lock(&name));
        java.lock().await;
        let refusal = lock.clone().wait(Duration::ZERO).acquire().await;
        assert!(matches!(refusal, Err(Error::Busy { .. })), "{refusal:?}");

        java.unlock().await.unwrap();
        assert!(lock.try_acquire().await.unwrap().is_some(), "{name}");
    }
}

async fn a_prefix_is_part_of_the_java_name(stage: &Stage) {
    let builder = stage.redis.builder().redisson_compatible().prefix("shop:");
    let client = builder.connect(&stage.redis.url()).await.unwrap();
    let name = new_name();
    let _guard = client.lock(&name).acquire().await.unwrap();
    let mut java = stage.java.lock(&format!("shop:{name}")).await;
    assert!(!java.try_lock().await);
}

async fn both_watchdogs_hold_past_the_lease(stage: &Stage) {
    let client = stage.client().await;
    let (ours, theirs) = (new_name(), new_name());
    let mut java_rival = stage.java.lock(&ours).await;
    let mut java_holder = stage.java.lock(&theirs).await;
    let lock = client.lock(&ours).lease(WATCHDOG_LEASE);
    let guard = lock.acquire().await.unwrap();
    java_holder.lock().await;

    let start = Instant::now();
    while start.elapsed() < WATCHDOG_LEASE * 3 / 2 {
        sleep(Duration::from_millis(100)).await;
        assert!(!java_rival.try_lock().await);
        assert!(java_rival.remain_time_to_live().await <= WATCHDOG_LEASE);
        assert!(client.lock(&theirs).try_acquire().await.unwrap().is_none());
        let info = client.inspect(&theirs).await.unwrap().unwrap();
        assert!(info.time_left.unwrap() <= WATCHDOG_LEASE);
    }
    guard.release().await.unwrap();
    java_holder.unlock().await.unwrap();
}

async fn a_fixed_lease_ends_for_the_other_side(stage: &Stage) {
    let lease = Duration::from_millis(1_500);
    let name = new_name();
    let mut java = stage.java.lock(&name).await;
    let lock = stage.client().await.lock(&name).lease(lease).renew(false);

    let start = Instant::now();
    java.lock_for(lease).await;
    let guard = lock.acquire().await.unwrap();
    assert!(start.elapsed() >= lease);
    assert!(!java.is_held_by_current_thread().await);

    java.lock().await;
    assert!(!guard.is_held());
    assert!(matches!(guard.release().await, Err(Error::Lost { .. })));
    java.unlock()
        .await
        .expect("a late release spares Java's hold");
}

async fn rust_holds_until_its_count_is_zero(stage: &Stage) {
    let (client, name) = (stage.client().await, new_name());
    let mut java = stage.java.lock(&name).await;
    let stored_counts = || {
        stage
            .redis
            .query::<Vec<u32>>(&name, ("HVALS", &name))
            .concat()
    };
    let outer = client.lock(&name).acquire().await.unwrap();
    let inner = outer.reenter().await.unwrap();
    assert_eq!(stored_counts(), [2]);
    assert_eq!(java.hold_count().await, 0, "it counts the calling thread's");

    inner.release().await.unwrap();
    assert_eq!(stored_counts(), [1]);
    assert!(!java.try_lock().await);

    outer.release().await.unwrap();
    assert!(java.try_lock().await);
    java.unlock().await.unwrap();
}

async fn java_holds_until_its_count_is_zero(stage: &Stage) {
    let (client, name) = (stage.client().await, new_name());
    let mut java = stage.java.lock(&name).await;
    java.lock().await;
    java.lock().await;
    for count in [2, 1] {
        assert!(client.lock(&name).try_acquire().await.unwrap().is_none());
        assert_eq!(java.hold_count().await, count);
        let info = client.inspect(&name).await.unwrap().unwrap();
        assert_eq!(info.hold_count, count);
        java.unlock().await.unwrap();
    }
    assert!(client.lock(&name).try_acquire().await.unwrap().is_some());
}

async fn lock_all_takes_nothing_while_java_holds_one_key(stage: &Stage) {
    let mut names = [new_name(), new_name()];
    names.sort();
    let both = stage.client().await.lock_all(&names);
    let mut first = stage.java.lock(&names[0]).await;
    let mut second = stage.java.lock(&names[1]).await;
    second.lock().await;
    assert!(both.try_acquire().await.unwrap().is_none());
    eventually_async("the free key stays free", async || !first.is_locked().await).await;

    second.unlock().await.unwrap();
    let _guard = both.acquire().await.unwrap();
    assert!(!first.try_lock().await && !second.try_lock().await);
}

async fn min_hold_keeps_java_out_after_the_release(stage: &Stage) {
    let min_hold = Duration::from_millis(1_500);
    let name = new_name();
    let mut java = stage.java.lock(&name).await;
    let lock = stage.client().await.lock(&name).min_hold(min_hold);
    let start = Instant::now();
    lock.run(|_| async {}).await.unwrap();
    java.lock().await;
    assert!(start.elapsed() >= min_hold);
    java.unlock().await.unwrap();
}
