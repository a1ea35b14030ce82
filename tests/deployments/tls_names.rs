//! `tls_server_name`, alone and with `map_address`.

use lock_core::ClientBuilder;
use lock_tests::{Authority, TlsCluster, TlsServer, eventually};

use crate::support::*;
use crate::tls_setups::*;

const NAME: &str = "vault";

pub fn outside(cluster: &TlsCluster) -> ClientBuilder {
    let builder = member_of(cluster.authority()).map_address(cluster.nat().map());
    builder.tls_server_name(TlsCluster::NAME)
}

fn named_server(authority: &Authority, args: &[&str]) -> TlsServer {
    TlsServer::start_as(&authority.issue_for("redis.test"), authority.clone(), args)
}

#[tokio::test]
async fn one_server_is_verified_against_the_name_and_the_authority() {
    let authority = Authority::generate();
    let tls = named_server(&authority, &[]);
    let expecting = |name| member_of(&authority).tls_server_name(name);
    assert_works(expecting(" Redis.Test "), &tls.url(), NAME).await;

    let error = refusal(expecting("other.test"), &tls.url()).await;
    assert_error!(error, Rejected, "other.test", &tls.port().to_string());
    let stranger = expecting("redis.test").root_certificates(Authority::generate().pem());
    assert_error!(
        refusal(stranger, &tls.url()).await,
        Rejected,
        "UnknownIssuer"
    );
}

#[tokio::test]
async fn a_name_that_cannot_be_used_is_invalid() {
    let tls = TlsServer::start();
    for name in [
        "",
        "redis.test:6380",
        "*.test",
        "rediss://:s3cret@redis.test",
    ] {
        let error = refusal(builder().tls_server_name(name), &tls.url()).await;
        assert_error!(error, Invalid, "tls_server_name");
        assert!(!error.to_string().contains("s3cret"));
    }
    let error = refusal(builder().tls_server_name("redis.test"), &tls.server().url()).await;
    assert_error!(error, Invalid, "tls_server_name", "rediss");
}

#[tokio::test]
async fn it_holds_for_sentinels_and_their_primary() {
    let authority = Authority::generate();
    let [primary, sentinel] = [&[][..], &["--sentinel"]].map(|args| named_server(&authority, args));
    sentinel.server().monitor(primary.port());
    let url = format!("rediss+sentinel://127.0.0.1:{}/locks", sentinel.port());
    assert_works(
        member_of(&authority).tls_server_name("redis.test"),
        &url,
        NAME,
    )
    .await;
}

#[tokio::test]
async fn it_holds_for_a_quorum() {
    let authority = Authority::generate();
    let nodes = [(); 3].map(|()| named_server(&authority, &[]));
    let addresses = nodes
        .each_ref()
        .map(|node| format!("127.0.0.1:{}", node.port()));
    let url = format!("rediss+quorum://{}", addresses.join(","));
    assert_works(
        member_of(&authority).tls_server_name("redis.test"),
        &url,
        NAME,
    )
    .await;
}

#[tokio::test]
async fn a_map_to_the_certificates_name_needs_no_other_setting() {
    let builder = member_of(CLUSTER.authority());
    let builder = builder.map_address(|_, port| (TlsCluster::NAME.to_owned(), port));
    assert_works(builder, &CLUSTER.url(), "by-name").await;
}

#[tokio::test]
async fn every_node_of_a_cluster_behind_nat_is_reached() {
    let cluster = &*HIDDEN_CLUSTER;
    let builder = outside(cluster).redisson_compatible();
    let compatible = builder.connect(&cluster.url()).await.unwrap();
    let owners = ["a", "b"].map(|name| (name, cluster.owner_and_other(name)[0]));
    assert_ne!(owners[0].1.port(), owners[1].1.port());
    for (name, owner) in owners {
        assert_works(outside(cluster), &cluster.url(), &format!("{{{name}}}")).await;
        assert_listens_on_shard(&compatible, owner.server(), name).await;
    }
}

#[tokio::test]
async fn ask_and_moved_are_followed_behind_nat() {
    let cluster = TlsCluster::behind_nat();
    let connect = async || outside(&cluster).connect(&cluster.url()).await.unwrap();
    let (client, unaware) = (connect().await, connect().await);
    let [source, target] = cluster.owner_and_other(&key(NAME)).map(TlsServer::server);

    let guard = hold_long(&client, NAME).await;
    cluster.move_keys(&key(NAME));
    guard.release().await.unwrap();
    assert!(target.command_count("asking") > 0);

    cluster.move_slot(&key(NAME));
    // It is not retried, so only the redirect can lead it there.
    assert!(unaware.inspect(NAME).await.unwrap().is_none());
    assert!(error_count(source, "MOVED") > 0);
}

#[tokio::test]
async fn a_sharded_subscription_follows_its_slot_and_outlives_its_connection() {
    let cluster = TlsCluster::behind_nat();
    let [source, target] = cluster.owner_and_other(NAME).map(TlsServer::server);
    if !has_sharded_channels(source) {
        return;
    }
    let builder = outside(&cluster).redisson_compatible();
    let client = builder.connect(&cluster.url()).await.unwrap();
    let _guard = hold_long(&client, NAME).await;
    let other = outside(&cluster).redisson_compatible();
    let _waiter = Waiter::spawn(&other.connect(&cluster.url()).await.unwrap(), NAME);
    eventually("it listens on the owner", || is_heard(source, NAME)).await;

    cluster.move_keys(NAME);
    cluster.move_slot(NAME);
    eventually("it listens on the new owner", || is_heard(target, NAME)).await;
    target.run(("CLIENT", "KILL", "TYPE", "pubsub"));
    eventually("it listens again", || is_heard(target, NAME)).await;
}
