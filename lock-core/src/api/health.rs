//! The question of a health endpoint.

use std::sync::Arc;

use super::client::Client;
use crate::model::{Error, Result};
use crate::protocol::StoreError;
use crate::runtime::Shared;

impl Client {
    /// Finds out, within `timeout`, whether a lock could be taken now. It writes to Redis, so it
    /// also fails on a server that is full or read-only, but it leaves no key behind.
    ///
    /// It needs every primary of a Cluster, a majority of a quorum, and as many replicas as a grant.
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
    /// It is not retried.
    pub async fn check(&self) -> Result<()> {
        self.driver.check_open()?;
        let shared = Arc::<Shared>::clone(&self.driver);
        let check = self.driver.runtime.spawn(async move {
            let limit = shared.settings.timeout;
            let check = async {
                shared.check_contact().await?;
                shared.store.check_health().await
            };
            let result = tokio::time::timeout(limit, check).await;
            result.unwrap_or_else(|_| Err(StoreError::timeout(limit)))
        });
        let result = check.await.map_err(Error::defect)?;
        result.map_err(|error| error.error_while("no lock could be taken now"))
    }
}
