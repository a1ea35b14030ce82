//! Each side can look at the other's locks, and free them by force.

use std::time::Duration;

use lock_core::{Error, LockKind};
use lock_tests::soon;

use crate::stage::{ENDLESS_LEASE, Stage, new_name};

on_both_deployments!(
    java_sees_a_rust_lock,
    rust_inspects_a_java_lock,
    force_unlock_displaces_a_rust_holder,
    force_release_displaces_a_java_holder_and_wakes_the_next,
);

async fn java_sees_a_rust_lock(stage: &Stage) {
    let name = new_name();
    let mut java = stage.java.lock(&name).await;
    let lock = stage.client().await.lock(&name).lease(ENDLESS_LEASE);
    let guard = lock.acquire().await.unwrap();
    assert!(java.is_locked().await);
    assert!(!java.is_held_by_current_thread().await);
    assert!((ENDLESS_LEASE / 2..=ENDLESS_LEASE).contains(&java.remain_time_to_live().await));

    guard.release().await.unwrap();
    assert!(!java.is_locked().await);
}

async fn rust_inspects_a_java_lock(stage: &Stage) {
    let (client, name) = (stage.client().await, new_name());
    let mut java = stage.java.lock(&name).await;
    java.lock_for(ENDLESS_LEASE).await;
    let info = client.inspect(&name).await.unwrap().unwrap();
    assert_eq!(info.kind, LockKind::Exclusive);
    assert_eq!((info.holders, info.hold_count), (1, 1));
    assert_eq!((info.holder, info.token), (None, None));
    assert!((ENDLESS_LEASE / 2..=ENDLESS_LEASE).contains(&info.time_left.unwrap()));

    java.unlock().await.unwrap();
    assert_eq!(client.inspect(&name).await.unwrap(), None);
}

async fn force_unlock_displaces_a_rust_holder(stage: &Stage) {
    let name = new_name();
    let mut java = stage.java.lock(&name).await;
    let lock = stage.client().await.lock(&name);
    let guard = lock.lease(Duration::from_secs(4)).acquire().await.unwrap();
    assert!(java.force_unlock().await);
    assert!(java.try_lock().await);

    soon("a renewal finds the lock gone", guard.lost()).await;
    assert!(matches!(guard.release().await, Err(Error::Lost { .. })));
    java.unlock()
        .await
        .expect("a late release spares Java's hold");
}

async fn force_release_displaces_a_java_holder_and_wakes_the_next(stage: &Stage) {
    let client = stage.client().await;
    for name in stage.names() {
        let mut holder = stage.java.lock(&name).await;
        let mut next = stage.java.lock(&name).await;
        holder.lock_for(ENDLESS_LEASE).await;
        tokio::join!(next.lock(), async {
            stage.until_java_sleeps(&name, 1).await;
            assert!(client.force_release(&name).await.unwrap());
        });
        let refusal = holder.unlock().await.unwrap_err();
        assert!(refusal.contains("IllegalMonitorState"), "{refusal}");
        next.unlock().await.unwrap();
    }
}
