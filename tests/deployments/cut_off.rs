//! A client loses its server, for a while or for good.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::Lock;
use lock_tests::{Child, Proxy, Quorum, Replicated, Route, Server, eventually, soon};

use crate::support::*;

const NAME: &str = "ledger";

async fn assert_loss_comes_first(cut_off: Lock, successor: Lock, fault: impl FnOnce()) {
    let guard = cut_off.acquire().await.unwrap();
    fault();
    let next = successor.acquire().await.unwrap();
    assert!(!guard.is_held(), "two holders of {}", guard.key());
    assert!(next.token() > guard.token());
    soon("the loss is signalled", guard.lost()).await;
    assert_error!(guard.release().await.unwrap_err(), Lost);
    next.release().await.unwrap();
}

#[tokio::test]
async fn a_silenced_holder_sees_the_loss_before_its_successor_enters() {
    let server = Server::start();
    let kinds: [fn(Lock) -> Lock; 4] = [
        |lock| lock,
        Lock::shared,
        |lock| lock.permits(1),
        Lock::fair,
    ];
    join_all(kinds.iter().enumerate().map(async |(index, kind)| {
        let proxy = Proxy::start(&server);
        let cut_off = kind(connect(&proxy.url()).await.lock(index.to_string()));
        let successor = connect(&server.url()).await.lock(index.to_string());
        assert_loss_comes_first(cut_off, successor, || proxy.silence()).await;
    }))
    .await;
}

#[tokio::test]
async fn a_holder_cut_off_from_a_quorum_sees_the_loss_first() {
    let quorum = Quorum::start(Route::Direct, 3);
    let proxies = Vec::from_iter(quorum.servers().iter().map(Proxy::start));
    let addresses = Vec::from_iter(proxies.iter().map(Proxy::address)).join(",");
    let cut_off = connect(&format!("redis+quorum://{addresses}"))
        .await
        .lock(NAME);
    let successor = connect(&quorum.url()).await.lock(NAME);
    assert_loss_comes_first(cut_off, successor, || {
        proxies[1..].iter().for_each(Proxy::silence)
    })
    .await;
}

#[tokio::test]
async fn a_holder_whose_renewals_go_unconfirmed_sees_the_loss_first() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let cut_off = connect(&proxy.url()).await.lock(NAME);
    let successor = connect(&server.url()).await.lock(NAME);
    assert_loss_comes_first(cut_off, successor, || proxy.delay_replies(LONG_LEASE)).await;
}

#[tokio::test]
async fn a_stopped_process_wakes_up_to_its_loss() {
    let server = Server::start();
    let mut holder = Child::start(&mut child(&["hold", &server.url(), NAME]));
    let token: u64 = holder.line().parse().unwrap();
    holder.signal("STOP");
    let next = hold(&connect(&server.url()).await, NAME).await;
    assert!(next.token() > token);

    holder.signal("CONT");
    assert_eq!(holder.ask("report"), "held=false");
    assert!(holder.line().starts_with("Err(Lost"));
    next.release().await.unwrap();
}

#[tokio::test]
async fn an_outage_is_unavailable_and_the_body_never_runs() {
    let server = Server::start();
    let client = connect(&server.url()).await;
    server.kill();
    for wait in [Duration::ZERO, Duration::from_millis(300)] {
        let lock = client.lock(NAME).wait(wait);
        let outcome: Result<(), _> = soon(
            "the wait ends",
            lock.run(|_| async { panic!("ran unlocked") }),
        )
        .await;
        assert_error!(outcome.unwrap_err(), Unavailable);
    }
}

#[tokio::test]
async fn an_acquire_begun_in_an_outage_succeeds_after_it() {
    let server = Server::start_routed(Route::Proxied, &[]);
    let client = connect(&server.url()).await;
    let connections = server.proxy().total_connections();
    server.kill();
    let waiter = Waiter::spawn(&client, NAME);
    eventually("the client keeps trying", || {
        server.proxy().total_connections() > connections + 3
    })
    .await;
    server.restart_empty();
    waiter.enters().await.release().await.unwrap();
    assert_notices_arrive(&connect(&server.url()).await, &client, NAME).await;
}

#[tokio::test]
async fn a_release_in_an_outage_goes_on_in_the_background() {
    let server = Server::start_routed(Route::Proxied, &[]);
    let client = connect(&server.url()).await;
    let guard = hold_long(&client, NAME).await;
    server.proxy().refuse();
    assert_error!(guard.release().await.unwrap_err(), Unavailable);
    assert!(server.exists(&key(NAME)));
    server.proxy().heal();
    eventually("the key is freed", || !server.exists(&key(NAME))).await;
}

#[tokio::test]
async fn connections_that_died_silently_are_replaced() {
    let server = Server::start_routed(Route::Proxied, &[]);
    let (holder, other) = (connect(&server.url()).await, connect(&server.url()).await);
    let guard = hold(&holder, NAME).await;
    let waiter = Waiter::queue(&holder, &other, NAME).await;
    server.proxy().silence_open();
    assert_kept(&guard, 2).await;
    waiter.takes_over_from(guard).await;
    assert_notices_arrive(&holder, &other, NAME).await;
}

#[tokio::test]
async fn a_client_follows_its_address_to_a_new_primary() {
    let group = Replicated::start(Route::Direct, 1);
    let (old, new) = (group.primary(), &group.replicas()[0]);
    let address = Proxy::start(old);
    let (holder, other) = (connect(&address.url()).await, connect(&address.url()).await);
    let guard = hold(&holder, NAME).await;
    let waiter = Waiter::queue(&holder, &other, NAME).await;
    old.wait_for_replicas(1);

    // The old sockets stay open, and now lead to a replica.
    new.run(("REPLICAOF", "NO", "ONE"));
    address.retarget(new);
    old.run(("REPLICAOF", "127.0.0.1", new.port()));
    assert_kept(&guard, 2).await;
    waiter.takes_over_from(guard).await;
    assert_notices_arrive(&holder, &other, NAME).await;
    eventually("both clients listen on the new primary", || {
        new.channels(PREFIX).len() == 2
    })
    .await;
}
