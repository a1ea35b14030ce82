//! Distributed locks on Redis, with renewal, fencing tokens and an attribute that locks a function.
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
//! A holder that is paused past its lease can still write late. Where that matters, have your
//! database check [`Held::token`] and [`Held::id`].
//!
//! This reference has the limits and edge cases of each call, and says what happens if you drop its
//! future. The README leads to the manual, which is the place to start.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | `rediss` URLs, through rustls |
//! | `tls-no-provider` | The same, with the cryptography provider that your program installs |
//! | `metrics` | Counters and histograms, through the `metrics` crate |
//! | `cli` | The `lockctl` program |

#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// The layers. Each uses only those before it, as `tests/layers.rs` checks.
mod util;

mod model;

mod protocol;

mod engine;

mod trust;

mod deadlock;

mod store;

mod runtime;

mod acquire;

mod api;

#[cfg(test)]
mod simulation;

pub use lock_macros::distributed_lock;

pub use crate::api::{Client, ClientBuilder, Guard, Held, Latch, Lock, OnLost, Simulator, Watch};
#[cfg(feature = "tls-no-provider")]
pub use crate::model::Certificates;
pub use crate::model::{
    Credentials, Error, ErrorKind, HoldInfo, HoldStatus, Holder, LockInfo, LockKind, Result, Ticket,
};

/// For the attribute's expansion and for `lockctl`. Not part of the API.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "cli")]
    pub use crate::api::admin::{
        Access, Node, Primaries, Topology, latch, latches, release_token, script_hashes,
    };
    pub use crate::api::attribute::checks::{CarriesLockError, Given, Output};
    pub use crate::api::attribute::{blocking_enter, enter, in_function, recover};
    pub use crate::api::{default_client, settle};
    pub use crate::model::LatchInfo;
}
