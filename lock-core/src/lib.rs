//! Distributed locks on Redis, with a watchdog, fencing tokens and an attribute for async functions.
//!
//! ```
//! use lock_core::{Client, Error, distributed_lock};
//!
//! #[distributed_lock(key = "stock:{sku}", wait = "5s")]
//! async fn buy(sku: &str) -> Result<(), Error> {
//!     // One caller at a time for each sku, over all processes.
//!     Ok(())
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Error> {
//! let client = Client::connect("memory://").await?; // or "redis://127.0.0.1/"
//! client.set_global_default()?;
//! buy("teapot").await?;
//! # Ok(()) }
//! ```
//!
//! A [`Client`] describes a [`Lock`]. Taking it gives a [`Guard`], or runs a body with a [`Held`].
//! The lease is renewed while the holder lives, and the lock is released on every exit.
//!
//! No lock on a lease can stop a holder that was paused past it from writing late. Where that
//! matters, have the resource check [`Held::token`] and [`Held::id`].
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | `rediss` URLs, through rustls |
//! | `metrics` | Counters and histograms, through the `metrics` crate |
//! | `cli` | The `lockctl` program |

#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "cli")]
mod admin;
mod builder;
mod claim;
mod client;
mod driver;
mod engine;
mod error;
mod exit;
mod fork;
mod guard;
mod held;
mod hold_id;
mod hub;
mod info;
mod lease;
mod lock;
mod moment;
mod name;
mod reporter;
mod scope;
mod settings;
mod several;
mod simulator;
mod status;
mod store;
mod supervise;
mod take;
mod telemetry;
mod terms;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use lock_macros::distributed_lock;

pub use crate::builder::ClientBuilder;
pub use crate::client::Client;
pub use crate::error::{Error, Result};
pub use crate::guard::Guard;
pub use crate::held::Held;
pub use crate::info::{Holder, LockInfo, LockKind};
pub use crate::lock::{Lock, OnLost};
pub use crate::simulator::Simulator;

/// For the attribute's expansion and for `lockctl`. Not part of the API.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "cli")]
    pub use crate::admin::{Access, Node, Primaries, Topology, script_hashes};
    pub use crate::client::default_client;
}

/// Guards release while a panic unwinds, so a poisoned mutex must not panic again.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x10c4),
        failure_persistence: None,
        ..Default::default()
    }
}
