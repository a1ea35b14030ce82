//! What `connect` says of an ACL that denies something, and the manual's ACLs for Redisson's locks.

use std::{fs, path::Path};

use lock_core::Client;
use lock_tests::{Deployment, Kind, Logs, Route, Server, eventually};

use crate::access::{LOGIN, addition_for, denials, least_acl};
use crate::support::*;

const NAME: &str = "order:7";
const WARNING: &str = "denies a key or a command";

/// A server whose user has the least ACL, changed by `rules`, and that user's URL.
fn with_rules(rules: &[&[u8]]) -> (Server, String) {
    let server = Server::start();
    server.run((least_acl(), rules));
    let url = server.url().replace("://", LOGIN);
    (server, url)
}

async fn assert_warned(logs: &Logs, server: &Server, about: &str) {
    eventually("the warning is logged", || {
        logs.contains(&["WARN", WARNING, &server.address(), about])
    })
    .await;
}

#[tokio::test]
async fn connect_names_each_missing_command_that_every_lock_needs() {
    let (server, url) = with_rules(&[]);
    for command in [
        "TIME",
        "SET",
        "EXISTS",
        "PEXPIRE",
        "HSET",
        "HDEL",
        "HRANDFIELD",
    ] {
        server.run((least_acl(), format!("-{command}")));
        let named = format!("may not call {command} (");
        assert_error!(refusal(builder(), &url).await, Rejected, &named);
    }
    server.run((least_acl(), "-hset", "-zadd"));
    assert_error!(refusal(builder(), &url).await, Rejected, "HSET, ZADD");
    assert_eq!(server.keys(""), [[0; 0]; 0]);
}

#[tokio::test]
async fn a_missing_command_that_only_some_locks_need_is_a_warning() {
    let (logs, (server, url)) = (Logs::capture(), with_rules(&[b"-zcount"]));
    take_turn(&connect(&url).await, NAME).await;
    assert_warned(&logs, &server, "ZCOUNT").await;
}

#[tokio::test]
async fn a_user_that_may_not_write_still_inspects() {
    let (server, url) = with_rules(&[b"-@write"]);
    let _guard = hold(&connect(&server.url()).await, NAME).await;
    let info = connect(&url).await.inspect(NAME).await.unwrap();
    assert!(info.is_some());
}

#[tokio::test]
async fn patterns_narrower_than_the_prefix_connect_with_a_warning() {
    let logs = Logs::capture();
    for builder in [builder(), builder().sharded_endpoint()] {
        let (server, url) = with_rules(&[
            b"resetkeys",
            b"~lock:order:*",
            b"~lock:\xfftoken*",
            b"~lock:\xffqueue:*order:*",
        ]);
        take_turn(&builder.clone().connect(&url).await.unwrap(), NAME).await;
        assert_warned(&logs, &server, "NOPERM").await;
        server.run(("ACL", "SETUSER", "locks", "-time"));
        assert_error!(refusal(builder, &url).await, Rejected, "server's clock");
    }
}

/// Gives the user the least ACL and the manual's additions for `purposes`, and uses it.
async fn the_documented_acl_is_enough_for_redisson(kind: Kind, purposes: &[&str]) {
    let deployment = Deployment::start(kind, Route::Direct);
    let rules = purposes.iter().flat_map(|purpose| addition_for(purpose));
    // What redis-cli makes of the quotes.
    let rules = Vec::from_iter(rules.map(|rule| match rule.as_str() {
        r#""~\xff*""# => b"~\xff*".to_vec(),
        _ => rule.into_bytes(),
    }));
    for server in deployment.servers() {
        server.run((least_acl(), &rules));
    }
    let url = deployment.url().replace("://", LOGIN);
    let connect =
        async || -> Client { builder().redisson_compatible().connect(&url).await.unwrap() };
    let (holder, other) = (connect().await, connect().await);
    assert_notices_arrive(&holder, &other, NAME).await;

    let guard = hold(&holder, NAME).await;
    let waiter = Waiter::queue(&holder, &other, NAME).await;
    let listeners = |command| {
        let count = |server: &Server| server.query::<Vec<String>>(("PUBSUB", command, "redisson*"));
        deployment.servers().iter().flat_map(count).count()
    };
    let sharded = usize::from(kind == Kind::Cluster);
    eventually("the waiter listens for Redisson's releases", || {
        (listeners("CHANNELS"), listeners("SHARDCHANNELS")) == (1, sharded)
    })
    .await;
    waiter.takes_over_from(guard).await;
    eventually("it has stopped listening", || {
        listeners("CHANNELS") + listeners("SHARDCHANNELS") == 0
    })
    .await;
    let _guard = hold(&holder, NAME).await;
    assert!(other.force_release(NAME).await.unwrap());

    let denied = Vec::from_iter(deployment.servers().iter().flat_map(denials));
    assert_eq!(denied, [""; 0]);
}

const REDISSON: &str = "`redisson_compatible()`";
const SHARDED_CHANNELS: &str = "The same, in a Cluster";
const QUIET_LOG: &str = "The eviction warning";

#[tokio::test]
async fn the_documented_acl_is_enough_for_redisson_on_one_server() {
    the_documented_acl_is_enough_for_redisson(Kind::Standalone, &[REDISSON, QUIET_LOG]).await;
}

#[tokio::test]
async fn the_documented_acl_is_enough_for_redisson_in_a_cluster() {
    let purposes = ["Cluster", REDISSON, SHARDED_CHANNELS, QUIET_LOG];
    the_documented_acl_is_enough_for_redisson(Kind::Cluster, &purposes).await;
}

#[tokio::test]
async fn the_documented_acl_is_enough_for_coordination() {
    let (server, url) = with_rules(&[]);
    let client = connect(&url).await;
    let ticket = hold(&client, NAME).await.detach().await.unwrap();
    let _reader = client
        .resume(&ticket)
        .await
        .unwrap()
        .downgrade()
        .await
        .unwrap();
    assert!(client.watch(NAME).next().await.unwrap().is_some());
    let latch = client.latch(NAME, 1);
    tokio::try_join!(latch.wait(LONG_LEASE), latch.count_down("one")).unwrap();
    eventually("it listens", || {
        server.channels("lock:wake:latches").len() == 1
    })
    .await;

    assert_error!(client.list("*").await, Rejected);
    server.run((least_acl(), addition_for("`list`")));
    assert_eq!(client.list("*").await.unwrap().len(), 1);
}

#[test]
fn the_manual_prints_no_acl_that_the_tests_do_not_run() {
    let tested = [
        "ACL SETUSER locks on ",
        "ACL SETUSER watcher ",
        "A database",
        "Cluster",
        "`replicas(n)`",
        "`list`",
        REDISSON,
        SHARDED_CHANNELS,
        QUIET_LOG,
    ];
    let mut printed = Vec::new();
    for page in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs")).unwrap() {
        let text = fs::read_to_string(page.unwrap().path()).unwrap();
        let has_rules = |line: &&str| {
            line.starts_with("ACL SETUSER")
                || line.starts_with('|')
                    && ["| `+", "| `~", "| `&"]
                        .iter()
                        .any(|rule| line.contains(rule))
        };
        let lines = text.lines().filter(has_rules);
        printed.extend(lines.map(|line| line.trim_start_matches("| ").to_owned()));
    }
    assert_eq!(printed.len(), tested.len(), "{printed:#?}");
    for line in printed {
        assert!(tested.iter().any(|start| line.starts_with(start)), "{line}");
    }
}
