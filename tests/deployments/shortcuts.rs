//! The two quick ways to a primary, on each kind of connection: the direct socket, and a Cluster's pipelines.

use lock_core::{Client, Guard};
use lock_tests::{Aftermath, Cluster, Deployment, Kind, Proxy, Route, Server};
use lock_tests::{await_waiters, eventually, eventually_async, reach_direct_socket, spawn_acquire};

use crate::support::*;

const NAME: &str = "dense";

/// A waiter that asks by its direct socket gets its grant there.
async fn assert_grants_are_pushed_directly(holder: &Client, other: &Client, primary: &Server) {
    eventually_async("a grant goes to the direct socket", async || {
        reach_direct_socket(other, primary, NAME).await;
        let guard = hold(holder, NAME).await;
        let waiter = spawn_acquire(other.lock(NAME));
        await_waiters(holder, NAME, 1).await;
        let counts = || ["EVALSHA", "PUBLISH"].map(|command| primary.command_count(command));
        let (token, asks_directly, before) =
            (guard.token(), awaits_a_direct_push(primary), counts());
        guard.release().await.unwrap();
        let guard = waiter.enters().await;
        // A second call would be a poll, and a second notice for the client's own channel.
        let took_one_notice = counts() == before.map(|count| count + 1);
        assert!(guard.token() > token);
        guard.release().await.unwrap();
        asks_directly && took_one_notice
    })
    .await;
}

/// Only a secret for the direct socket is so low a score.
fn awaits_a_direct_push(primary: &Server) -> bool {
    let queues = primary.keys(PREFIX).into_iter();
    let mut queues = queues.filter(|key| key.starts_with(b"lock:\xFFqueue:"));
    queues.any(|queue| primary.query(("ZCOUNT", queue, "-inf", -(1i64 << 53))))
}

#[tokio::test]
async fn each_deployment_has_a_direct_socket_for_requests_and_pushed_grants() {
    for kind in [
        Kind::Standalone,
        Kind::Sentinel,
        Kind::Cluster,
        #[cfg(feature = "tls")]
        Kind::Tls,
    ] {
        let deployment = Deployment::start(kind, Route::Direct);
        let (holder, other) = (connect_to(&deployment).await, connect_to(&deployment).await);
        let primary = deployment.servers_for(&key(NAME))[0];
        assert_grants_are_pushed_directly(&holder, &other, primary).await;
        assert_nothing_left(&deployment).await;
    }
}

#[tokio::test]
async fn so_has_a_unix_socket() {
    let server = Server::start_with(&["--unixsocket", "redis.sock"]);
    let url = format!("redis+unix://{}/redis.sock", server.dir().display());
    assert_grants_are_pushed_directly(&connect(&url).await, &connect(&url).await, &server).await;
}

#[tokio::test]
async fn a_grant_for_a_direct_socket_that_has_closed_goes_to_the_clients_own_channel() {
    let server = Server::start();
    let (holder, other) = (connect(&server.url()).await, connect(&server.url()).await);
    eventually_async("a waiter enters with no poll", async || {
        reach_direct_socket(&other, &server, NAME).await;
        let guard = hold(&holder, NAME).await;
        let waiter = spawn_acquire(other.lock(NAME));
        await_waiters(&holder, NAME, 1).await;
        server.kill_direct_sockets();
        let (asks_directly, calls) = (
            awaits_a_direct_push(&server),
            server.command_count("EVALSHA"),
        );
        guard.release().await.unwrap();
        let guard = waiter.enters().await;
        let only_the_release_ran = server.command_count("EVALSHA") == calls + 1;
        guard.release().await.unwrap();
        asks_directly && only_the_release_ran
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_direct_socket_leaves_a_primary_that_the_sentinels_have_replaced() {
    let set = lock_tests::Sentinel::start(Route::Direct);
    let (old, client) = (set.primary(), connect(&set.url()).await);
    reach_direct_socket(&client, old, NAME).await;
    // It would be demoted some seconds later, which closes its connections.
    old.run(("ACL", "SETUSER", "default", "-replicaof", "-slaveof"));
    // Without a pause in the traffic, the socket can't close for being idle.
    let dense = tokio::spawn({
        let lock = client.lock("other");
        async move {
            loop {
                _ = lock.run(async |_| ()).await;
            }
        }
    });
    let new = set.fail_over();
    eventually("the traffic follows", || new.command_count("EVALSHA") > 20).await;
    dense.abort();
    reach_direct_socket(&client, new, NAME).await;
    let _guard = hold(&client, NAME).await;
    assert!(new.exists(&key(NAME)) && !old.exists(&key(NAME)));
}

#[tokio::test]
async fn a_direct_socket_follows_a_slot_that_moves() {
    let cluster = Cluster::start(Route::Direct);
    let client = connect(&cluster.url()).await;
    reach_direct_socket(&client, cluster.owner_of(key(NAME)), NAME).await;
    let guard = hold(&client, NAME).await;
    cluster.begin_migration(key(NAME)).finish();
    guard.release().await.unwrap();
    let new = cluster.owner_of(key(NAME));
    assert!(!new.exists(&key(NAME)));
    reach_direct_socket(&client, new, NAME).await;
}

/// A `lock_all` makes the calls for all of these due together.
fn many_names() -> Vec<String> {
    (0..200).map(|number| format!("name-{number}")).collect()
}

async fn take_all(client: &Client, deployment: &Deployment) -> Guard {
    let guard = client.lock_all(many_names()).acquire().await.unwrap();
    let is_lock = |key: &&Vec<u8>| key.starts_with(b"lock:name-");
    let keys = deployment.keys(PREFIX);
    assert_eq!(keys.iter().filter(is_lock).count(), many_names().len());
    guard
}

#[tokio::test]
async fn each_call_of_a_pipeline_gets_through_a_lost_script_a_moved_slot_and_a_lost_reply() {
    let deployment = Deployment::start(Kind::Cluster, Route::Proxied);
    let Deployment::Cluster(cluster) = &deployment else {
        unreachable!()
    };
    let client = connect_to(&deployment).await;
    let node = cluster.owner_of(key("name-7"));
    let round = async |fault: &dyn Fn()| {
        fault();
        let guard = take_all(&client, &deployment).await;
        fault();
        guard.release().await.unwrap();
        assert_nothing_left(&deployment).await;
    };
    // The first makes the token counters.
    round(&|| {}).await;
    round(&|| node.run(("SCRIPT", "FLUSH"))).await;

    let lost = node.proxy().swallow_reply("acquire", Aftermath::Reset);
    let guard = take_all(&client, &deployment).await;
    assert!(lost.has_sprung());
    guard.release().await.unwrap();
    assert_nothing_left(&deployment).await;

    round(&|| cluster.begin_migration(key("name-7")).finish()).await;
}

/// Takes the lock on a client whose next release will need no script.
async fn hold_for_a_bare_release(client: &Client, server: &Server) -> Guard {
    eventually_async("a release needs no script", async || {
        reach_direct_socket(client, server, NAME).await;
        let guard = hold(client, NAME).await;
        let calls = server.command_count("EVALSHA");
        guard.release().await.unwrap();
        assert!(!server.exists(&key(NAME)));
        server.command_count("EVALSHA") == calls
    })
    .await;
    hold(client, NAME).await
}

#[tokio::test]
async fn a_release_with_no_script_still_wakes_a_waiter() {
    let server = Server::start();
    let (holder, other) = (connect(&server.url()).await, connect(&server.url()).await);
    eventually_async("a waiter enters with no poll", async || {
        let guard = hold_for_a_bare_release(&holder, &server).await;
        let waiter = spawn_acquire(other.lock(NAME));
        await_waiters(&other, NAME, 1).await;
        server.run(("CONFIG", "SET", "slowlog-log-slower-than", 0));
        server.run(("SLOWLOG", "RESET"));
        guard.release().await.unwrap();
        let guard = waiter.enters().await;
        let calls = calls_in_the_slow_log(&server);
        guard.release().await.unwrap();
        calls == ["HDEL", "EVALSHA"]
    })
    .await;
}

#[tokio::test]
async fn a_release_with_no_script_succeeds_though_the_queue_cannot_be_woken() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let (holder, other) = (connect(&proxy.url()).await, connect(&server.url()).await);
    eventually_async("only the call to wake the queue is lost", async || {
        let guard = hold_for_a_bare_release(&holder, &server).await;
        let waiter = spawn_acquire(other.lock(NAME));
        await_waiters(&other, NAME, 1).await;
        let trap = proxy.swallow_request("single release", Aftermath::Silence);
        let released = guard.release().await;
        let was_lost = trap.has_sprung();
        proxy.heal();
        waiter.enters().await.release().await.unwrap();
        was_lost && released.is_ok()
    })
    .await;
}

/// The releases and script calls that clients have sent, oldest first.
fn calls_in_the_slow_log(server: &Server) -> Vec<String> {
    type Entry = (u64, u64, u64, Vec<Vec<u8>>, String, String);
    let log: Vec<Entry> = server.query(("SLOWLOG", "GET", 128));
    let of_clients = log
        .into_iter()
        .rev()
        .filter(|entry| entry.4.starts_with("127."));
    let commands = of_clients.map(|entry| entry.3[0].escape_ascii().to_string());
    Vec::from_iter(commands.filter(|command| ["HDEL", "EVALSHA"].contains(&&**command)))
}

#[tokio::test]
async fn a_release_with_no_script_reports_a_loss_and_frees_no_later_holders_lock() {
    let server = Server::start();
    let (first, next) = (connect(&server.url()).await, connect(&server.url()).await);
    let guard = hold_for_a_bare_release(&first, &server).await;
    server.run(("DEL", key(NAME)));
    let later = hold(&next, NAME).await;
    assert_error!(guard.release().await, Lost, "deleted");
    later.release().await.unwrap();
}
