//! Keeping a lock taken for work that may outlive its caller.

use super::guard::Guard;
use super::held::Held;
use crate::model::{Error, Result};

impl Held {
    /// Returns one more guard of this hold, at once and with no I/O. Move it into work that goes on
    /// when its caller's future is dropped: `spawn_blocking`, a spawned task or a streamed body.
    ///
    /// - A `move` closure takes only what it mentions, so end it with `drop(guard)`.
    /// - The key stays taken, and is renewed, until the last guard ends. [`Lock::run`](crate::Lock::run)
    ///   does not wait for that.
    /// - `max_hold` and [`Client::close`](crate::Client::close) still end the hold. A loss does not stop
    ///   the work, so a long job should look at [`is_held`](Self::is_held).
    /// - The work is not in a scope. To re-enter from there, use [`Guard::scope`].
    /// - A guard that was retained inside a re-entry also keeps out the other futures of the enclosing
    ///   scope, and that scope's later re-entries.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// # fn commit(_: u64) {}
    /// let body = async |held: lock_core::Held| {
    ///     let guard = held.retain()?;
    ///     tokio::task::spawn_blocking(move || {
    ///         commit(guard.token());
    ///         drop(guard);
    ///     })
    ///     .await?;
    ///     Ok::<(), Box<dyn std::error::Error>>(())
    /// };
    /// client.lock("ledger").try_run(body).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the hold has ended, or the re-entry that this `Held` came from. With
    /// several keys, it then keeps none. It never joins a later hold of the key.
    pub fn retain(&self) -> Result<Guard> {
        // Asked first, since a forked child must not touch the engine.
        let keys = self.is_held().then(|| crate::acquire::retain(&self.keys));
        match keys.flatten() {
            Some(keys) => Ok(Guard::new(keys, self.wait)),
            None => Err(self.loss(false).unwrap_or_else(|| Error::Lost {
                key: self.key().to_owned(),
                body_finished: false,
                is_taken: None,
                reason: "the re-entry that this `Held` came from has ended".to_owned(),
            })),
        }
    }
}
