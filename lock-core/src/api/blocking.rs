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
use super::lock::{Lock, Purpose};
use super::run::interruption;
use crate::model::{Error, Result, Site};
use crate::runtime::Driver;
use crate::util::{Timestamp, can_enter_a_runtime};

const ONLY_THREAD: &str = "a blocking call can't wait for a lock on the only thread of a Tokio runtime \
    or in a `LocalSet`, since the holder may need that thread; await the async call instead, or move \
    this one into `spawn_blocking`";
const NO_THREAD_LEFT: &str = "a blocking call gave up its wait, since its Tokio runtime has no thread \
    left for its tasks, and the holder may be one of them; await the async call instead, or raise \
    `max_blocking_threads`";

/// How long a wait lasts before it looks after its runtime. Most are over by then.
const FIRST_LOOK: Duration = Duration::from_millis(100);
/// How long a runtime has to run a task, and then its pool to run a job.
const RESPONSE_TIME: Duration = Duration::from_secs(1);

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
    /// in the background: after the client's `timeout` on a runtime's only thread, once a runtime has
    /// no thread left, and at once on `memory://?clock=tokio`.
    pub fn blocking_close(&self, time_to_finish: Duration) {
        if self.driver.is_on_tokio_clock() {
            self.close(time_to_finish).now_or_never();
        } else {
            _ = wait_for_holders(&self.driver, time_to_finish, self.close(time_to_finish));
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
    /// [`acquire`](Self::acquire) for synchronous code. It needs no runtime, and works on any thread,
    /// even in the destructor of a thread-local.
    ///
    /// From async code, call it in `spawn_blocking`. A direct call keeps its thread from other tasks, one
    /// of which may be the holder:
    ///
    /// - A multi-threaded Tokio runtime is told to move those tasks to another thread. That takes a thread
    ///   of its blocking pool, which has 512 by default. Once the pool is full and no task has run for
    ///   about two seconds, waits end with [`Error::Invalid`], and the runtime goes on.
    /// - A single-threaded runtime has no other thread, and a `LocalSet` can't move its tasks. There the
    ///   wait ends with `Invalid` after the client's `timeout`.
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
    #[track_caller]
    pub fn blocking_acquire(&self) -> Result<Guard> {
        self.wait_blocking(self.acquire())
    }

    /// [`try_acquire`](Self::try_acquire) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `try_acquire`.
    #[track_caller]
    pub fn blocking_try_acquire(&self) -> Result<Option<Guard>> {
        block_for_store(&self.driver, self.try_acquire())
    }

    /// [`run`](Self::run) for synchronous code. Whatever `body` calls on this thread re-enters.
    ///
    /// A blocking body can't be stopped. After a loss it runs on, so a long one should look at
    /// [`Held::is_held`] between its steps.
    ///
    /// A rayon thread that waits in `join` or a parallel iterator runs other jobs on the same stack,
    /// and those look like calls of the body. So on a rayon thread, taking the key again gives
    /// [`Error::Invalid`], unless both are readers. The same goes for an async body under `block_on`, and
    /// for [`Guard::scope`]. To nest there, pass the [`Held`] down, and call [`Held::retain`] if the inner
    /// code needs a guard.
    ///
    /// If the body itself calls rayon, an unrelated job that wants its key may be run on top of it, and
    /// get that `Invalid`. Two such jobs may also wait for each other's keys until one gets `Busy`. Neither
    /// has run its body, so it can be tried again. To avoid both, take the locks on plain threads, and use
    /// rayon only inside the bodies.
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
    #[track_caller]
    pub fn blocking_run<T>(&self, body: impl FnOnce(Held) -> T) -> Result<T> {
        self.blocking_try_run(|held| Ok(body(held)))
    }

    /// Like [`blocking_run`](Self::blocking_run), for a body that can fail.
    ///
    /// # Errors
    ///
    /// The body's own error, which wins over any error of the lock, and those of `blocking_run`.
    #[track_caller]
    pub fn blocking_try_run<T, E>(&self, body: impl FnOnce(Held) -> Result<T, E>) -> Result<T, E>
    where
        E: From<Error>,
    {
        let guard = self.wait_blocking(self.take(Site::of_caller(), Purpose::Scope))?;
        guard.blocking_try_run(body)
    }

    pub(super) fn wait_blocking(
        &self,
        acquire: impl Future<Output = Result<Guard>>,
    ) -> Result<Guard> {
        block_for_others(&self.driver, self.wait, acquire)
    }
}

impl Guard {
    /// [`run`](Self::run) for synchronous code. As in [`Lock::blocking_run`], a loss can't stop the body.
    ///
    /// # Errors
    ///
    /// Those of `run`.
    pub fn blocking_run<T>(self, body: impl FnOnce(Held) -> T) -> Result<T> {
        self.blocking_try_run(|held| Ok(body(held)))
    }

    fn blocking_try_run<T, E>(self, body: impl FnOnce(Held) -> Result<T, E>) -> Result<T, E>
    where
        E: From<Error>,
    {
        let output = self.run_blocking_body(|| body(Held::clone(&self)))?;
        let policy = self.policy;
        policy.outcome(output, self.blocking_release())
    }

    pub(super) fn run_blocking_body<T>(&self, body: impl FnOnce() -> T) -> Result<T> {
        if !self.is_held() {
            return Err(interruption(self));
        }
        Ok(self.span().in_scope(|| self.new_scope().during(body)))
    }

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
    wait_for_holders(driver, wait, call)?
}

/// A task that has used up Tokio's budget is not woken until it yields, which this never does.
fn block_on<F: Future>(future: F) -> F::Output {
    pollster::block_on(unconstrained(future))
}

/// Has the driver watch the direct socket, since the caller's runtime is absent or stalled.
fn block_on_client<F: Future>(driver: &Driver, future: F) -> F::Output {
    let _driver = can_enter_a_runtime().then(|| driver.runtime.enter());
    block_on(future)
}

/// Blocks on a `call` that waits up to `wait` for holders, which may be tasks of this very thread.
/// Gives up rather than keep such tasks from running for long.
fn wait_for_holders<F: Future>(driver: &Driver, wait: Duration, call: F) -> Result<F::Output> {
    let Ok(runtime) = Handle::try_current() else {
        return Ok(block_on_client(driver, call));
    };
    let (start, timeout) = (Timestamp::now(), driver.settings.timeout);
    let mut call = pin!(call);
    let mut block_for = |limit: Duration| {
        let deadline = (Timestamp::now().checked_add(limit)).filter(|at| wait > *at - start);
        block_on_client(driver, driver.before(deadline, &mut call))
    };
    let output = if runtime.runtime_flavor() == RuntimeFlavor::MultiThread {
        (block_for(Duration::ZERO).map(Ok))
            .or_else(|| off_the_runtime(|| while_it_runs(&runtime, &mut block_for)))
            // This is a `LocalSet`.
            .or_else(|| block_for(timeout).map(Ok))
    } else {
        (block_for(timeout).or_else(|| off_the_runtime(|| block_for(Duration::MAX))?)).map(Ok)
    };
    output.unwrap_or_else(|| Err(Error::invalid(ONLY_THREAD)))
}

/// Waits for as long as `runtime` has a thread for its tasks. A worker that blocks passes them to the
/// blocking pool, where they stay if that is full.
fn while_it_runs<T>(
    runtime: &Handle,
    mut block_for: impl FnMut(Duration) -> Option<T>,
) -> Result<T> {
    let mut output = block_for(FIRST_LOOK);
    loop {
        if let Some(output) = output {
            return Ok(output);
        }
        let task = runtime.spawn(async {});
        output = block_for(RESPONSE_TIME);
        if output.is_none() && !task.is_finished() {
            // If the pool has room, the workers are only busy.
            let job = runtime.spawn_blocking(|| ());
            output = block_for(RESPONSE_TIME);
            if output.is_none() && !task.is_finished() && !job.is_finished() {
                return Err(Error::invalid(NO_THREAD_LEFT));
            }
        }
    }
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
