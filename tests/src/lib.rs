//! Servers and proxies for the integration tests.
//!
//! Fixtures block, panic when they fail, take `&self`, need no runtime, and end with the process,
//! so tests can share them through a static. Their raw commands always reach the server directly,
//! whatever a proxy does.

mod clients;
mod cluster;
mod deployment;
mod logs;
mod notice;
mod proxy;
mod quorum;
mod replicated;
mod sentinel;
mod server;
#[cfg(feature = "tls")]
mod tls;
mod tripwire;
mod wait;

pub use cluster::{Cluster, Migration};
pub use deployment::{Deployment, Kind, unique_prefix};
pub use logs::Logs;
pub use notice::assert_woken_by_notice;
pub use proxy::{Aftermath, Proxy, Times, Trap};
pub use quorum::Quorum;
pub use replicated::Replicated;
pub use sentinel::Sentinel;
pub use server::{Route, Server};
#[cfg(feature = "tls")]
pub use tls::{Authority, Identity, TlsServer};
pub use tripwire::{Mishap, Tripwire, Tripwires};
pub use wait::{PATIENCE, eventually, eventually_async, soon, wait_until};

/// Makes doctests of the manual's Rust snippets.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/attribute.md")]
    struct Attribute;
    #[cfg(feature = "tls")]
    #[doc = include_str!("../../docs/deployment.md")]
    struct Deployment;
    #[doc = include_str!("../../docs/guarantees.md")]
    struct Guarantees;
    #[doc = include_str!("../../docs/locks.md")]
    struct Locks;
    #[doc = include_str!("../../docs/observability.md")]
    struct Observability;
    #[doc = include_str!("../../docs/redisson.md")]
    struct Redisson;
}
