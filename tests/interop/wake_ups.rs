//! A release on one side wakes a waiter on the other. No lease here ends by itself.

use futures_util::future::join_all;
use lock_tests::assert_woken_by_notice;

use crate::stage::{ENDLESS_LEASE, Stage, new_name};

on_both_deployments!(
    a_release_wakes_java,
    a_dropped_guard_wakes_java,
    unlock_wakes_rust,
    force_unlock_wakes_rust,
);

async fn a_release_wakes_java(stage: &Stage) {
    let client = stage.client().await;
    for name in stage.names() {
        let mut java = stage.java.lock(&name).await;
        let lock = client.lock(&name).lease(ENDLESS_LEASE);
        let guard = lock.acquire().await.unwrap();
        tokio::join!(java.lock(), async {
            stage.until_java_sleeps(&name, 1).await;
            guard.release().await.unwrap();
        });
        java.unlock().await.unwrap();
    }
}

async fn a_dropped_guard_wakes_java(stage: &Stage) {
    let name = new_name();
    let mut java = stage.java.lock(&name).await;
    let lock = stage.client().await.lock(&name).lease(ENDLESS_LEASE);
    let guard = lock.acquire().await.unwrap();
    tokio::join!(java.lock(), async {
        stage.until_java_sleeps(&name, 1).await;
        drop(guard);
    });
    java.unlock().await.unwrap();
}

async fn unlock_wakes_rust(stage: &Stage) {
    let client = stage.client().await;
    let check = async |name: String| {
        assert_woken_by_notice(&client.lock(&name), async || {
            let mut java = stage.java.lock(&name).await;
            java.lock_for(ENDLESS_LEASE).await;
            async move || java.unlock().await.unwrap()
        })
        .await;
    };
    join_all(stage.names().into_iter().map(check)).await;
}

async fn force_unlock_wakes_rust(stage: &Stage) {
    let name = new_name();
    assert_woken_by_notice(&stage.client().await.lock(&name), async || {
        stage.java.lock(&name).await.lock_for(ENDLESS_LEASE).await;
        let mut operator = stage.java.lock(&name).await;
        async move || assert!(operator.force_unlock().await)
    })
    .await;
}
