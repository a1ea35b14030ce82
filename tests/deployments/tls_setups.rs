//! TLS as it is often set up: half way, or with certificates that can't be verified.

use std::sync::LazyLock;

use lock_core::{Client, ClientBuilder};
use lock_tests::{Authority, Identity, PATIENCE, Server, TlsCluster, TlsServer, eventually};

use crate::support::*;

const ANY_CLIENT: [&str; 2] = ["--tls-auth-clients", "no"];

pub static CLUSTER: LazyLock<TlsCluster> = LazyLock::new(TlsCluster::start);
pub static HIDDEN_CLUSTER: LazyLock<TlsCluster> = LazyLock::new(TlsCluster::behind_nat);

/// Trusts `authority`, and has a certificate from it.
pub fn member_of(authority: &Authority) -> ClientBuilder {
    presenting(authority.issue()).root_certificates(authority.pem())
}

fn presenting(identity: Identity) -> ClientBuilder {
    // The first TLS connection of a process reads the system's certificates.
    let builder = builder().timeout(PATIENCE / 2);
    builder.client_certificate(identity.certificate, identity.key)
}

pub async fn assert_works(builder: ClientBuilder, url: &str, name: &str) {
    let holder = builder.clone().connect(url).await.unwrap();
    let other = builder.connect(url).await.unwrap();
    assert_notices_arrive(&holder, &other, name).await;
}

/// Announces a release as Redisson does in a Cluster.
pub fn is_heard(server: &Server, name: &str) -> bool {
    let channel = format!("redisson_lock__channel:{{{name}}}");
    server.query::<u32>(("SPUBLISH", channel, 0)) > 0
}

/// `client` is compatible with Redisson, and `server` has the slot of `name`.
pub async fn assert_listens_on_shard(client: &Client, server: &Server, name: &str) {
    if !has_sharded_channels(server) {
        return;
    }
    server.run(("HSET", name, "0b9ad1f4-6c1e-4a53-9d0c-7f3e2a8b5c61:42", 1));
    server.run(("EXPIRE", name, 3_600));
    let waiter = Waiter::spawn(client, name);
    eventually("the waiter listens on the shard", || is_heard(server, name)).await;
    server.run(("DEL", name));
    is_heard(server, name);
    waiter.enters().await.release().await.unwrap();
}

#[tokio::test]
async fn a_node_that_cannot_be_dialled_is_named_with_the_remedy() {
    let cluster = &*HIDDEN_CLUSTER;
    let error = refusal(member_of(cluster.authority()), &cluster.url()).await;
    assert_error!(error, Unavailable, "refused", "announced", "map_address");
    let is_named = |(port, _)| error.to_string().contains(&format!("127.0.0.1:{port}"));
    assert!(cluster.nat().ports().any(is_named), "{error}");
}

#[tokio::test]
async fn a_node_that_its_certificate_does_not_name_is_named_with_the_remedy() {
    let error = refusal(member_of(CLUSTER.authority()), &CLUSTER.url()).await;
    assert_error!(
        error,
        Rejected,
        "127.0.0.1:",
        "not valid for name",
        "tls_server_name"
    );
}

#[tokio::test]
async fn insecure_holds_in_a_cluster_beside_certificates() {
    let url = CLUSTER.url() + "#insecure";
    let builder = member_of(CLUSTER.authority()).root_certificates(Authority::generate().pem());
    assert_works(builder.clone(), &url, "insecure").await;

    let client = builder.redisson_compatible().connect(&url).await.unwrap();
    let [owner, _] = CLUSTER.owner_and_other("insecure");
    assert_listens_on_shard(&client, owner.server(), "insecure").await;
}

#[tokio::test]
async fn plain_sentinels_can_watch_a_server_with_tls() {
    let authority = Authority::generate();
    let primary = TlsServer::start_with(authority.clone(), &[]);
    let args = ["--tls-replication", "yes", "--sentinel"];
    let sentinel = TlsServer::start_with(authority.clone(), &args);
    let plain = sentinel.server();
    plain.monitor(primary.port());
    let url = format!(
        "rediss+sentinel://{}/locks?sentinel_tls=false",
        plain.address()
    );
    assert_works(member_of(&authority), &url, "vault").await;
    assert_works(presenting(authority.issue()), &(url + "#insecure"), "vault").await;
}

#[tokio::test]
async fn sentinels_with_tls_can_watch_a_plain_server() {
    let primary = Server::start();
    let sentinel = TlsServer::start_with(Authority::generate(), &["--sentinel"]);
    sentinel.server().monitor(primary.port());
    let port = sentinel.port();
    let url = format!("redis+sentinel://127.0.0.1:{port}/locks?sentinel_tls=true");
    assert_works(member_of(sentinel.authority()), &url, "vault").await;
    let stranger = presenting(sentinel.authority().issue());
    assert_error!(
        refusal(stranger.clone(), &url).await,
        Rejected,
        "UnknownIssuer"
    );
    assert_works(stranger, &(url + "#insecure"), "vault").await;
}

#[tokio::test]
async fn each_unusable_server_certificate_comes_with_its_remedy() {
    let authority = Authority::generate();
    for (identity, remedy) in [
        (Authority::generate().issue(), "root_certificates"),
        (Identity::self_signed(false), "root_certificates"),
        (Identity::self_signed(true), "CA:FALSE"),
        (authority.issue_version_1(), "version 3"),
        (authority.issue_expired(), "clock"),
    ] {
        let tls = TlsServer::start_as(&identity, authority.clone(), &ANY_CLIENT);
        let error = refusal(member_of(&authority), &tls.url()).await;
        assert_error!(error, Rejected, &tls.port().to_string(), remedy);
    }
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_root() {
    let identity = Identity::self_signed(false);
    let tls = TlsServer::start_as(&identity, Authority::generate(), &ANY_CLIENT);
    let builder = member_of(tls.authority()).root_certificates(identity.certificate);
    assert_works(builder, &tls.url(), "vault").await;
}

#[tokio::test]
async fn a_client_certificate_of_version_1_comes_with_its_remedy() {
    let tls = TlsServer::start();
    let builder = presenting(tls.authority().issue_version_1());
    let error = refusal(builder.root_certificates(tls.authority().pem()), &tls.url()).await;
    assert_error!(error, Invalid, "client's certificate", "version 3");
}
