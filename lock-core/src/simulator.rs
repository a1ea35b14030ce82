//! Faults on demand, for users' tests.

use std::fmt;
use std::sync::Arc;

use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::name::Name;
use crate::store::{Memory, Notice, Store};

/// Plays the outside world for a `memory://` client. Get one from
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
#[derive(Clone)]
pub struct Simulator {
    driver: Arc<Driver>,
}

impl Simulator {
    pub(crate) fn new(driver: &Arc<Driver>) -> Result<Self> {
        match driver.store {
            Store::Memory(_) => Ok(Self {
                driver: driver.clone(),
            }),
            _ => Err(Error::invalid("only a `memory://` client has a simulator")),
        }
    }

    fn memory(&self) -> Option<&Memory> {
        match &self.driver.store {
            Store::Memory(memory) => Some(memory),
            _ => None,
        }
    }

    /// Has another process take `key` as soon as it is free, or give it up. Present holders keep it.
    pub fn set_busy(&self, key: &str, busy: bool) {
        self.memory()
            .inspect(|memory| memory.set_occupied(key.into(), busy));
        self.driver
            .update(|engine| engine.on_notice(&Notice::Free(key.into())));
    }

    /// Makes the holders of `key` lose it at once.
    pub fn lose(&self, key: &str) {
        let name = Name::from(key);
        if let Some(token) = self.memory().and_then(|memory| memory.evict(&name)) {
            self.driver.update(|engine| engine.displace(&name, token));
        }
    }

    /// Makes every request fail as if Redis were down, or ends that. Leases run on meanwhile.
    pub fn set_unavailable(&self, unavailable: bool) {
        self.memory()
            .inspect(|memory| memory.set_unavailable(unavailable));
        if !unavailable {
            self.driver
                .update(|engine| engine.on_notice(&Notice::Reconnected));
        }
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Simulator").finish_non_exhaustive()
    }
}
