//! Calls keep coming while a server is in trouble. What the client sends it must not grow with them.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use lock_core::{Client, Error, Watch};
use lock_tests::{
    Deployment, Kind, PATIENCE, Proxy, Route, Times, eventually_async, promptly, soon,
};
use tokio::task::JoinSet;
use tokio::time::interval;

use crate::support::*;

const TIMEOUT: Duration = Duration::from_secs(1);
const CALLS: u64 = 1_000;
/// The calls last for two timeouts.
const SPACING: Duration = Duration::from_millis(2);

async fn connect_to(deployment: &Deployment) -> Client {
    let builder = deployment.builder().timeout(TIMEOUT).lease(LONG_LEASE);
    // Else a busy machine would put many calls in the one batch that probes the server.
    let builder = builder.sharded_endpoint();
    builder.connect(&deployment.url()).await.unwrap()
}

/// Starts a steady stream of short waits, each for a key of its own.
async fn stream(client: &Client, name: &str, calls: &mut JoinSet<Result<(), Error>>) {
    let mut ticks = interval(SPACING);
    for call in 0..CALLS {
        ticks.tick().await;
        let lock = client.lock(format!("{name}-{call}")).wait(TIMEOUT / 10);
        calls.spawn(async move { lock.run(async |_| ()).await });
    }
}

/// `fault` strikes the first server, or its replica, and `heal` ends it.
async fn the_backlog_is_bounded(
    deployment: &Deployment,
    fault: impl FnOnce(&Proxy),
    heal: impl FnOnce(&Proxy),
) {
    let (client, proxy) = (
        connect_to(deployment).await,
        deployment.servers()[0].proxy(),
    );
    let mut calls = JoinSet::new();
    fault(proxy);
    // It takes the client a timeout or two to notice.
    stream(&client, "early", &mut calls).await;
    let before = (proxy.total_connections(), proxy.count("acquire"));
    stream(&client, "late", &mut calls).await;
    let connections = proxy.total_connections() - before.0;
    let acquires = proxy.count("acquire") - before.1;
    assert!(
        connections < CALLS / 10 && acquires < CALLS / 4,
        "{connections} connections and {acquires} acquires for {CALLS} calls"
    );
    for outcome in soon("every call ends", calls.join_all()).await {
        assert!(
            matches!(outcome, Ok(()) | Err(Error::Unavailable { .. })),
            "{outcome:?}"
        );
    }

    heal(proxy);
    eventually_async("service is back", async || {
        client.lock("after").run(async |_| ()).await.is_ok()
    })
    .await;
    assert_nothing_left(deployment).await;
}

fn one_server() -> Deployment {
    Deployment::start(Kind::Standalone, Route::Proxied)
}

#[tokio::test]
async fn while_connections_are_accepted_and_closed() {
    let deployment = one_server();
    the_backlog_is_bounded(&deployment, Proxy::refuse, Proxy::heal).await;
    // Nothing got through meanwhile, so these are what had piled up.
    let releases = deployment.servers()[0].proxy().count("release");
    assert!(releases < CALLS / 4, "{releases} releases");
}

#[tokio::test]
async fn while_the_server_is_silent() {
    the_backlog_is_bounded(&one_server(), Proxy::silence, Proxy::heal).await;
}

#[tokio::test]
async fn while_every_reply_is_an_unknown_error() {
    let fail = |proxy: &Proxy| {
        proxy.fail_reply("evalsha", "upstream failure", Times::UntilHealed);
    };
    the_backlog_is_bounded(&one_server(), fail, Proxy::heal).await;
}

#[tokio::test]
async fn while_a_node_of_a_quorum_is_slow() {
    const TURNS: u64 = 1_000;
    let deployment = Deployment::start(Kind::Quorum, Route::Proxied);
    // No timeout relieves the slow node.
    let builder = builder().timeout(PATIENCE).lease(LONG_LEASE);
    let client = builder.connect(&deployment.url()).await.unwrap();
    let slow = &deployment.servers()[0];
    slow.proxy().trickle_replies(TIMEOUT / 10);
    for turn in 0..TURNS {
        take_turn(&client, &turn.to_string()).await;
    }
    let acquires = slow.proxy().count("acquire");
    assert!(acquires < TURNS / 2, "{acquires} acquires in {TURNS} turns");

    slow.proxy().heal();
    assert_nothing_left(&deployment).await;
    deployment.servers()[1].proxy().refuse();
    take_turn(&client, "after").await;
}

#[tokio::test]
async fn while_the_required_replica_is_down() {
    let deployment = Deployment::start(Kind::Replicas, Route::Proxied);
    let replica = &deployment.servers()[1];
    the_backlog_is_bounded(&deployment, |_| replica.pause(), |_| replica.resume()).await;
}

#[tokio::test]
async fn replies_that_trickle_keep_no_request_waiting_for_long() {
    const REQUESTS: usize = 300;
    let deployment = one_server();
    let client = connect_to(&deployment).await;
    // This has the script cached. Otherwise only refusals would trickle in.
    client.inspect("free").await.unwrap();
    // No reply is shorter than four bytes, so a timeout lasts for 25 at most.
    deployment.servers()[0]
        .proxy()
        .trickle_replies(TIMEOUT / 100);
    let outcomes = join_all((0..REQUESTS).map(|_| client.inspect("free")));
    let outcomes = soon("every request ends", outcomes).await;
    let answered = outcomes.iter().flatten().count();
    assert!(
        (1..REQUESTS / 3).contains(&answered),
        "{answered} were answered"
    );
    for error in outcomes.into_iter().filter_map(Result::err) {
        assert_error!(error, Unavailable);
    }
}

/// With a `timeout` that no test outlasts, whatever waits behind the silent node is never done.
#[tokio::test]
async fn a_silent_node_of_a_cluster_delays_only_its_own_keys() {
    const STUCK: usize = 1_500;
    let deployment = Deployment::start(Kind::Cluster, Route::Direct);
    let builder = builder().timeout(PATIENCE * 2).lease(LONG_LEASE);
    let client = builder.connect(&deployment.url()).await.unwrap();
    let silent = deployment.servers_for("{3}")[0];
    let is_silent =
        |tag: &u32| deployment.servers_for(&format!("{{{tag}}}"))[0].port() == silent.port();
    let healthy = format!("{{{}}}", (0..).find(|tag| !is_silent(tag)).unwrap());

    let names = Vec::from_iter((0..STUCK).map(|number| format!("{{3}}{number}")));
    let mut watches = Vec::from_iter(names.iter().map(|name| client.watch(name)));
    watches.push(client.watch(&healthy));
    try_join_all(watches.iter_mut().map(Watch::next))
        .await
        .unwrap();

    silent.pause();
    // A watch goes on after its future is dropped. All are now read in one round.
    watches
        .iter_mut()
        .for_each(|watch| assert!(watch.next().now_or_never().is_none()));
    let (mut watch, mut calls) = (watches.pop().unwrap(), JoinSet::new());
    for name in names {
        let lock = client.lock(name);
        calls.spawn(async move { lock.acquire().await });
    }
    tokio::task::yield_now().await;
    let lock = client.lock(&healthy);
    let guard = promptly(lock.acquire()).await.unwrap();
    assert!(promptly(watch.next()).await.unwrap().is_some());
    guard.release().await.unwrap();
    assert!(promptly(lock.try_acquire()).await.unwrap().is_some());
    silent.resume();
    calls.shutdown().await;
    assert_nothing_left(&deployment).await;
}

#[tokio::test]
async fn time_in_the_clients_own_backlog_is_no_outage() {
    // They go about a thousand at a time, so the last wait for five round trips.
    const TICKETS: usize = 5_000;
    const TIMEOUT: Duration = Duration::from_secs(4);
    let deployment = one_server();
    let builder = builder().timeout(TIMEOUT).lease(LONG_LEASE);
    let client = builder.connect(&deployment.url()).await.unwrap();
    let detach = async |number: usize| hold(&client, &number.to_string()).await.detach().await;
    let tickets = futures_util::stream::iter(0..TICKETS).map(detach);
    let tickets: Vec<_> = tickets.buffered(256).try_collect().await.unwrap();

    deployment.servers()[0].proxy().delay_replies(TIMEOUT / 4);
    let outcomes = join_all(tickets.iter().map(|ticket| client.resume(ticket))).await;
    deployment.servers()[0].proxy().heal();
    let errors = Vec::from_iter(outcomes.into_iter().filter_map(Result::err));
    assert!(errors.is_empty(), "{} times {}", errors.len(), errors[0]);
}
