//! A request or its reply is lost: the retry must have the effect of one request.

use lock_core::{Client, Error, Lock};
use lock_tests::{
    Aftermath, Deployment, Kind, Logs, Mishap, Proxy, Route, Server, Trap, eventually,
    eventually_async,
};

use crate::support::*;

type Swallow = fn(&Proxy, &str, Aftermath) -> Trap;

const NAME: &str = "order";
const FAULTS: [(Swallow, Aftermath); 3] = [
    (Proxy::swallow_reply, Aftermath::Reset),
    (Proxy::swallow_reply, Aftermath::Silence),
    (Proxy::swallow_request, Aftermath::Reset),
];

/// Runs `step` while each server that has the lock loses one message with `word`.
async fn losing<T>(
    deployment: &Deployment,
    (swallow, aftermath): (Swallow, Aftermath),
    word: &str,
    step: impl Future<Output = T>,
) -> T {
    let servers = deployment.servers_for(&key(NAME));
    let traps = Vec::from_iter(
        servers
            .iter()
            .map(|server| swallow(server.proxy(), word, aftermath)),
    );
    let outcome = step.await;
    for trap in traps {
        trap.sprung().await;
    }
    outcome
}

async fn holders_and_count(client: &Client) -> (u32, u32) {
    let info = client
        .inspect(NAME)
        .await
        .unwrap()
        .expect("the lock is taken");
    (info.holders, info.hold_count)
}

async fn each_step_counts_once(kind: Kind, configure: fn(Lock) -> Lock) {
    let deployment = Deployment::start(kind, Route::Proxied);
    let client = connect_to(&deployment).await;
    let observer = deployment.client(PREFIX).await;
    let lock = configure(client.lock(NAME).lease(LONG_LEASE));
    for fault in FAULTS {
        let guard = losing(&deployment, fault, "acquire", lock.acquire())
            .await
            .unwrap();
        assert_eq!(holders_and_count(&observer).await, (1, 1));

        let inner = losing(&deployment, fault, "count", guard.reenter())
            .await
            .unwrap();
        assert_eq!(holders_and_count(&observer).await, (1, 2));
        inner.release().await.unwrap();
        assert_eq!(holders_and_count(&observer).await, (1, 1));

        match losing(&deployment, fault, "release", guard.release()).await {
            Ok(()) => {}
            Err(Error::Unavailable { .. }) if fault.1 == Aftermath::Silence => {}
            Err(error) => panic!("{error}"),
        }
        assert_nothing_left(&deployment).await;
    }
}

macro_rules! each_step_counts_once {
    ($($name:ident: $kind:ident, $configure:expr;)*) => {
        mod each_step_counts_once {
            use super::*;
            $(
                #[tokio::test]
                async fn $name() {
                    each_step_counts_once(Kind::$kind, $configure).await;
                }
            )*
        }
    };
}

each_step_counts_once! {
    exclusive: Standalone, |lock| lock;
    shared: Standalone, Lock::shared;
    permits: Standalone, |lock| lock.permits(2);
    fair: Standalone, Lock::fair;
    in_a_cluster: Cluster, |lock| lock;
    with_sentinels: Sentinel, |lock| lock;
    with_replicas: Replicas, |lock| lock;
    on_a_quorum: Quorum, |lock| lock;
}

#[tokio::test]
async fn each_step_counts_once_on_the_socket_for_dense_traffic() {
    let deployment = Deployment::start(Kind::Standalone, Route::Proxied);
    let proxy = deployment.servers()[0].proxy();
    for (fault, word) in FAULTS
        .into_iter()
        .flat_map(|fault| [(fault, "acquire"), (fault, "release")])
    {
        let connections = proxy.total_connections();
        let client = connect_to(&deployment).await;
        eventually_async("the client opens a third connection", async || {
            for _ in 0..100 {
                take_turn(&client, NAME).await;
            }
            proxy.total_connections() > connections + 2
        })
        .await;
        let lock = client.lock(NAME).lease(LONG_LEASE);
        losing(&deployment, fault, word, lock.run(|_| async {}))
            .await
            .unwrap();
        assert_nothing_left(&deployment).await;
    }
}

#[tokio::test]
async fn an_unanswered_attempt_is_undone() {
    let server = Server::start_routed(Route::Proxied, &[]);
    let client = connect(&server.url()).await;
    let trap = server.proxy().swallow_reply("acquire", Aftermath::Silence);
    let lock = client.lock(NAME).lease(LONG_LEASE);
    tokio::select! {
        outcome = lock.acquire() => panic!("{outcome:?}"),
        () = trap.sprung() => assert!(server.exists(&key(NAME))),
    }
    eventually("the grant is undone", || !server.exists(&key(NAME))).await;
}

#[tokio::test]
async fn a_release_that_arrives_late_spares_the_next_hold() {
    let server = Server::start_routed(Route::Proxied, &[]);
    let client = connect(&server.url()).await;
    let first = hold_long(&client, NAME).await;
    let trap = server
        .proxy()
        .swallow_request("release", Aftermath::Silence);
    drop(first);
    trap.sprung().await;
    let second = hold_long(&client, NAME).await;

    let scripts_run = server.command_count("evalsha");
    server.proxy().heal();
    eventually("the old release arrives", || {
        server.command_count("evalsha") > scripts_run
    })
    .await;
    assert!(server.exists(&key(NAME)));
    second.release().await.unwrap();
}

async fn the_subscription_comes_back_after(fault: fn(&Proxy)) {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let (holder, other) = (connect(&server.url()).await, connect(&proxy.url()).await);
    let guard = hold_long(&holder, NAME).await;
    let waiter = Waiter::queue(&holder, &other, NAME).await;
    eventually("the waiter has subscribed", || proxy.subscribers() == 1).await;

    fault(&proxy);
    waiter.takes_over_from(guard).await;
    assert_notices_arrive(&holder, &other, NAME).await;
    assert_eq!(proxy.subscribers(), 1);
}

#[tokio::test]
async fn a_waiter_enters_though_its_subscriber_was_killed() {
    the_subscription_comes_back_after(Proxy::cut_subscribers).await;
}

#[tokio::test]
async fn a_waiter_enters_though_its_subscriber_fell_silent() {
    the_subscription_comes_back_after(Proxy::silence_subscribers).await;
}

#[tokio::test]
async fn notices_come_back_though_the_log_panics_on_their_loss() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let (holder, other) = (connect(&server.url()).await, connect(&proxy.url()).await);
    let warning = ["no wake-up notices", &proxy.address()];
    let tripwire = Logs::capture().tripwire(Mishap::Panic, &warning);
    proxy.cut_subscribers();
    tripwire.tripped().await;
    assert_notices_arrive(&holder, &other, NAME).await;
}
