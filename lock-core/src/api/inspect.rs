//! Looking at locks from outside, and freeing them by force.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt, TryStreamExt};

use super::blocking::block_for_store;
use super::client::Client;
use crate::model::{EndReason, Error, LockInfo, LockKind, MAX_NAME_BYTES, Name, Result};
use crate::protocol::{StoreError, TakenLock};
use crate::runtime::Shared;

const INSPECTIONS_IN_FLIGHT: usize = 32;

impl Client {
    /// Describes a lock as it is now, or returns `None` if it is free. On a quorum it shows one server's
    /// view. [`holders`](Self::holders) tells more about each holder.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let _guard = client.lock("report").acquire().await?;
    /// assert_eq!(client.inspect("report").await?.map(|lock| lock.holders), Some(1));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] if Redis does not answer; it is not retried.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe, since it only reads.
    pub async fn inspect(&self, name: &str) -> Result<Option<LockInfo>> {
        let names = vec![Name::checked(name)?];
        let found = self.driver.call_store(|shared| describe(shared, names));
        let found = found.await?.map(|mut locks| locks.pop());
        found.map_err(|error| error.to_error("inspect", name))
    }

    /// Describes the locks that are taken, sorted by name. `pattern` is a Redis glob over names without
    /// the prefix, such as `stock:*`.
    ///
    /// It runs `SCAN` on every primary, so it reads the whole database, and can miss a lock that is
    /// held only briefly. With an empty prefix, it leaves out the keys that are no locks. It never lists
    /// latches, and fails behind a proxy that has no `SCAN`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let _guard = client.lock("stock:7").acquire().await?;
    /// assert_eq!(client.list("stock:*").await?[0].key, "stock:7");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] unless every primary of a Cluster answers, or a majority of a quorum; it
    /// is not retried. [`Error::Rejected`] for a user without `SCAN`, and [`Error::Invalid`] for a
    /// pattern of more than 4,096 bytes.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe, since it only reads. If the future is dropped, the scan still runs to its end.
    pub async fn list(&self, pattern: &str) -> Result<Vec<LockInfo>> {
        if pattern.len() > MAX_NAME_BYTES {
            return Err(Error::invalid(format!(
                "the pattern is {} bytes long; it can be at most 4,096",
                pattern.len()
            )));
        }
        let pattern = pattern.to_owned();
        let found = self.driver.call_store(async move |shared| {
            let names = shared.store.names(shared.now(), &pattern).await?;
            let groups = stream::iter(shared.store.batcher().group(names));
            let described = groups.map(move |names| describe(shared.clone(), names));
            described.buffered(INSPECTIONS_IN_FLIGHT).try_concat().await
        });
        let found = found.await?;
        let mut locks = found.map_err(|error| error.error_while("cannot list the locks"))?;
        // Under a prefix, any other value blocks a lock. Without one, it is the application's data.
        if self.driver.settings.prefix().is_empty() {
            locks.retain(|lock| lock.kind != LockKind::Foreign);
        }
        locks.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        Ok(locks)
    }

    /// [`list`](Self::list) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `list`.
    pub fn blocking_list(&self, pattern: &str) -> Result<Vec<LockInfo>> {
        block_for_store(&self.driver, self.list(pattern))
    }

    /// Removes the present holders of a lock, whoever they are, and returns whether it removed any.
    /// One that enters during the call stays.
    ///
    /// Each holder is told that it has lost the lock, and a placeholder keeps the next one out until
    /// that holder's last guard has ended. The call returns then, or after
    /// [`grace`](crate::ClientBuilder::grace) at most, by when a holder that was not reached has
    /// stopped by itself. So it takes all of that time for a holder that is dead or detached.
    ///
    /// With no grace the lock is free at once, and a holder in another client goes on until its next
    /// renewal.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the key holds something that is not a lock, and [`Error::Unavailable`]
    /// if Redis does not answer; it is not retried.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, dropping it does not stop the release. A second call would also
    /// remove a holder that has entered since.
    pub async fn force_release(&self, name: &str) -> Result<bool> {
        let checked = Name::checked(name)?;
        let removed = self.driver.call_store(async move |shared| {
            let displaced = shared.store.force_release(shared.now(), &checked).await?;
            if let Some(token) = displaced {
                shared.change(|engine| engine.displace(&checked, 0..=token, EndReason::Forced));
            }
            Ok(displaced.is_some())
        });
        (removed.await?).map_err(|error| error.to_error("force the release of", name))
    }
}

/// Those of `names` that are taken.
async fn describe(shared: Arc<Shared>, names: Vec<Name>) -> Result<Vec<LockInfo>, StoreError> {
    let seen = shared.store.inspect(shared.now(), &names).await?;
    let complete = |(name, seen): (_, Option<_>)| Some(with_local_facts(&shared, name, &seen?));
    Ok(names.iter().zip(seen).filter_map(complete).collect())
}

/// Adds what only this client knows: its own waiters, and the token after its hand-overs.
pub(super) fn with_local_facts(shared: &Shared, name: &Name, seen: &TakenLock) -> LockInfo {
    let mut info = seen.info.clone();
    let (waiters, token) = shared.read(|engine| engine.describe(name, info.token));
    let waiters = waiters.try_into().unwrap_or(u32::MAX);
    (info.waiters, info.token) = (info.waiters.saturating_add(waiters), token.or(info.token));
    info
}
