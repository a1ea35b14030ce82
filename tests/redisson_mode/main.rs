//! `redisson_compatible` as Redis sees it, with raw commands in Redisson's place.
//! The real Redisson is in tests/interop.

use std::time::Duration;

use lock_core::{Client, Error};
use lock_tests::{
    Deployment, Kind, PATIENCE, Server, assert_woken_by_notice, eventually, eventually_async,
    unique_prefix,
};
use redis::{Connection, Value};

/// Lock names, and how their channels end.
const CHANNELS: [(&str, &str); 5] = [
    ("order:7", "{order:7}"),
    ("{user:7}:cart", "{user:7}:cart"),
    ("a{b", "a{b"),
    ("a}b", "{a}b}"),
    ("库存", "{库存}"),
];

fn channel(ending: &str) -> String {
    format!("redisson_lock__channel:{ending}")
}

fn new_name_and_channel() -> (String, String) {
    let name = unique_prefix() + "order";
    let channel = channel(&format!("{{{name}}}"));
    (name, channel)
}

async fn compatible(url: &str) -> Client {
    let builder = Client::builder().redisson_compatible().wait(PATIENCE);
    builder.timeout(PATIENCE).connect(url).await.unwrap()
}

fn lock_as_redisson(server: &Server, key: &str) {
    server.run(("HSET", key, "0b9ad1f4-6c1e-4a53-9d0c-7f3e2a8b5c61:42", 1));
    server.run(("EXPIRE", key, 3_600));
}

struct Listener(Connection);

impl Listener {
    fn start(server: &Server, command: &str, channel: &str) -> Self {
        let mut connection = server.connection();
        let subscribed = redis::cmd(command).arg(channel).exec(&mut connection);
        subscribed.unwrap();
        Self(connection)
    }

    /// What was published since the last call. It all comes before the answer to a PING.
    fn messages(&mut self) -> Vec<String> {
        let ping = redis::cmd("PING").get_packed_command();
        self.0.send_packed_command(&ping).unwrap();
        let replies = std::iter::repeat_with(|| self.0.recv_response().unwrap());
        let payload = |reply: Value| {
            let words: Vec<String> = redis::from_redis_value(reply).unwrap();
            (words[0] != "pong").then(|| words[2].clone())
        };
        replies.map_while(payload).collect()
    }
}

#[tokio::test]
async fn the_key_is_the_bare_name_and_the_channel_is_redissons() {
    let server = Server::start();
    let client = compatible(&server.url()).await;
    for (name, ending) in CHANNELS {
        let mut listener = Listener::start(&server, "SUBSCRIBE", &channel(ending));
        let guard = client.lock(name).acquire().await.unwrap();
        assert_eq!(server.query::<Vec<u32>>(("HVALS", name)), [1], "{name}");
        guard.release().await.unwrap();
        assert_eq!(listener.messages(), ["0"], "{name}");
    }
}

#[tokio::test]
async fn a_prefix_goes_into_key_and_channel_whichever_is_set_first() {
    let server = Server::start();
    let mut listener = Listener::start(&server, "SUBSCRIBE", &channel("{shop:order}"));
    for builder in [
        Client::builder().prefix("shop:").redisson_compatible(),
        Client::builder().redisson_compatible().prefix("shop:"),
    ] {
        let client = builder.connect(&server.url()).await.unwrap();
        let guard = client.lock("order").acquire().await.unwrap();
        assert!(server.exists("shop:order"));
        guard.release().await.unwrap();
        assert_eq!(listener.messages(), ["0"]);
    }
}

#[tokio::test]
async fn every_release_of_the_key_publishes_once() {
    let server = Server::start();
    let client = compatible(&server.url()).await;
    let (name, channel) = new_name_and_channel();
    let mut listener = Listener::start(&server, "SUBSCRIBE", &channel);
    let lock = client.lock(&name);

    // Enough in a row for the client to treat them as dense traffic.
    for _ in 0..500 {
        lock.run(|_| async {}).await.unwrap();
    }
    assert_eq!(listener.messages(), ["0"; 500]);

    let outer = lock.acquire().await.unwrap();
    outer.reenter().await.unwrap().release().await.unwrap();
    assert_eq!(listener.messages(), [""; 0], "the key is still held");
    drop(outer);
    eventually("the dropped guard is released", || !server.exists(&name)).await;
    assert_eq!(listener.messages(), ["0"]);

    lock_as_redisson(&server, &name);
    assert!(client.force_release(&name).await.unwrap());
    assert_eq!(listener.messages(), ["0"]);
}

#[tokio::test]
async fn a_waiter_listens_on_the_channel_until_its_wait_ends() {
    let server = Server::start();
    let client = compatible(&server.url()).await;
    let channels = || server.channels("redisson_");
    for (name, ending) in CHANNELS {
        lock_as_redisson(&server, name);
        let lock = client.lock(name);
        let listening = || eventually("the waiter listens", || channels() == [channel(ending)]);
        let deaf = || eventually("the subscription ends", || channels().is_empty());

        tokio::select! {
            outcome = lock.acquire() => panic!("the key is held: {outcome:?}"),
            () = listening() => {}
        }
        deaf().await;

        let (guard, ()) = tokio::join!(lock.acquire(), async {
            listening().await;
            server.run(("DEL", name));
            server.run(("PUBLISH", channel(ending), 0));
        });
        deaf().await;
        guard.unwrap().release().await.unwrap();
    }
}

#[tokio::test]
async fn a_wait_that_runs_out_leaves_no_subscription() {
    let server = Server::start();
    let lock = compatible(&server.url()).await.lock("order");
    lock_as_redisson(&server, "order");
    server.run(("CONFIG", "RESETSTAT"));
    let lock = lock.wait(Duration::from_millis(200));
    eventually_async("a wait lasts long enough to subscribe", async || {
        let outcome = lock.acquire().await;
        assert!(matches!(outcome, Err(Error::Busy { .. })), "{outcome:?}");
        server.command_count("subscribe") > 0
    })
    .await;
    let ended = || server.channels("redisson_").is_empty();
    eventually("the subscription ends", ended).await;
}

/// One kind of pub/sub, by its commands.
struct PubSub {
    publish: &'static str,
    subscribe: &'static str,
    channels: &'static str,
}

const PLAIN: PubSub = PubSub {
    publish: "PUBLISH",
    subscribe: "SUBSCRIBE",
    channels: "CHANNELS",
};
const SHARDED: PubSub = PubSub {
    publish: "SPUBLISH",
    subscribe: "SSUBSCRIBE",
    channels: "SHARDCHANNELS",
};

/// What Redisson may use on this Cluster: sharded pub/sub came with Redis 7.
fn pub_subs_of(cluster: &Deployment) -> &'static [PubSub] {
    let version = cluster.servers()[0].info("server", "redis_version");
    if version.unwrap().starts_with("6.") {
        &[PLAIN]
    } else {
        &[PLAIN, SHARDED]
    }
}

async fn assert_woken_by(redis: &Deployment, pub_sub: &PubSub) {
    let (name, channel) = new_name_and_channel();
    let server = redis.servers_for(&name)[0];
    let lock = compatible(&redis.url()).await.lock(&name);
    assert_woken_by_notice(&lock, async || {
        lock_as_redisson(server, &name);
        async || {
            server.run(("DEL", &name));
            server.run((pub_sub.publish, &channel, 0));
        }
    })
    .await;
    let channels =
        |node: &Server| node.query::<Vec<String>>(("PUBSUB", pub_sub.channels, &channel));
    let ended = || redis.servers().iter().all(|node| channels(node).is_empty());
    eventually("the subscription ends", ended).await;
}

#[tokio::test]
async fn a_message_wakes_the_waiter() {
    assert_woken_by(Deployment::shared(Kind::Standalone), &PLAIN).await;
}

#[tokio::test]
async fn on_cluster_either_kind_of_message_wakes_the_waiter() {
    let redis = Deployment::shared(Kind::Cluster);
    for pub_sub in pub_subs_of(redis) {
        assert_woken_by(redis, pub_sub).await;
    }
}

#[tokio::test]
async fn on_cluster_a_release_publishes_either_kind_of_message() {
    let redis = Deployment::shared(Kind::Cluster);
    let (name, channel) = new_name_and_channel();
    let server = redis.servers_for(&name)[0];
    let lock = compatible(&redis.url()).await.lock(&name);
    for pub_sub in pub_subs_of(redis) {
        let mut listener = Listener::start(server, pub_sub.subscribe, &channel);
        lock.run(|_| async {}).await.unwrap();
        assert_eq!(listener.messages(), ["0"], "{}", pub_sub.publish);
    }
}

#[tokio::test]
async fn on_cluster_a_channel_in_another_slot_spoils_no_release() {
    let redis = Deployment::shared(Kind::Cluster);
    let client = compatible(&redis.url()).await;
    for (name, ending) in CHANNELS {
        let server = redis.servers_for(name)[0];
        let mut listener = Listener::start(server, "SUBSCRIBE", &channel(ending));
        let guard = client.lock(name).acquire().await.unwrap();
        guard.release().await.unwrap();
        assert_eq!(listener.messages(), ["0"], "{name}");
    }
}

#[tokio::test]
async fn an_ordinary_client_leaves_redissons_channel_alone() {
    let redis = Deployment::shared(Kind::Standalone);
    let (name, channel) = new_name_and_channel();
    let mut listener = Listener::start(&redis.servers()[0], "SUBSCRIBE", &channel);
    let lock = redis.client("").await.lock(&name);
    lock.run(|_| async {}).await.unwrap();
    assert_eq!(listener.messages(), [""; 0]);
}

#[tokio::test]
async fn kinds_that_java_cannot_share_are_refused() {
    let redis = Deployment::shared(Kind::Standalone);
    let (name, _) = new_name_and_channel();
    let lock = compatible(&redis.url()).await.lock(&name);
    for lock in [lock.clone().shared(), lock.clone().permits(2), lock.fair()] {
        let error = lock.acquire().await.unwrap_err();
        assert!(matches!(error, Error::Invalid { .. }), "{error:?}");
        assert!(error.to_string().contains("redisson_compatible"), "{error}");
        assert!(!redis.exists(&name));
    }
}

#[tokio::test]
async fn a_hold_cannot_be_passed_on_or_downgraded() {
    let server = Server::start();
    let lock = compatible(&server.url()).await.lock("order");
    let detached = lock.acquire().await.unwrap().detach().await;
    lock_tests::assert_error!(detached, Invalid, "redisson_compatible");
    let downgraded = lock.acquire().await.unwrap().downgrade().await;
    lock_tests::assert_error!(downgraded, Invalid, "redisson_compatible");
}

#[tokio::test]
async fn a_quorum_is_refused() {
    let url = Deployment::shared(Kind::Quorum).url();
    let builder = Client::builder().redisson_compatible();
    let error = builder.connect(&url).await.unwrap_err();
    assert!(matches!(error, Error::Invalid { .. }), "{error:?}");
    assert!(error.to_string().contains("quorum"), "{error}");
}

#[tokio::test]
async fn a_retained_guard_counts_as_a_reentry_and_only_the_last_release_is_published() {
    let server = Server::start();
    let client = compatible(&server.url()).await;
    let (name, channel) = new_name_and_channel();
    let mut listener = Listener::start(&server, "SUBSCRIBE", &channel);
    let counts = || server.query::<Vec<u32>>(("HVALS", &name));

    let guard = client.lock(&name).acquire().await.unwrap();
    let retained = guard.retain().unwrap();
    eventually("the count is stored", || counts() == [2]).await;
    guard.release().await.unwrap();
    assert_eq!(counts(), [1]);
    assert!(listener.messages().is_empty());
    retained.release().await.unwrap();
    assert!(counts().is_empty());
    assert_eq!(listener.messages(), ["0"]);
}
