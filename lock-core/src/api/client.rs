//! The entry point.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::lock::Lock;
use crate::model::Name;
use crate::runtime::Driver;
use crate::util::NonEmpty;

/// A connection to the store that keeps the locks. Clones share it.
///
/// A client has a thread of its own for renewals, so make one per process and clone it. It runs
/// while any `Client`, [`Lock`] or [`Guard`](crate::Guard) of it exists. Dropping the last one
/// blocks for up to `timeout`, until the releases that have begun are through.
///
/// A process that exits without [`close`](Self::close) waits in the same way. A lock that it still holds
/// stays taken until its lease ends.
///
/// A forked child must connect after the fork. There, the parent's client gives
/// [`Invalid`](crate::Error::Invalid), and an inherited guard neither holds nor frees its lock.
///
/// It can be called from any executor. For a Tokio runtime without I/O, see
/// [`ClientBuilder::direct_socket`](crate::ClientBuilder::direct_socket).
///
/// ```no_run
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> lock_core::Result<()> {
/// let client = lock_core::Client::connect("redis://127.0.0.1/").await?;
/// client.lock("report").run(|held| async move { println!("token {}", held.token()) }).await?;
/// client.close(Duration::from_secs(5)).await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) driver: Arc<Driver>,
}

impl Client {
    /// Describes the lock whose Redis key is the prefix followed by `name`: 1 to 4,096 bytes.
    pub fn lock(&self, name: impl Into<String>) -> Lock {
        Lock::new(&self.driver, Name::checked(&name.into()).map(NonEmpty::one))
    }

    /// Describes a lock on 1 to 1,000 keys, of which it takes all or none. The keys may be in any Cluster
    /// slots, and one that is given twice counts once. Each has its own token, and losing one loses the
    /// whole hold.
    ///
    /// While it waits for a key, it holds none that comes later in sorted order. So two such calls can't
    /// deadlock. A call that fails or is dropped releases the keys that it has.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let guard = client.lock_all(["account:7", "account:3"]).acquire().await?;
    /// assert!(guard.token_for("account:3").is_some());
    /// # Ok(()) }
    /// ```
    ///
    /// # Round trips
    ///
    /// Free keys are taken together, in one round trip. A quorum or `replicas` adds one, and so do
    /// `renew(false)`, `min_hold` and `max_hold`. A key that the caller's scope holds already is re-entered.
    /// That adds one too, and splits the call: inside a scope that holds `b`, the keys `a` and `c` are
    /// taken one after the other.
    ///
    /// A zero wait takes a round trip for each Cluster slot, and for each 500 keys. If it asked for all at
    /// once, two callers could each win a key and both fail. That can still happen with a wait of less
    /// than a round trip.
    pub fn lock_all(&self, keys: impl IntoIterator<Item = impl Into<String>>) -> Lock {
        Lock::new(
            &self.driver,
            Name::checked_list(keys.into_iter().map(Into::into)),
        )
    }

    /// Shuts down, for every clone. Outside a scope, new acquires and present waits for locks get
    /// [`Closed`](crate::Error::Closed). Holders that outlast `time_to_finish` lose their locks.
    /// It returns once Redis has confirmed the releases, or after one more `timeout`.
    ///
    /// While it waits for holders, code inside a scope can still take nested locks, and latches, watches
    /// and `inspect` work for anybody. It stops waiting when the last lock is released, so a job should
    /// count its latch down before it releases.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the close goes on even if the future is dropped.
    pub async fn close(&self, time_to_finish: Duration) {
        self.driver.close(time_to_finish).await;
    }

    /// Resolves when [`close`](Self::close) begins on any clone, or at once if it has begun. A holder
    /// that would otherwise go on for ever can then finish in time.
    ///
    /// In a forked child, which can't use the client, it resolves at once.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// # async fn lead() { std::future::pending().await }
    /// let guard = client.lock("leader").acquire().await?;
    /// let leader = async {
    ///     tokio::select! {
    ///         () = lead() => {}
    ///         () = guard.lost() => {}
    ///         () = client.closing() => println!("stepping down"),
    ///     }
    ///     guard.release().await
    /// };
    /// let (released, ()) = tokio::join!(leader, client.close(Duration::from_secs(5)));
    /// released?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: it only waits.
    pub async fn closing(&self) {
        self.driver.closing().await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Client")
            .field("settings", &self.driver.settings)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::model::Error;

    #[tokio::test]
    async fn a_panic_in_the_engine_ends_every_hold_and_wait_with_a_true_error() {
        let client = Client::connect("memory://").await.unwrap();
        let lock = client.lock("stock").wait_forever();
        let guard = lock.acquire().await.unwrap();
        let wreck = async {
            let change = AssertUnwindSafe(|| client.driver.change(|_| panic!("planted")));
            catch_unwind(change).unwrap_err();
        };
        let ((), waited, ()) = tokio::join!(biased; guard.lost(), lock.acquire(), wreck);

        for error in [waited.unwrap_err(), lock.acquire().await.unwrap_err()] {
            assert!(matches!(&error, Error::Unavailable { reason } if reason.contains("planted")));
        }
        assert!(matches!(guard.release().await, Err(Error::Lost { .. })));
    }
}
