//! The vocabulary of the cases, shared with the `standalone` tests.

use std::fmt::Debug;
pub use std::future::pending;
use std::panic::Location;
use std::pin::Pin;
use std::thread;
pub use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
pub use futures_util::future::{join_all, poll_immediate as poll_once, try_join_all};
pub use lock_core::{Client, ClientBuilder, Error, Guard, Held, Lock, OnLost};
use tokio::runtime::Runtime;
pub use tokio::sync::oneshot;
use tokio::task::JoinHandle;
pub use tokio::task::yield_now;
pub use tokio::time::{sleep, timeout};

pub const KEY: &str = "report";
/// The second key of [`Kind::All`].
pub const TWIN: &str = "summary";

pub const ZERO: Duration = Duration::ZERO;
pub const MINUTE: Duration = Duration::from_secs(60);
/// How long to watch for something that must not happen.
pub const MOMENT: Duration = Duration::from_millis(210);
/// The shortest lease that survives an overloaded machine.
pub const LEASE: Duration = Duration::from_millis(1500);
/// How late anything may be. Well under the default lease, so an expiry can't pass for a release.
pub const SLACK: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Exclusive,
    Shared,
    /// With a limit of one, so that a single holder fills it.
    Permits,
    Fair,
    All,
}

pub const EVERY_KIND: &[Kind] = &[
    Kind::Shared,
    Kind::Exclusive,
    Kind::Permits,
    Kind::Fair,
    Kind::All,
];
pub const ONE_AT_A_TIME: &[Kind] = EVERY_KIND.split_at(1).1;

impl Kind {
    /// Only [`Kind::All`] takes `twin` too.
    pub fn lock(self, client: &Client, name: &str, twin: &str) -> Lock {
        match self {
            Self::Exclusive => client.lock(name),
            Self::Shared => client.lock(name).shared(),
            Self::Permits => client.lock(name).permits(1),
            Self::Fair => client.lock(name).fair(),
            Self::All => client.lock_all([name, twin]),
        }
    }

    /// A lock that can't be held together with this kind's lock on [`KEY`].
    pub fn rival(self, client: &Client) -> Lock {
        match self {
            Self::Shared => client.lock(KEY),
            _ => self.lock(client, KEY, TWIN),
        }
    }
}

pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
}

/// Runs `case` for all `variants` at once, each with a runtime and a thread named after it.
pub fn side_by_side<'a, V: Copy + Debug + Sync>(
    variants: &[V],
    case: impl Fn(V) -> LocalBoxFuture<'a, ()> + Sync,
) {
    thread::scope(|scope| {
        for variant in variants {
            let run = || runtime().block_on(async { timeout(MINUTE * 2, case(*variant)).await });
            let thread = thread::Builder::new().name(format!("{variant:?}"));
            thread
                .spawn_scoped(scope, move || run().expect("the case hangs"))
                .unwrap();
        }
    });
}

/// Gives the output of `future`, which must come within [`SLACK`].
#[track_caller]
pub fn soon<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move {
        let outcome = timeout(SLACK, future).await;
        outcome.unwrap_or_else(|_| panic!("still waiting at {caller}"))
    }
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < SLACK, "waited in vain until {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

#[track_caller]
pub fn take(lock: &Lock) -> Pin<Box<dyn Future<Output = Guard> + Send + '_>> {
    let (caller, acquire) = (Location::caller(), soon(lock.acquire()));
    Box::pin(async move {
        acquire
            .await
            .unwrap_or_else(|error| panic!("{error:?} at {caller}"))
    })
}

pub type Waiter = JoinHandle<Result<Guard, Error>>;

pub fn spawn_acquire(lock: Lock) -> Waiter {
    tokio::spawn(async move { lock.acquire().await })
}

#[track_caller]
pub fn entered(waiter: Waiter) -> impl Future<Output = Guard> {
    let (caller, outcome) = (Location::caller(), soon(waiter));
    async move {
        outcome
            .await
            .unwrap()
            .unwrap_or_else(|error| panic!("{error:?} at {caller}"))
    }
}

/// Starts a `run` whose body never ends, and returns once it is inside.
pub async fn hold_in_task(lock: Lock) -> (JoinHandle<Result<(), Error>>, Held) {
    let (inside, is_inside) = oneshot::channel();
    let body = |held| {
        assert!(inside.send(held).is_ok());
        pending()
    };
    let task = tokio::spawn(async move { lock.run(body).await });
    (task, soon(is_inside).await.expect("the body starts"))
}

#[track_caller]
pub fn assert_busy(lock: &Lock) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
    let (caller, attempt) = (Location::caller(), soon(lock.try_acquire()));
    Box::pin(async move {
        let outcome = attempt.await;
        assert!(matches!(outcome, Ok(None)), "{outcome:?} at {caller}");
    })
}

#[track_caller]
pub fn assert_pending(future: &mut (impl Future + Unpin)) -> impl Future<Output = ()> {
    let caller = Location::caller();
    async move {
        assert!(
            timeout(MOMENT, future).await.is_err(),
            "no wait at {caller}"
        )
    }
}

/// Allows for time that has passed, and for what `extend` adds for clock drift.
#[track_caller]
pub fn assert_just_under(left: Duration, expected: Duration) {
    assert!(
        expected - SLACK < left && left <= expected.mul_f32(1.02),
        "{left:?} for {expected:?}"
    );
}

/// Allows for the part of a lease that a holder gives up for clock drift.
#[track_caller]
pub fn assert_lasted(start: Instant, expected: Duration) {
    let elapsed = start.elapsed();
    assert!(
        elapsed > expected.mul_f32(0.9),
        "{elapsed:?} for {expected:?}"
    );
}

/// What a `Lost` error says of the body.
#[track_caller]
pub fn body_finished(outcome: Result<(), Error>) -> bool {
    match outcome {
        Err(Error::Lost { body_finished, .. }) => body_finished,
        other => panic!("{other:?} is no loss"),
    }
}

/// Asserts that a result is the named variant of [`Error`], and gives its message.
macro_rules! assert_error {
    ($result:expr, $variant:ident) => {
        match $result.map(drop) {
            Err(error @ Error::$variant { .. }) => error.to_string(),
            other => panic!("{other:?} is not {}", stringify!($variant)),
        }
    };
}
pub(crate) use assert_error;
