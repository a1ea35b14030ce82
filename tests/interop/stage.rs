//! A deployment that both sides are connected to.

use std::sync::LazyLock;
use std::time::Duration;

use lock_core::Client;
use lock_tests::{Deployment, Kind, PATIENCE, eventually_async, unique_prefix};

use crate::java::Jvm;

/// Far beyond any test's patience, so that no waiter can get in by an expiry.
pub const ENDLESS_LEASE: Duration = Duration::from_secs(3_600);

pub struct Stage {
    pub redis: &'static Deployment,
    pub java: Jvm,
    pub kind: Kind,
}

impl Stage {
    pub fn one_server() -> &'static Self {
        static STAGE: LazyLock<Stage> = LazyLock::new(|| Stage::start(Kind::Standalone, "single"));
        &STAGE
    }

    pub fn cluster() -> &'static Self {
        static STAGE: LazyLock<Stage> = LazyLock::new(|| Stage::start(Kind::Cluster, "cluster"));
        &STAGE
    }

    fn start(kind: Kind, redisson_mode: &str) -> Self {
        let redis = Deployment::shared(kind);
        let java = Jvm::start(redisson_mode, &redis.servers()[0].address());
        Self { redis, java, kind }
    }

    pub async fn client(&self) -> Client {
        let builder = Client::builder().redisson_compatible().wait(PATIENCE);
        let client = builder.timeout(PATIENCE).connect(&self.redis.url()).await;
        client.expect("a client connects")
    }

    /// New lock names, one of each shape that Redisson can handle on this deployment.
    pub fn names(&self) -> Vec<String> {
        let mut shapes = vec!["order:7", "{user:7}:cart", "a{b}{c}", "库存 é"];
        if self.kind == Kind::Standalone {
            // On Cluster, Redisson's own channel for these falls in another slot than the key.
            shapes.extend(["a{b", "a}b", "a{}b"]);
        }
        let unique = |shape| unique_prefix() + shape;
        shapes.into_iter().map(unique).collect()
    }

    /// Waits until `count` Java threads have given up trying for `name`, and sleep.
    pub async fn until_java_sleeps(&self, name: &str, count: usize) {
        let mut observer = self.java.lock(name).await;
        eventually_async("Java's waiters sleep", async || {
            observer.sleepers().await == count
        })
        .await;
    }
}

pub fn new_name() -> String {
    unique_prefix() + "order"
}

#[tokio::test]
async fn the_peer_runs_the_redisson_that_was_asked_for() {
    let wanted = std::env::var("REDISSON_VERSION").expect("`make interop` sets REDISSON_VERSION");
    let mut java = Stage::one_server().java.lock(&new_name()).await;
    assert_eq!(java.version().await, wanted);
}
