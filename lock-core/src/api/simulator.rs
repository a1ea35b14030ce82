//! Faults on demand, for users' tests.

use std::fmt;
use std::sync::Arc;

use super::client::Client;
use crate::engine::Engine;
use crate::model::{EndReason, Error, Name, Result};
use crate::protocol::Notice;
use crate::runtime::Driver;
use crate::store::Memory;

/// Stands in for other processes and for outages, for a `memory://` client. Get one from
/// [`Client::simulator`](crate::Client::simulator).
///
/// ```
/// # #[tokio::main] async fn main() -> lock_core::Result<()> {
/// let client = lock_core::Client::connect("memory://").await?;
/// let world = client.simulator()?;
///
/// world.set_busy("stock", true);
/// assert!(client.lock("stock").try_acquire().await?.is_none());
///
/// world.set_busy("stock", false);
/// let guard = client.lock("stock").acquire().await?;
/// world.lose("stock");
/// assert!(!guard.is_held());
/// # Ok(()) }
/// ```
///
/// # Time
///
/// Plain `memory://` runs on the real clock. Its tokens follow the system's time, as those of Redis do, so
/// they go on growing when the program starts again.
///
/// `memory://?clock=tokio` follows the clock of the Tokio runtime that connected, and its tokens count
/// from 1. Connecting outside a runtime gives [`Error::Invalid`]. With paused time:
///
/// - Let time pass with `sleep`. `tokio::time::advance` is like a runtime that was blocked for that long:
///   locks are renewed meanwhile, but a waiter can't use a grant that comes and goes within the jump.
/// - Every renewal is carried out, and a waiter asks once a second. So a month with a lock held or awaited
///   takes some seconds. An idle client costs nothing.
/// - Time races ahead whenever all tasks wait, also for real I/O or a plain thread, and a wait for a lock
///   ends that much sooner. It stands still during a `spawn_blocking`.
/// - A blocking call that would have to wait gives `Invalid`. `blocking_next` and `blocking_wait` always do.
#[derive(Clone)]
pub struct Simulator {
    driver: Arc<Driver>,
}

impl Client {
    /// The controls of a `memory://` client, with which a test stands in for other processes and outages.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a client of a real server.
    pub fn simulator(&self) -> Result<Simulator> {
        match self.driver.store.memory() {
            Some(_) => Ok(Simulator {
                driver: self.driver.clone(),
            }),
            None => Err(Error::invalid("only a `memory://` client has a simulator")),
        }
    }
}

impl Simulator {
    /// Acts inside a change, so that timers that were due before it fire before it.
    fn act(&self, act: impl FnOnce(&Memory, &mut Engine)) {
        if let Some(memory) = self.driver.store.memory() {
            self.driver.change(|engine| act(memory, engine));
        }
    }

    /// Makes another process take `key` as soon as it is free, or release it. Present holders keep it.
    pub fn set_busy(&self, key: &str, busy: bool) {
        self.act(|memory, engine| {
            memory.set_occupied(key.into(), busy);
            engine.handle_notice(&Notice::Free(key.into()));
        });
    }

    /// Makes the holders of `key` lose it at once.
    pub fn lose(&self, key: &str) {
        let name = Name::from(key);
        self.act(|memory, engine| {
            if let Some(token) = memory.evict(&name) {
                engine.displace(&name, 0..=token, EndReason::Removed);
            }
        });
    }

    /// Makes every request fail as if Redis were down, or ends that. Leases run on meanwhile.
    pub fn set_unavailable(&self, unavailable: bool) {
        self.act(|memory, engine| {
            memory.set_unavailable(unavailable);
            if !unavailable {
                engine.handle_notice(&Notice::Reconnected);
            }
        });
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Simulator").finish_non_exhaustive()
    }
}
