//! The server is full, busy, evicts, or has lost its data.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_core::Client;
use lock_tests::{Logs, Route, Server, eventually, eventually_async, soon};

use crate::support::*;

const NAME: &str = "stock";

#[tokio::test]
async fn tokens_grow_after_full_speed_hand_over_and_an_empty_restart() {
    let server = Server::start();
    let client = Client::connect(&server.url()).await.unwrap();
    let start = Instant::now();
    let highest_of_each_task = join_all((0..200).map(async |_| {
        let mut token = 0;
        while start.elapsed() < Duration::from_secs(3) {
            token = take_turn(&client, NAME).await;
        }
        token
    }));
    let highest = highest_of_each_task.await.into_iter().max().unwrap();
    let (seconds, micros): (u64, u64) = server.query("TIME");
    assert!(
        highest <= seconds * 1_000_000 + micros,
        "tokens outran the server's clock"
    );

    server.restart_empty();
    assert!(take_turn(&client, NAME).await > highest);
}

#[tokio::test]
async fn a_holder_learns_that_the_server_restarted_empty() {
    let server = Server::start();
    let client = connect(&server.url()).await;
    let guard = hold(&client, NAME).await;
    server.restart_empty();
    soon("the loss is signalled", guard.lost()).await;
    assert!(!server.exists(&key(NAME)), "a renewal made the key anew");
    assert_error!(guard.release().await.unwrap_err(), Lost, NAME);
}

#[tokio::test]
async fn a_full_server_still_renews_and_releases() {
    let server = Server::start();
    let client = connect(&server.url()).await;
    let guards = [
        hold(&client, NAME).await,
        client.lock("shared").shared().acquire().await.unwrap(),
        client.lock("permits").permits(2).acquire().await.unwrap(),
    ];
    server.run(("CONFIG", "SET", "maxmemory", 1));
    let error = failure(client.lock("new").wait(Duration::ZERO)).await;
    assert_error!(error, Unavailable, "memory");
    assert!(!server.exists(&key("new")));

    join_all(guards.iter().map(|guard| assert_kept(guard, 2))).await;
    for guard in guards {
        let key = key(guard.key());
        guard.release().await.unwrap();
        assert!(!server.exists(&key));
    }
    server.run(("CONFIG", "SET", "maxmemory", 0));
    take_turn(&client, "new").await;
}

#[tokio::test]
async fn an_evicting_server_is_warned_about_at_connect() {
    let logs = Logs::capture();
    for policy in ["volatile-lru", "allkeys-lfu"] {
        let server = Server::start_with(&["--maxmemory", "100mb", "--maxmemory-policy", policy]);
        let client = connect(&server.url()).await;
        eventually(&format!("a warning names {policy}"), || {
            logs.contains(&["WARN", policy])
        })
        .await;
        take_turn(&client, NAME).await;
    }
}

#[tokio::test]
async fn a_server_without_info_works() {
    let server = Server::start_with(&["--rename-command", "INFO", ""]);
    let (holder, other) = (connect(&server.url()).await, connect(&server.url()).await);
    assert_notices_arrive(&holder, &other, NAME).await;
}

#[tokio::test]
async fn without_info_a_site_is_stored_again_after_a_reconnect() {
    let server = Server::start_with(&["--rename-command", "INFO", ""]);
    let client = Client::connect(&server.bare_url()).await.unwrap();
    let _guard = hold_long(&client, NAME).await;
    let shows_site = async || {
        let holders = client.holders(NAME).await;
        holders.is_ok_and(|holders| holders[0].site.is_some())
    };
    eventually_async("the site shows", shows_site).await;
    server.run(("DEL", [b"lock:\xFFcards:", NAME.as_bytes()].concat()));
    assert_eq!(client.holders(NAME).await.unwrap()[0].site, None);
    server.run(("CLIENT", "KILL", "TYPE", "pubsub"));
    eventually_async("the site shows again", shows_site).await;
}

/// Between `begin` and `end`, which last several timeouts, the server turns away each new connection.
async fn a_wait_and_a_release_outlast(
    server: &Server,
    url: &str,
    begin: impl AsyncFnOnce(),
    end: impl FnOnce(),
) {
    let timeout = TIMEOUT / 2;
    let client = builder().timeout(timeout).connect(url).await.unwrap();
    let guard = hold_long(&client, "released").await;
    begin().await;
    server.proxy().cut();
    drop(guard);
    let waiter = Waiter::spawn(&client, NAME);
    tokio::time::sleep(timeout * 3).await;
    end();
    waiter.enters().await.release().await.unwrap();
    eventually_async("the release gets through", async || {
        matches!(client.inspect("released").await, Ok(None))
    })
    .await;
}

#[tokio::test]
async fn a_busy_script_that_refuses_the_choice_of_a_database_is_an_outage() {
    let server = Server::start_routed(Route::Proxied, &["--lua-time-limit", "10"]);
    let begin = async || {
        let (mut connection, mut script) = (server.connection(), redis::cmd("EVAL"));
        std::thread::spawn(move || script.arg(("while true do end", 0)).exec(&mut connection));
        eventually("the server is busy", || {
            server.try_query::<()>("PING").is_err()
        })
        .await;
    };
    let end = || server.run(("SCRIPT", "KILL"));
    a_wait_and_a_release_outlast(&server, &(server.bare_url() + "1"), begin, end).await;
}

#[tokio::test]
async fn too_many_clients_at_login_is_an_outage() {
    let server = Server::start_routed(Route::Proxied, &["--requirepass", "secret"]);
    let operator = std::cell::RefCell::new(server.connection());
    let admit = |clients: u32| {
        let mut config = redis::cmd("CONFIG");
        config
            .arg(("SET", "maxclients", clients))
            .exec(&mut *operator.borrow_mut())
            .unwrap();
    };
    let url = server.url().replace("://", "://:secret@");
    a_wait_and_a_release_outlast(&server, &url, async || admit(1), || admit(100)).await;
    assert_ne!(server.info("stats", "rejected_connections").unwrap(), "0");
}
