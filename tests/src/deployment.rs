use std::collections::BTreeSet;
use std::slice;
use std::sync::OnceLock;

use redis::{FromRedisValue, ToRedisArgs};

#[cfg(feature = "tls")]
use crate::TlsServer;
use crate::{Cluster, Quorum, Replicated, Route, Sentinel, Server};

/// Which [`Deployment`] to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Standalone,
    ShardedEndpoint,
    Cluster,
    Sentinel,
    Replicas,
    Quorum,
    #[cfg(feature = "tls")]
    Tls,
}

/// Running servers, and how a client is set up for them.
pub enum Deployment {
    Standalone(Server),
    /// See [`Cluster::single_node`].
    ShardedEndpoint(Server),
    Cluster(Cluster),
    Sentinel(Sentinel),
    /// Clients require every replica.
    Replicas(Replicated),
    Quorum(Quorum),
    #[cfg(feature = "tls")]
    Tls(Box<TlsServer>),
}

/// A key prefix that no other test has.
pub fn unique_prefix() -> String {
    format!("test-{:012x}:", fastrand::u64(..1 << 48))
}

impl Deployment {
    /// The one deployment of this kind in the process, started on first use.
    /// Take a [`unique_prefix`] on it, and cause no faults.
    pub fn shared(kind: Kind) -> &'static Self {
        const KINDS: usize = 7;
        static SHARED: [OnceLock<Deployment>; KINDS] = [const { OnceLock::new() }; KINDS];
        SHARED[kind as usize].get_or_init(|| Self::start(kind, Route::Direct))
    }

    /// A deployment of the caller's own. TLS takes no proxy.
    pub fn start(kind: Kind, route: Route) -> Self {
        match kind {
            Kind::Standalone => Self::Standalone(Server::start_routed(route, &[])),
            Kind::ShardedEndpoint => Self::ShardedEndpoint(Cluster::single_node(route)),
            Kind::Cluster => Self::Cluster(Cluster::start(route)),
            Kind::Sentinel => Self::Sentinel(Sentinel::start(route)),
            Kind::Replicas => Self::Replicas(Replicated::start(route, 1)),
            Kind::Quorum => Self::Quorum(Quorum::start(route, 3)),
            #[cfg(feature = "tls")]
            Kind::Tls => {
                assert_eq!(route, Route::Direct, "TLS takes no proxy");
                Self::Tls(Box::new(TlsServer::start()))
            }
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Standalone(server) | Self::ShardedEndpoint(server) => server.url(),
            Self::Cluster(cluster) => cluster.url(),
            Self::Sentinel(sentinel) => sentinel.url(),
            Self::Replicas(group) => group.url(),
            Self::Quorum(quorum) => quorum.url(),
            #[cfg(feature = "tls")]
            Self::Tls(tls) => tls.url(),
        }
    }

    /// Every server that stores data, replicas included.
    pub fn servers(&self) -> &[Server] {
        match self {
            Self::Standalone(server) | Self::ShardedEndpoint(server) => slice::from_ref(server),
            Self::Cluster(cluster) => cluster.servers(),
            Self::Sentinel(sentinel) => sentinel.servers(),
            Self::Replicas(group) => group.servers(),
            Self::Quorum(quorum) => quorum.servers(),
            #[cfg(feature = "tls")]
            Self::Tls(tls) => slice::from_ref(tls.server()),
        }
    }

    /// The servers that take writes now.
    pub fn primaries(&self) -> Vec<&Server> {
        match self {
            Self::Cluster(cluster) => cluster.primaries(),
            Self::Sentinel(sentinel) => vec![sentinel.primary()],
            Self::Replicas(group) => vec![group.primary()],
            _ => self.servers().iter().collect(),
        }
    }

    /// Where the Redis key `key` (prefix and name) lives: one primary, or each node of a quorum.
    pub fn servers_for(&self, key: &str) -> Vec<&Server> {
        match self {
            Self::Cluster(cluster) => vec![cluster.owner_of(key)],
            _ => self.primaries(),
        }
    }

    /// Runs `command` wherever `key` lives, and gives each server's reply.
    pub fn query<T: FromRedisValue>(&self, key: &str, command: impl ToRedisArgs) -> Vec<T> {
        let servers = self.servers_for(key);
        servers
            .iter()
            .map(|server| server.query(&command))
            .collect()
    }

    /// [`query`](Self::query) without the replies.
    pub fn run(&self, key: &str, command: impl ToRedisArgs) {
        self.query::<()>(key, command);
    }

    /// Whether any primary has `key`.
    pub fn exists(&self, key: &str) -> bool {
        self.query(key, ("EXISTS", key)).contains(&true)
    }

    /// The keys that start with `prefix` on any primary, sorted, each once.
    pub fn keys(&self, prefix: &str) -> Vec<Vec<u8>> {
        let primaries = self.primaries();
        let keys = primaries.iter().flat_map(|server| server.keys(prefix));
        BTreeSet::from_iter(keys).into_iter().collect()
    }

    /// [`keys`](Self::keys) but for the token counters, which stay by design, as printable text.
    pub fn leftovers(&self, prefix: &str) -> Vec<String> {
        let counter = [prefix.as_bytes(), b"\xFFtoken"].concat();
        let mut keys = self.keys(prefix);
        keys.retain(|key| !key.starts_with(&counter));
        keys.iter()
            .map(|key| key.escape_ascii().to_string())
            .collect()
    }
}
