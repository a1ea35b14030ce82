//! The owner of a hold.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join_all, try_join_all};

use super::held::Held;
use super::policy::Policy;
use crate::acquire::{KeyGuard, Scope};
use crate::engine::Wait;
use crate::model::{Error, MAX_LEASE, Result, lease};
use crate::runtime::Driver;
use crate::util::NonEmpty;

/// Owns a hold. Dropping it releases in the background, from any thread and with or without a runtime.
///
/// It derefs to [`Held`], for the token and the loss signal. So `guard.clone()` gives a `Held`, which
/// does not keep the lock taken; for a second guard, use [`reenter`](Self::reenter) or
/// [`Held::retain`].
///
/// ```
/// # #[tokio::main] async fn main() -> lock_core::Result<()> {
/// # let client = lock_core::Client::connect("memory://").await?;
/// # async fn work() {}
/// let guard = client.lock("report").acquire().await?;
/// tokio::select! {
///     () = work() => {}
///     () = guard.lost() => println!("somebody else may have the lock now"),
/// }
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping a guard releases the lock"]
pub struct Guard {
    pub(super) keys: NonEmpty<KeyGuard>,
    held: Held,
    pub(super) policy: Policy,
}

impl Guard {
    pub(crate) fn new(keys: NonEmpty<KeyGuard>, wait: Duration) -> Self {
        let held = Held::of(&keys, wait);
        let policy = Policy::default();
        Self { keys, held, policy }
    }

    pub(super) fn under(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// Releases the lock, and waits for Redis to confirm it.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, polled or not, the lock is still released, in the background.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the hold had already ended. [`Error::Unavailable`] if Redis has not
    /// confirmed within the client's `timeout`; the release is then retried in the background.
    pub fn release(self) -> impl Future<Output = Result<()>> {
        // A waiter's future also has room for its release, so this one keeps as little as it can.
        if self.keys.is_one() {
            Either::Left(self.keys.first.release())
        } else {
            Either::Right(Box::pin(self.release_several()))
        }
    }

    async fn release_several(self) -> Result<()> {
        let loss = self.held.loss(true);
        let errors = join_all(self.keys.into_iter().map(KeyGuard::release))
            .await
            .into_iter()
            .filter_map(Result::err);
        loss.or(errors.min_by_key(|error| !matches!(error, Error::Lost { .. })))
            .map_or(Ok(()), Err)
    }

    /// Returns another guard of the same hold, with the same token. The key is freed when the last
    /// of them ends, in any order.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe. A dropped future leaves the hold with the guards that it had.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the hold has ended, and [`Error::Unavailable`] if Redis has not recorded
    /// the new count when the lock's `wait` ends.
    pub async fn reenter(&self) -> Result<Guard> {
        let wait = Wait::new(self.driver().now(), self.held.wait);
        let keys = self.keys.map(|key| key.duplicate(wait));
        let keys = try_join_all(keys.into_iter()).await?;
        NonEmpty::collect(keys)
            .map(|keys| Self::new(keys, self.held.wait).under(self.policy))
            .ok_or_else(|| Error::defect("a guard has no key"))
    }

    /// Runs `future` inside this hold: where it takes the same key on the same client, it re-enters
    /// instead of waiting. It is not cancelled if the hold is lost, and tasks that it spawns are
    /// outside the scope. On a rayon thread, only a reader re-enters this way: see
    /// [`Lock::blocking_run`](crate::Lock::blocking_run).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let lock = client.lock("account:7");
    /// let guard = lock.acquire().await?;
    /// let depth = guard.scope(lock.run(|held| async move { held.hold_count() })).await?;
    /// assert_eq!(depth, 2);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It is as cancel safe as `future`. Dropping it drops `future`, and the guard keeps the lock.
    pub async fn scope<F: Future>(&self, future: F) -> F::Output {
        let (scope, mut future) = (self.new_scope(), pin!(future));
        poll_fn(|cx| scope.during(|| future.as_mut().poll(cx))).await
    }

    pub(super) fn driver(&self) -> &Arc<Driver> {
        self.keys.first.driver()
    }

    /// Refuses `call`, which changes whose the hold is or of what kind, where that can't be done.
    pub(super) fn check_can_change(&self, call: &str) -> Result<()> {
        if !self.keys.is_one() {
            return Err(Error::invalid(format!(
                "`{call}` is not available for the guard of a `lock_all`: its keys can't change in one step"
            )));
        }
        let driver = self.driver();
        driver.store.check_can_change(call, &driver.settings)
    }

    /// This guard's holds, inside the scope of the running future.
    pub(crate) fn new_scope(&self) -> Arc<Scope> {
        KeyGuard::scope_of(&self.keys)
    }

    /// Makes sure that at least `duration` is left, but not beyond `max_hold`. Neither this nor a
    /// renewal shortens the hold.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the hold goes on, and may or may not have been extended. The call is
    /// safe to repeat.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the hold has ended, [`Error::Invalid`] for more than 365 days, and
    /// [`Error::Unavailable`] if Redis has not confirmed within the client's `timeout`.
    pub async fn extend(&self, duration: Duration) -> Result<()> {
        if duration > MAX_LEASE {
            return Err(Error::invalid(format!(
                "cannot extend a lock by {duration:?}; the limit is 365 days"
            )));
        }
        let ttl = lease::ttl_leaving(duration);
        try_join_all(self.keys.map(|key| key.extend(ttl)).into_iter())
            .await
            .map(drop)
    }
}

impl Deref for Guard {
    type Target = Held;

    fn deref(&self) -> &Held {
        &self.held
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Guard").field(&self.held).finish()
    }
}
