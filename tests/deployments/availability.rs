//! Starting during an outage, giving up on one, and asking whether there is one.

use std::time::{Duration, Instant};

use lock_core::{Client, Error};
use lock_tests::{
    Deployment, Kind, Route, Server, eventually, eventually_async, soon, unique_prefix,
};

use crate::access::{LOGIN, least_acl};
use crate::support::*;

const NAME: &str = "account";
const OUTAGE_WAIT: Duration = Duration::from_millis(300);
const KINDS: [Kind; 6] = [
    Kind::Standalone,
    Kind::ShardedEndpoint,
    Kind::Sentinel,
    Kind::Cluster,
    Kind::Quorum,
    Kind::Replicas,
];

/// Runs `case` for every deployment at once, since starting them takes most of the time.
fn on_each_deployment(route: Route, case: impl AsyncFn(&Deployment) + Sync) {
    std::thread::scope(|scope| {
        for kind in KINDS {
            let case = &case;
            let run = move || {
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                let runtime = runtime.enable_all().build().unwrap();
                runtime.block_on(case(&Deployment::start(kind, route)));
            };
            let thread = std::thread::Builder::new().name(format!("{kind:?}"));
            thread.spawn_scoped(scope, run).unwrap();
        }
    });
}

async fn check_fails(client: &Client, cause: &str) {
    eventually_async(cause, async || {
        let error = client.check().await.expect_err("the check passed");
        assert_error!(error, Unavailable);
        error.to_string().contains(cause)
    })
    .await;
}

async fn check_passes(client: &Client) {
    eventually_async("the check passes", async || client.check().await.is_ok()).await;
}

#[test]
fn a_lazy_client_starts_during_an_outage_and_a_check_follows_the_servers() {
    on_each_deployment(Route::Proxied, async |deployment| {
        let servers = deployment.servers();
        // Replication goes through the proxies too, so only scripts are made to fail.
        for server in servers {
            server.proxy().fail_request(
                "EVALSHA",
                "LOADING not yet",
                lock_tests::Times::UntilHealed,
            );
        }
        let builder = deployment.builder().wait(lock_tests::PATIENCE);
        let client = builder.connect_lazy(&deployment.url()).unwrap();
        let waiter = Waiter::spawn(&client, NAME);
        check_fails(&client, "LOADING").await;
        assert_error!(
            client.lock("other").try_acquire().await.unwrap_err(),
            Unavailable
        );
        assert_error!(client.inspect(NAME).await.unwrap_err(), Unavailable);

        servers.iter().for_each(|server| server.proxy().heal());
        waiter.enters().await.release().await.unwrap();
        check_passes(&client).await;

        // One shard is enough to fail, and so is a majority.
        let primaries = deployment.primaries();
        let failing = if matches!(deployment, Deployment::Quorum(_)) {
            2
        } else {
            1
        };
        for last in 0..primaries.len() {
            let full = || primaries.iter().cycle().skip(last).take(failing);
            full().for_each(|server| server.run(("CONFIG", "SET", "maxmemory", 1)));
            check_fails(&client, "OOM").await;
            full().for_each(|server| server.run(("CONFIG", "SET", "maxmemory", 0)));
            check_passes(&client).await;
        }
    });
}

#[test]
fn a_check_works_under_the_least_acl_and_leaves_no_key() {
    on_each_deployment(Route::Direct, async |deployment| {
        for server in deployment.servers() {
            server.run((least_acl(), "+cluster|slots", "+wait"));
        }
        let url = deployment.url().replace("://", LOGIN);
        let client = deployment.builder().connect(&url).await.unwrap();
        check_passes(&client).await;
        assert_eq!(deployment.keys(""), Vec::<Vec<u8>>::new());
        client.close(Duration::ZERO).await;
        assert_error!(client.check().await.unwrap_err(), Closed);
    });
}

#[tokio::test]
async fn a_lazy_client_waits_for_a_server_that_is_down() {
    let server = Server::start();
    server.kill();
    let client = builder().connect_lazy(&server.url()).unwrap();
    let waiter = Waiter::spawn(&client, NAME);
    check_fails(&client, &server.address()).await;
    server.restart_empty();
    waiter.enters().await.release().await.unwrap();
    assert_notices_arrive(&connect(&server.url()).await, &client, NAME).await;
}

#[test]
fn a_lazy_client_needs_no_runtime_and_refuses_a_wrong_url_or_setting_at_once() {
    let url = Deployment::shared(Kind::Standalone).url();
    builder().connect_lazy(&url).unwrap();
    assert_error!(
        builder().connect_lazy("nothing").unwrap_err(),
        Invalid,
        "URL"
    );
    let no_lease = builder().lease(Duration::ZERO);
    assert_error!(no_lease.connect_lazy(&url).unwrap_err(), Invalid, "lease");
}

#[tokio::test]
async fn the_first_attempt_of_a_lazy_client_waits_for_the_connection() {
    let url = Deployment::shared(Kind::Cluster).url();
    let builder = builder().prefix(&unique_prefix()).timeout(LONG_LEASE);
    let client = builder.connect_lazy(&url).unwrap();
    assert!(client.lock(NAME).try_acquire().await.unwrap().is_some());
}

#[tokio::test]
async fn a_lazy_client_reports_a_refusal_and_tries_on_until_it_is_closed() {
    let server = Server::start_routed(Route::Proxied, &[]);
    let connect = || {
        builder()
            .connect_lazy(&server.url().replace("://", LOGIN))
            .unwrap()
    };
    let (client, closed) = (connect(), connect());
    assert_error!(failure(client.lock(NAME)).await, Rejected, "WRONGPASS");
    closed.close(Duration::ZERO).await;
    server.run(least_acl());
    check_passes(&client).await;
    client.close(Duration::ZERO).await;
    eventually("no connection is left", || {
        server.proxy().open_connections() == 0
    })
    .await;
}

#[tokio::test]
async fn a_lazy_client_points_to_the_mistake_in_its_url_as_connect_does() {
    let server = Server::start();
    server.run(least_acl());
    let url = server.url().replace("://", "://locks@");
    let client = builder().connect_lazy(&url).unwrap();
    for error in [
        refusal(builder(), &url).await,
        failure(client.lock(NAME)).await,
    ] {
        assert_error!(error, Rejected, "WRONGPASS", "user:password@");
    }
}

#[tokio::test]
async fn a_check_fails_on_a_server_that_takes_no_writes_or_is_silent() {
    let (server, primary) = (Server::start_routed(Route::Proxied, &[]), Server::start());
    let builder = builder().timeout(Duration::from_millis(500));
    let client = builder.connect(&server.url()).await.unwrap();
    server.run(("CONFIG", "SET", "min-replicas-to-write", 1));
    check_fails(&client, "NOREPLICAS").await;
    server.run(("CONFIG", "SET", "min-replicas-to-write", 0));
    server.run(("REPLICAOF", "127.0.0.1", primary.port()));
    check_fails(&client, "replica").await;
    server.run(("REPLICAOF", "NO", "ONE"));
    check_passes(&client).await;
    server.proxy().silence();
    check_fails(&client, "no answer within 500ms").await;
}

/// A service that is not ready gets no traffic, so nothing else would replace the connection.
#[test]
fn checks_alone_replace_a_connection_that_has_gone_silent() {
    on_each_deployment(Route::Proxied, async |deployment| {
        // Silencing the primary would also cut off its replicas.
        let builder = deployment.builder().replicas(0).timeout(TIMEOUT / 2);
        let client = builder.connect_lazy(&deployment.url()).unwrap();
        check_passes(&client).await;
        for server in deployment.primaries() {
            server.proxy().silence_open();
        }
        check_passes(&client).await;
    });
}

#[tokio::test]
async fn a_check_fails_on_a_damaged_token_counter_and_leaves_every_counter_alone() {
    const COUNTER: &[u8] = b"lock:\xfftoken";
    let server = Server::start();
    let client = connect(&server.url()).await;
    let token = take_turn(&client, NAME).await;
    client.check().await.unwrap();
    assert_eq!(server.query::<u64>(("GET", COUNTER)), token);
    for damage in [("SET", "abc"), ("SET", "9007199254740991"), ("RPUSH", "7")] {
        server.run(("DEL", COUNTER));
        server.run((damage.0, COUNTER, damage.1));
        let content: Vec<u8> = server.query(("DUMP", COUNTER));
        assert_error!(client.check().await.unwrap_err(), Rejected, "token counter");
        assert_eq!(server.query::<Vec<u8>>(("DUMP", COUNTER)), content);
        assert_eq!(server.keys(PREFIX), [COUNTER]);
    }
}

#[tokio::test]
async fn a_check_needs_the_replicas_that_a_grant_needs_but_no_minority_of_a_quorum() {
    let quorum = Deployment::start(Kind::Quorum, Route::Direct);
    let client = connect_to(&quorum).await;
    quorum.servers()[0].pause();
    client.check().await.unwrap();

    let builder = builder().replicas(1).timeout(Duration::from_millis(500));
    let client = builder.connect(&quorum.servers()[1].url()).await.unwrap();
    check_fails(&client, "0 of 1 replicas").await;
}

#[tokio::test]
async fn a_check_follows_the_simulator() {
    let client = Client::builder().connect_lazy("memory://").unwrap();
    client.check().await.unwrap();
    client.simulator().unwrap().set_unavailable(true);
    assert_error!(client.check().await.unwrap_err(), Unavailable, "simulator");
}

async fn assert_gives_up<T: std::fmt::Debug>(wait: impl Future<Output = Result<T, Error>>) {
    let start = Instant::now();
    assert_error!(soon("the wait ends", wait).await.unwrap_err(), Unavailable);
    assert!(start.elapsed() >= OUTAGE_WAIT, "{:?}", start.elapsed());
}

#[tokio::test]
async fn outage_wait_ends_endless_waits_re_entries_and_lock_all_but_no_hold() {
    let server = Server::start_routed(Route::Proxied, &[]);
    let builder = builder()
        .outage_wait(OUTAGE_WAIT)
        .lease(LONG_LEASE)
        .wait(Duration::MAX);
    let client = builder.connect(&server.url()).await.unwrap();
    let guard = hold(&client, NAME).await;
    let _theirs = hold_long(&connect(&server.url()).await, "z").await;

    let both = client.lock_all(["y", "z"]);
    let mut both = std::pin::pin!(both.acquire());
    assert!(
        tokio::time::timeout(2 * OUTAGE_WAIT, &mut both)
            .await
            .is_err()
    );
    server.proxy().refuse();
    assert_error!(soon("lock_all ends", both).await.unwrap_err(), Unavailable);
    assert_gives_up(client.lock("free").acquire()).await;
    assert_gives_up(client.lock_all(["a", "b"]).acquire()).await;
    assert_gives_up(guard.reenter()).await;
    assert_gives_up(guard.scope(client.lock(NAME).acquire())).await;

    server.proxy().heal();
    eventually("its first key is released", || !server.exists(&key("y"))).await;
    guard.release().await.unwrap();
}
