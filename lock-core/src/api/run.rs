//! Running an async body under a lock.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures_util::FutureExt;

use super::held::Held;
use super::lock::{Lock, OnLost};
use crate::model::{Error, Result};

/// Running a body.
impl Lock {
    /// Waits for the lock, runs `body` in its scope, and awaits the release.
    ///
    /// The lock is released on every exit, a panic and a dropped future included. Inside the body,
    /// taking the same key on the same client re-enters. A re-entry ignores its own `lease`, `renew`,
    /// `min_hold` and `max_hold`.
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](Self::acquire), and [`Error::Lost`] unless [`OnLost::Finish`] was
    /// chosen. A release that Redis has not confirmed is no error: it goes on in the background.
    pub async fn run<T, F>(&self, body: impl FnOnce(Held) -> F) -> Result<T>
    where
        F: Future<Output = T>,
    {
        self.try_run(|held| body(held).map(Ok)).await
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
    /// # Errors
    ///
    /// The body's own error, which wins over any error of the lock, and those of `run`.
    pub async fn try_run<T, E, F>(&self, body: impl FnOnce(Held) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        // The body is wrapped in no other future: each layer would count against the compiler's
        // recursion limit at every level of nested locked functions.
        let guard = self.take(self.wait, false).await?;
        // The body is dropped at the end of this block, so always before the release.
        let output = {
            let mut body = pin!(body(Held::clone(&guard)));
            let mut lost = pin!(guard.lost());
            let (scope, span) = (guard.new_scope(), self.hold_span(&guard));
            let mut started = false;
            poll_fn(|cx| {
                // The clock is read before each poll: after a pause, the watchdog may not have run yet.
                let cancels = self.on_lost == OnLost::Cancel;
                if (cancels || !std::mem::replace(&mut started, true)) && !guard.is_held() {
                    return Poll::Ready(None);
                }
                match span.in_scope(|| scope.during(|| body.as_mut().poll(cx))) {
                    Poll::Pending if cancels => lost.as_mut().poll(cx).map(|()| None),
                    poll => poll.map(Some),
                }
            })
            .await
        };
        match output {
            Some(output) => self.outcome(output, guard.release().await),
            None => Err(interruption(&guard).into()),
        }
    }

    /// What a run returns whose body has finished.
    pub(super) fn outcome<T, E>(&self, output: Result<T, E>, release: Result<()>) -> Result<T, E>
    where
        E: From<Error>,
    {
        match release {
            Err(loss @ Error::Lost { .. }) if output.is_ok() && self.on_lost == OnLost::Cancel => {
                Err(loss.into())
            }
            // The engine has logged any loss or error.
            _ => output,
        }
    }

    pub(super) fn hold_span(&self, held: &Held) -> tracing::Span {
        tracing::debug_span!(target: "lock_core", "lock.hold", key = held.key(), label = self.label, token = held.token())
    }
}

/// The error for a hold that ended before its body had finished.
pub(super) fn interruption(held: &Held) -> Error {
    let loss = held.loss(false);
    loss.unwrap_or_else(|| Error::defect("a hold was lost for no reason"))
}
