//! Going from the write lock to a read lock.

use super::blocking::block_for_store;
use super::guard::Guard;
use crate::model::Result;

impl Guard {
    /// Makes this write lock a read lock, with no gap in which a writer could enter. It stays the same
    /// hold, with its token, id and options.
    ///
    /// The readers at the head of the queue enter beside it. Those behind a waiting writer stay behind.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let writer = client.lock("catalog").acquire().await?;
    /// let reader = writer.downgrade().await?;
    /// assert!(client.lock("catalog").shared().try_acquire().await?.is_some());
    /// assert!(client.lock("catalog").try_acquire().await?.is_none());
    /// reader.release().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It is not cancel safe. If it fails or its future is dropped, the guard is dropped too, which
    /// releases the lock.
    ///
    /// # Errors
    ///
    /// Those of [`detach`](Self::detach), and [`Invalid`](crate::Error::Invalid) for a read lock or a
    /// permit.
    pub async fn downgrade(self) -> Result<Guard> {
        self.check_can_change("downgrade")?;
        Box::pin(self.keys.first.downgrade()).await?;
        Ok(self)
    }

    /// [`downgrade`](Self::downgrade) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `downgrade`.
    pub fn blocking_downgrade(self) -> Result<Guard> {
        block_for_store(&self.driver().clone(), self.downgrade())
    }
}
