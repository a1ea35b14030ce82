//! A view of a hold.

use std::fmt;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::acquire::{KeyGuard, KeyView};
use crate::model::{EndReason, Error, HoldState};
use crate::util::{Clock, NonEmpty, Timestamp};

/// A view of a hold: its key, its fencing token and id, and whether it is still held.
///
/// It owns nothing, so a clone can go anywhere and keeps no lock taken. For work that must keep
/// it taken, [`retain`](Self::retain) gives a guard.
///
/// ```
/// # #[tokio::main] async fn main() -> lock_core::Result<()> {
/// # let client = lock_core::Client::connect("memory://").await?;
/// # async fn write_with_fence(_: u64, _: &str) {}
/// client
///     .lock("ledger")
///     .run(|held| async move { write_with_fence(held.token(), &held.id()).await })
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Held {
    pub(super) keys: NonEmpty<KeyView>,
    /// For how long a re-entry through one of its guards retries.
    pub(super) wait: Duration,
    clock: Clock,
}

impl Held {
    pub(super) fn of(keys: &NonEmpty<KeyGuard>, wait: Duration) -> Self {
        Self {
            keys: keys.map(KeyView::of),
            wait,
            clock: keys.first.driver().clock.clone(),
        }
    }

    fn states(&self) -> impl Iterator<Item = &HoldState> {
        self.keys.iter().map(|key| &*key.state)
    }

    /// The lock's name, without the prefix. With several keys, the first that was given.
    pub fn key(&self) -> &str {
        &self.keys.first.state.name
    }

    /// The fencing token, greater than that of every earlier hold of the key. Send it and the
    /// [`id`](Self::id) with each read and write. The resource stores both, and admits only a
    /// greater token, or the same token with the same id:
    /// `fence < :token OR (fence = :token AND holder = :id)`.
    ///
    /// A token is the server's time in microseconds, or the last token plus one if that is greater. So it
    /// grows even after Redis loses its data. It stays below 2^53, and re-entry keeps it.
    ///
    /// Tokens are in order only while one primary serves. With two, the check still loses no
    /// update, but both holders run, and the one that it refuses may be the later.
    pub fn token(&self) -> u64 {
        self.keys.first.state.token
    }

    /// A text of at most 37 ASCII characters that no other hold has. Re-entry keeps it.
    ///
    /// While two primaries serve at once, each can give out the same token. The id tells their
    /// holders apart.
    pub fn id(&self) -> String {
        self.keys.first.state.id.to_string()
    }

    /// The token of one of the keys of [`Client::lock_all`](crate::Client::lock_all).
    pub fn token_for(&self, key: &str) -> Option<u64> {
        self.of_key(key).map(|state| state.token)
    }

    /// The id that goes with [`token_for`](Self::token_for). Keys that were taken together share
    /// one id, but a key that was re-entered keeps the id that it had.
    pub fn id_for(&self, key: &str) -> Option<String> {
        self.of_key(key).map(|state| state.id.to_string())
    }

    fn of_key(&self, key: &str) -> Option<&HoldState> {
        self.states().find(|state| &*state.name == key)
    }

    /// How many guards share this hold: 1, and one more for each re-entry or
    /// [`retain`](Self::retain). 0 once all have ended.
    pub fn hold_count(&self) -> u32 {
        if self.is_held() {
            self.keys.first.state.count()
        } else {
            0
        }
    }

    /// Whether the lock is still held, by the local clock and with no I/O. Once false, always false.
    ///
    /// The lease counts from when the last request that Redis confirmed was sent, less 1% and 2 ms. So this
    /// turns false before Redis lets the next holder in. On Linux and macOS, the clock runs on while the
    /// machine sleeps. The guard of a lost hold no longer keeps out the other tasks of its process.
    pub fn is_held(&self) -> bool {
        let now = self.clock.now();
        self.states().all(|state| state.end(now).is_none())
    }

    /// Resolves when the hold ends for any reason, release included.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: it only waits.
    pub async fn lost(&self) {
        let now = || self.clock.now();
        if self.keys.is_one() {
            self.keys.first.state.ended(now).await;
        } else {
            // Polling this costs the same for any number of keys.
            let ends = self.states().map(|state| state.ended(now));
            FuturesUnordered::from_iter(ends).next().await;
        }
    }

    /// The earliest deadline of its keys, or `None` if it has ended. Until the time that an earlier
    /// call gave, it looks at the first key only.
    pub(super) fn stands_until(&self, known: Option<Timestamp>) -> Option<Timestamp> {
        let now = self.clock.now();
        if known.is_some_and(|known| now < known) {
            return self.keys.first.state.stands_until(now).and(known);
        }
        // `None` is the least.
        self.states().map(|state| state.stands_until(now)).min()?
    }

    /// The error for a hold that has ended. Of several keys it names one that ended by itself.
    pub(crate) fn loss(&self, body_finished: bool) -> Option<Error> {
        let now = self.clock.now();
        let ends = self
            .states()
            .filter_map(|state| Some((state, state.end(now)?)));
        let (state, end) = ends.min_by_key(|(_, end)| *end == EndReason::OtherKeyLost)?;
        Some(end.error(&state.name, body_finished))
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Held")
            .field("key", &self.key())
            .field("token", &self.token())
            .field("is_held", &self.is_held())
            .finish()
    }
}
