//! The blocking twins of the basic calls, and how any twin parks its thread on its async twin's future.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{block_in_place, unconstrained};

use super::builder::ClientBuilder;
use super::client::Client;
use super::guard::Guard;
use super::held::Held;
use super::lock::Lock;
use super::run::interruption;
use crate::model::{Error, Result};
use crate::runtime::Driver;
use crate::util::Timestamp;

impl Client {
    /// [`connect`](Self::connect) for synchronous code. It needs no runtime.
    ///
    /// # Errors
    ///
    /// Those of [`ClientBuilder::connect`].
    pub fn blocking_connect(url: &str) -> Result<Self> {
        Self::builder().blocking_connect(url)
    }

    /// [`close`](Self::close) for synchronous code.
    ///
    /// It returns early where [`Lock::blocking_acquire`] would refuse to wait, and the close goes on
    /// in the background: after the client's `timeout` on a runtime's only thread, and at once on
    /// `memory://?clock=tokio`.
    pub fn blocking_close(&self, grace: Duration) {
        if self.driver.is_on_tokio_clock() {
            self.close(grace).now_or_never();
        } else {
            wait_for_holders(&self.driver, grace, self.close(grace));
        }
    }
}

impl ClientBuilder {
    /// [`connect`](Self::connect) for synchronous code. It needs no runtime.
    ///
    /// # Errors
    ///
    /// Those of `connect`.
    pub fn blocking_connect(self, url: &str) -> Result<Client> {
        block_on(self.connect(url))
    }
}

/// For synchronous code.
impl Lock {
    /// [`acquire`](Self::acquire) for synchronous code. It needs no runtime.
    ///
    /// In async code it keeps its thread from other tasks, one of which may be the holder. So a
    /// multi-threaded Tokio runtime is told to move them to another thread. A single-threaded one
    /// has none, and a `LocalSet` can't move its tasks: there the call waits for the client's
    /// `timeout` at most.
    ///
    /// ```
    /// let client = lock_core::Client::blocking_connect("memory://")?;
    /// let guard = client.lock("report").blocking_acquire()?;
    /// println!("token {}", guard.token());
    /// guard.blocking_release()?;
    /// # Ok::<(), lock_core::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `acquire`, and [`Error::Invalid`] for a wait that Tokio can't work around. Tokio
    /// says that only by a panic, which we catch, but which your panic hook sees.
    pub fn blocking_acquire(&self) -> Result<Guard> {
        self.wait_blocking(self.acquire())
    }

    /// [`try_acquire`](Self::try_acquire) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `try_acquire`.
    pub fn blocking_try_acquire(&self) -> Result<Option<Guard>> {
        block_for_store(&self.driver, self.try_acquire())
    }

    /// [`run`](Self::run) for synchronous code. Whatever `body` calls on this thread re-enters.
    ///
    /// A blocking body can't be stopped. After a loss it runs on, so a long one should look at
    /// [`Held::is_held`] between its steps.
    ///
    /// While a rayon thread waits in `join` or a parallel iterator, it runs other jobs on the same
    /// stack, and they would re-enter too. So use no rayon in a body whose key other jobs of that
    /// pool take.
    ///
    /// ```
    /// let client = lock_core::Client::blocking_connect("memory://")?;
    /// let lock = client.lock("report");
    /// let depth = lock.blocking_run(|_held| lock.blocking_run(|held| held.hold_count()))??;
    /// assert_eq!(depth, 2);
    /// # Ok::<(), lock_core::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`blocking_acquire`](Self::blocking_acquire), and [`Error::Lost`] unless
    /// [`OnLost::Finish`](crate::OnLost::Finish) was chosen.
    pub fn blocking_run<T>(&self, body: impl FnOnce(Held) -> T) -> Result<T> {
        self.blocking_try_run(|held| Ok(body(held)))
    }

    /// Like [`blocking_run`](Self::blocking_run), for a body that can fail.
    ///
    /// # Errors
    ///
    /// The body's own error, which wins over any error of the lock, and those of `blocking_run`.
    pub fn blocking_try_run<T, E>(&self, body: impl FnOnce(Held) -> Result<T, E>) -> Result<T, E>
    where
        E: From<Error>,
    {
        let guard = self.wait_blocking(self.take(self.wait, false))?;
        let output = self.run_blocking_body(&guard, || body(Held::clone(&guard)))?;
        self.outcome(output, guard.blocking_release())
    }

    pub(super) fn run_blocking_body<T>(
        &self,
        guard: &Guard,
        body: impl FnOnce() -> T,
    ) -> Result<T> {
        if !guard.is_held() {
            return Err(interruption(guard));
        }
        let in_scope = || guard.new_scope().around_blocking(body);
        Ok(self.hold_span(guard).in_scope(in_scope))
    }

    pub(super) fn wait_blocking(
        &self,
        acquire: impl Future<Output = Result<Guard>>,
    ) -> Result<Guard> {
        block_for_others(&self.driver, self.wait, acquire)
    }
}

impl Guard {
    /// [`release`](Self::release) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `release`.
    pub fn blocking_release(self) -> Result<()> {
        block_for_store(&self.driver().clone(), self.release())
    }
}

/// Blocks on a `call` that waits only for the store.
pub(super) fn block_for_store<T>(
    driver: &Driver,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    if driver.is_on_tokio_clock() {
        return without_waiting(call);
    }
    block_on_client(driver, call)
}

/// Blocks on a `call` that waits up to `wait` for what other tasks do.
pub(super) fn block_for_others<T>(
    driver: &Driver,
    wait: Duration,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    driver.check_process()?;
    if driver.is_on_tokio_clock() {
        return without_waiting(call);
    }
    wait_for_holders(driver, wait, call).unwrap_or_else(|| {
        Err(Error::invalid(
            "a blocking call can't wait for a lock on the only thread of a Tokio runtime or in \
             a `LocalSet`, since the holder may need that thread; await the async call \
             instead, or move this one into `spawn_blocking`",
        ))
    })
}

/// A task that has used up Tokio's budget is not woken until it yields, which this never does.
fn block_on<F: Future>(future: F) -> F::Output {
    pollster::block_on(unconstrained(future))
}

/// Has the driver watch the direct socket, since the caller's runtime is absent or stalled.
fn block_on_client<F: Future>(driver: &Driver, future: F) -> F::Output {
    let _driver = driver.runtime.enter();
    block_on(future)
}

/// Blocks on a `call` that waits up to `wait` for holders, which may be tasks of this very thread.
/// Gives `None` rather than keep such tasks from running for longer than the client's `timeout`.
fn wait_for_holders<F: Future>(driver: &Driver, wait: Duration, call: F) -> Option<F::Output> {
    let (start, timeout) = (Timestamp::now(), driver.settings.timeout);
    let mut call = pin!(call);
    let mut block_for = |limit: Duration| {
        let deadline = (wait > limit).then(|| start + limit);
        block_on_client(driver, driver.before(deadline, &mut call))
    };
    let stall = match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => Duration::ZERO,
        Ok(_) => timeout,
        Err(_) => Duration::MAX,
    };
    block_for(stall)
        .or_else(|| off_the_runtime(|| block_for(Duration::MAX))?)
        // A `LocalSet` on a multi-threaded runtime has had no time yet.
        .or_else(|| block_for(timeout))
}

/// Paused time stands still while its runtime is blocked, and also during a `spawn_blocking`.
fn without_waiting<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    unconstrained(call).now_or_never().unwrap_or_else(|| {
        Err(Error::invalid(
            "a blocking call can't wait on `memory://?clock=tokio`, since that clock may stand still \
             meanwhile; await the async call instead, or connect to plain `memory://`",
        ))
    })
}

/// Runs `work` once no async task depends on this thread, or not at all if Tokio can't arrange that.
fn off_the_runtime<T>(work: impl FnOnce() -> T) -> Option<T> {
    let mut began = false;
    let attempt = catch_unwind(AssertUnwindSafe(|| {
        block_in_place(|| {
            began = true;
            work()
        })
    }));
    match attempt {
        Err(panic) if began => resume_unwind(panic),
        attempt => attempt.ok(),
    }
}
