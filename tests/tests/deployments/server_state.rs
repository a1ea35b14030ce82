//! The server is full, evicts, or has lost its data.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_core::Client;
use lock_tests::{Logs, Server, soon};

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
        assert!(
            logs.contains(&["WARN", policy]),
            "no warning names {policy}"
        );
        take_turn(&client, NAME).await;
    }
}

#[tokio::test]
async fn a_server_without_info_works() {
    let server = Server::start_with(&["--rename-command", "INFO", ""]);
    let (holder, other) = (connect(&server.url()).await, connect(&server.url()).await);
    assert_notices_arrive(&holder, &other, NAME).await;
}
