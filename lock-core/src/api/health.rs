//! The question of a health endpoint.

use std::sync::Arc;

use super::client::Client;
use crate::model::{Error, Result};
use crate::protocol::StoreError;
use crate::runtime::Shared;

impl Client {
    /// Finds out, within `timeout`, whether a lock could be taken now. It writes to Redis, so it
    /// also fails on a server that is full or read-only, but it leaves no key behind. It fails during a
    /// [grace](crate::ClientBuilder::grace) too, and if the token counter is damaged.
    ///
    /// It needs every primary of a Cluster, a majority of a quorum, and as many replicas as a grant.
    /// It tries one hash slot on each primary. So it reads one of a Cluster node's many token counters,
    /// and reaches one of the servers behind a sharding proxy.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let status = if client.check().await.is_ok() { 200 } else { 503 };
    /// assert_eq!(status, 200);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`], [`Error::Rejected`] or [`Error::Closed`], as an acquire would get.
    /// It is not retried. An ACL must allow the key that [`connect`](crate::ClientBuilder::connect) probes.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe. If the future is dropped, the check ends by itself in the background.
    pub async fn check(&self) -> Result<()> {
        self.driver.check_open()?;
        let shared = Arc::<Shared>::clone(&self.driver);
        let (runtime, limit) = (&self.driver.runtime, shared.settings.timeout);
        // It runs on past the limit, since that is when it would replace a silent connection.
        let check = runtime.spawn(async move {
            shared.check_contact().await?;
            shared.store.check_health().await
        });
        // The caller's runtime may have no timer.
        let limited = runtime.spawn(async move { tokio::time::timeout(limit, check).await });
        let result = match limited.await.map_err(Error::defect)? {
            Ok(result) => result.map_err(Error::defect)?,
            Err(_) => Err(StoreError::timeout(limit)),
        };
        result.map_err(|error| error.error_while("no lock could be taken now"))
    }
}
