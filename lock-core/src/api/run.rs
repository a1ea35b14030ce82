//! Running an async body under a lock.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;

use super::guard::Guard;
use super::held::Held;
use super::lock::{Lock, Purpose};
use super::policy::OnLost;
use crate::acquire::Scope;
use crate::model::{Error, Result, Site};
use crate::util::Timestamp;

/// Running a body.
impl Lock {
    /// Waits for the lock, runs `body` in its scope, and awaits the release.
    ///
    /// The lock is released on every exit, a panic and a dropped future included. Inside the body,
    /// taking the same key on the same client [re-enters](Self#re-entry).
    ///
    /// # Cancel safety
    ///
    /// It is as cancel safe as the body. During the wait, a dropped future gives up its place in the
    /// queue. After that, it drops the body and then releases the lock in the background. Work that the
    /// body has spawned goes on without the lock, unless it has a guard from [`Held::retain`].
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](Self::acquire), and [`Error::Lost`] unless [`OnLost::Finish`] was
    /// chosen. A release that Redis has not confirmed is no error: it goes on in the background.
    #[track_caller]
    pub fn run<T, F>(&self, body: impl FnOnce(Held) -> F) -> impl Future<Output = Result<T>>
    where
        F: Future<Output = T>,
    {
        self.run_at(Site::of_caller(), move |held| body(held).map(Ok))
    }

    /// Like [`run`](Self::run), for a body that can fail.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let lock = client.lock("stock");
    /// let stock = lock.try_run(|_held| async { Ok::<u32, Box<dyn std::error::Error>>("41".parse()?) }).await?;
    /// assert_eq!(stock, 41);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It is as cancel safe as the body: see [`run`](Self::run).
    ///
    /// # Errors
    ///
    /// The body's own error, which wins over any error of the lock, and those of `run`.
    #[track_caller]
    pub fn try_run<T, E, F>(
        &self,
        body: impl FnOnce(Held) -> F,
    ) -> impl Future<Output = Result<T, E>>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.run_at(Site::of_caller(), body)
    }

    async fn run_at<T, E, F>(&self, site: Site, body: impl FnOnce(Held) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        // The body is wrapped in no other future: each layer would count against the compiler's
        // recursion limit at every level of nested calls.
        let guard = self.take(site, Purpose::Scope).await?;
        // The body is dropped at the end of this block, so always before the release.
        let output = {
            let mut body = pin!(body(Held::clone(&guard)));
            let mut lost = pin!(guard.lost());
            let mut supervisor = Supervisor::new(&guard);
            poll_fn(|cx| supervisor.poll(&guard, cx, body.as_mut(), |cx| lost.as_mut().poll(cx)))
                .await?
        };
        self.policy.outcome(output, guard.release().await)
    }
}

impl Guard {
    /// As [`Lock::run`], for a guard that you have already: runs `body` in its scope, stops it if the
    /// hold is lost, and awaits the release. The guard follows the [`on_lost`](Lock::on_lost) of its
    /// lock; one from [`resume`](crate::Client::resume) or [`retain`](Held::retain) has the default.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// # let ticket = client.lock("job:7").acquire().await?.detach().await?;
    /// let guard = client.resume(&ticket).await?;
    /// guard.run(|held| async move { println!("token {}", held.token()) }).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It is as cancel safe as the body. A dropped future drops the body, and then releases the lock in
    /// the background.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the hold has ended before the body begins, and as for `Lock::run` after that.
    pub async fn run<T, F>(self, body: impl FnOnce(Held) -> F) -> Result<T>
    where
        F: Future<Output = T>,
    {
        let output = {
            let mut body = pin!(body(Held::clone(&self)));
            let mut lost = pin!(self.lost());
            let mut supervisor = Supervisor::new(&self);
            poll_fn(|cx| supervisor.poll(&self, cx, body.as_mut(), |cx| lost.as_mut().poll(cx)))
                .await?
        };
        let policy = self.policy;
        policy.outcome(Ok(output), self.release().await)
    }

    pub(super) fn span(&self) -> tracing::Span {
        tracing::debug_span!(target: "lock_core", "lock.hold", key = self.key(), label = self.policy.label, token = self.token())
    }
}

/// Polls a body inside its hold's scope and span, and stops it if the hold is lost.
pub(super) struct Supervisor {
    scope: Arc<Scope>,
    span: tracing::Span,
    on_lost: OnLost,
    /// No key's deadline comes before this. `None` until the first poll.
    safe_until: Option<Timestamp>,
}

impl Supervisor {
    pub(super) fn new(guard: &Guard) -> Self {
        Self {
            scope: guard.new_scope(),
            span: guard.span(),
            on_lost: guard.policy.on_lost,
            safe_until: None,
        }
    }

    /// `poll_lost` polls a future of [`Held::lost`].
    pub(super) fn poll<F: Future>(
        &mut self,
        held: &Held,
        cx: &mut Context<'_>,
        body: Pin<&mut F>,
        mut poll_lost: impl FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<Result<F::Output>> {
        let cancels = self.on_lost == OnLost::Cancel;
        if cancels || self.safe_until.is_none() {
            // Only this tells of a later key that has ended before its deadline.
            let was_told =
                self.safe_until.is_some() && !held.keys.is_one() && poll_lost(cx).is_ready();
            // The clock is read before each poll: after a pause, the watchdog may not have run yet.
            self.safe_until = held.stands_until(self.safe_until);
            if was_told || self.safe_until.is_none() {
                return Poll::Ready(Err(interruption(held)));
            }
        }
        match self.span.in_scope(|| self.scope.during(|| body.poll(cx))) {
            Poll::Pending if cancels => poll_lost(cx).map(|()| Err(interruption(held))),
            poll => poll.map(Ok),
        }
    }
}

/// The error for a hold that ended before its body had finished.
pub(super) fn interruption(held: &Held) -> Error {
    let loss = held.loss(false);
    loss.unwrap_or_else(|| Error::defect("a hold was lost for no reason"))
}
