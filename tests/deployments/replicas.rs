//! `replicas(n)`: a grant or a renewal counts once that many replicas have it.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::Client;
use lock_tests::{Aftermath, Replicated, Route, SLACK, Server, Times, eventually, promptly, soon};

use crate::support::*;

const NAME: &str = "payout";

async fn requiring(replicas: u32, group: &Replicated) -> Client {
    builder()
        .replicas(replicas)
        .connect(&group.url())
        .await
        .unwrap()
}

#[tokio::test]
async fn a_grant_is_on_the_replica_when_it_is_delivered() {
    let group = Replicated::start(Route::Proxied, 1);
    let client = builder().replicas(1).timeout(LEASE);
    let direct = format!("redis://127.0.0.1:{}/", group.primary().port());
    let client = client.connect(&direct).await.unwrap();
    // Only replication passes the proxy.
    group
        .primary()
        .proxy()
        .delay_replies(Duration::from_millis(200));
    for name in ["a", "b", "c"] {
        let _guard = hold(&client, name).await;
        assert!(group.replicas()[0].exists(&key(name)));
    }
}

#[tokio::test]
async fn a_resume_whose_confirmation_fails_once_keeps_the_lock() {
    let group = Replicated::start(Route::Proxied, 1);
    let client = builder().replicas(1).timeout(SLACK);
    let client = client.connect(&group.url()).await.unwrap();
    let ticket = hold(&client, NAME).await.detach().await.unwrap();
    let proxy = group.primary().proxy();
    let trap = proxy.swallow_reply("WAIT", Aftermath::Reset);
    let guard = client.resume(&ticket).await.unwrap();
    assert!(trap.has_sprung() && guard.is_held());
}

#[tokio::test]
async fn a_resume_that_is_rejected_after_an_unconfirmed_grant_releases_the_lock() {
    let group = Replicated::start(Route::Proxied, 1);
    let client = builder().replicas(1).timeout(SLACK);
    let client = client.connect(&group.url()).await.unwrap();
    let ticket = hold_long(&client, NAME).await.detach().await.unwrap();
    let proxy = group.primary().proxy();
    let before = proxy.count("evalsha");
    let confirmation = proxy.swallow_reply("WAIT", Aftermath::Silence);
    let (resumed, ()) = tokio::join!(client.resume(&ticket), async {
        confirmation.sprung().await;
        // The resume, and both copies of its confirmation.
        eventually("all has been sent", || proxy.count("evalsha") >= before + 3).await;
        proxy.fail_request("evalsha", "NOPERM not this time", Times::Once);
        proxy.cut();
    });
    assert_error!(resumed.unwrap_err(), Rejected, "not this time");
    let is_released = || !group.primary().exists(&key(NAME));
    promptly(eventually("it is released", is_released)).await;
}

#[tokio::test]
async fn a_grant_that_falls_short_is_undone() {
    let group = Replicated::start(Route::Direct, 1);
    let client = requiring(1, &group).await;
    group.replicas()[0].pause();
    let lock = client.lock(NAME).lease(LONG_LEASE).wait(Duration::ZERO);
    for lock in [
        lock.clone(),
        lock.clone().shared(),
        lock.clone().permits(2),
        lock.fair(),
    ] {
        assert_error!(failure(lock).await, Unavailable, "replica");
        eventually("the grant is undone", || {
            !group.primary().exists(&key(NAME))
        })
        .await;
    }
    group.replicas()[0].resume();
    take_turn(&client, NAME).await;
}

#[tokio::test]
async fn only_the_required_number_has_to_answer() {
    let group = Replicated::start(Route::Direct, 2);
    let (one, two) = (requiring(1, &group).await, requiring(2, &group).await);
    take_turn(&two, NAME).await;
    group.replicas()[0].pause();
    take_turn(&one, NAME).await;
    assert_error!(
        failure(two.lock(NAME).wait(Duration::ZERO)).await,
        Unavailable
    );
}

#[tokio::test]
async fn renewals_that_fall_short_for_a_while_lose_nothing() {
    let group = Replicated::start(Route::Direct, 1);
    let client = builder().lease(LEASE * 2).replicas(1);
    let client = client.connect(&group.url()).await.unwrap();
    let guard = hold(&client, NAME).await;
    group.replicas()[0].pause();
    let waits = group.primary().command_count("wait");
    eventually("a renewal falls short and is sent again", || {
        group.primary().command_count("wait") >= waits + 2
    })
    .await;
    assert!(guard.is_held());
    group.replicas()[0].resume();
    assert_kept(&guard, 2).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_hold_ends_at_its_deadline_if_no_renewal_is_replicated() {
    let group = Replicated::start(Route::Direct, 1);
    let guard = hold(&requiring(1, &group).await, NAME).await;
    group.replicas()[0].pause();
    soon("the loss is signalled", guard.lost()).await;
    assert_error!(guard.release().await.unwrap_err(), Lost);
    eventually("the key is freed", || !group.primary().exists(&key(NAME))).await;
}

#[tokio::test]
async fn stalled_grants_hold_up_neither_renewals_nor_releases() {
    let group = Replicated::start(Route::Direct, 1);
    let (primary, client) = (group.primary(), requiring(1, &group).await);
    let renewed = client.lock(NAME).lease(LEASE * 2).acquire().await.unwrap();
    let released = hold_long(&client, "released").await;
    let time_left = || primary.query::<i64>(("PTTL", key(NAME)));
    group.replicas()[0].pause();

    let stalled = join_all((0..20).map(async |n| {
        tokio::time::sleep(Duration::from_millis(20) * n).await;
        hold(&client, &n.to_string()).await
    }));
    let meanwhile = async {
        eventually("grants are stalled", || primary.exists(&key("0"))).await;
        released.release().await.unwrap();
        let mut before = time_left();
        eventually("a renewal reaches the primary", || {
            let now = time_left();
            std::mem::replace(&mut before, now) < now
        })
        .await;
        group.replicas()[0].resume();
    };
    tokio::join!(stalled, meanwhile);
    assert_kept(&renewed, 2).await;
}

#[tokio::test]
async fn a_server_without_wait_is_refused_for_good() {
    let server = Server::start_with(&["--rename-command", "WAIT", ""]);
    let error = match builder().replicas(1).connect(&server.url()).await {
        Ok(client) => failure(client.lock(NAME).lease(LONG_LEASE)).await,
        Err(error) => error,
    };
    assert_error!(error, Rejected, "WAIT");
    eventually("no grant stays", || !server.exists(&key(NAME))).await;
}
