//! A renewal fails for a passing reason: the lock is still held three leases later.

use std::thread;

use futures_util::future::join_all;
use lock_core::{Client, Guard};
use lock_tests::{Aftermath, Deployment, Kind, Route, Server, eventually, wait_until};

use crate::support::*;

/// One hold of each kind.
async fn hold_every_kind(client: &Client) -> Vec<Guard> {
    let locks = [
        client.lock("exclusive"),
        client.lock("shared").shared(),
        client.lock("permits").permits(2),
        client.lock("fair").fair(),
    ];
    let guards = join_all(locks.iter().map(|lock| lock.acquire())).await;
    guards.into_iter().map(Result::unwrap).collect()
}

async fn assert_all_kept(guards: Vec<Guard>) {
    join_all(guards.iter().map(|guard| assert_kept(guard, 3))).await;
    for guard in guards {
        guard.release().await.unwrap();
    }
}

async fn survives_a_swallowed_renewal(aftermath: Aftermath) {
    let kinds = [
        Kind::Standalone,
        Kind::Cluster,
        Kind::Sentinel,
        Kind::Replicas,
        Kind::Quorum,
    ];
    let deployments = kinds.map(|kind| Deployment::start(kind, Route::Proxied));
    join_all(deployments.iter().map(async |deployment| {
        let client = connect_to(deployment).await;
        let servers = deployment.servers_for(&key("exclusive"));
        let swallow = |server: &&Server| server.proxy().swallow_request("renew", aftermath);
        let traps = Vec::from_iter(servers.iter().map(swallow));
        let guards = match deployment {
            Deployment::Standalone(_) => hold_every_kind(&client).await,
            _ => vec![hold(&client, "exclusive").await],
        };
        join_all(traps.iter().map(|trap| trap.sprung())).await;
        assert_all_kept(guards).await;
    }))
    .await;
}

#[tokio::test]
async fn survives_a_reset() {
    survives_a_swallowed_renewal(Aftermath::Reset).await;
}

#[tokio::test]
async fn survives_a_timeout() {
    survives_a_swallowed_renewal(Aftermath::Silence).await;
}

#[tokio::test]
async fn survives_a_busy_script() {
    let server = Server::start_routed(Route::Proxied, &["--lua-time-limit", "10"]);
    let guards = hold_every_kind(&connect(&server.url()).await).await;
    thread::scope(|scope| {
        scope.spawn(|| server.try_query::<()>(("EVAL", "while true do end", 0)));
        wait_until("the server is busy", || {
            server.try_query::<()>("PING").is_err()
        });
        let renewals = server.proxy().count("renew");
        wait_until("a renewal is refused and sent again", || {
            server.proxy().count("renew") > renewals + guards.len() as u64
        });
        server.run(("SCRIPT", "KILL"));
    });
    assert_all_kept(guards).await;
}

#[tokio::test]
async fn survives_a_server_that_is_loading() {
    let server = Server::start();
    // A loading server answers its clients once per 2 MB read.
    server.run((
        "EVAL",
        "for n = 1, 100 do redis.call('SET', n, ARGV[1]) end",
        0,
        "x".repeat(128 * 1024),
    ));
    // 100 keys at 20 ms each outlast the time between two renewals.
    server.run(("CONFIG", "SET", "key-load-delay", 20_000));
    server.run(("CONFIG", "SET", "rdbcompression", "no"));
    server.run(("CONFIG", "REWRITE"));
    let guards = hold_every_kind(&connect(&server.url()).await).await;
    server.restart_with_data();
    eventually("a request met LOADING", || {
        error_count(&server, "LOADING") > 0
    })
    .await;
    assert_all_kept(guards).await;
}

#[tokio::test]
async fn survives_flushed_scripts() {
    let server = Server::start();
    let guards = hold_every_kind(&connect(&server.url()).await).await;
    server.run(("SCRIPT", "FLUSH"));
    assert_all_kept(guards).await;
    assert!(error_count(&server, "NOSCRIPT") > 0);
}
