//! The description of a lock, and taking it for a guard.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tracing::Instrument;

use super::busy::with_holder;
use super::guard::Guard;
use super::policy::{OnLost, Policy};
use crate::engine::{AcquireRequest, Wait};
use crate::model::{Error, Kind, LockOptions, Name, Note, Result, Site, TaskId, Warnings};
use crate::runtime::Driver;
use crate::util::NonEmpty;

/// Describes a lock: its key, its kind and its options. Making one does no I/O.
///
/// A wrong name or option is reported when the lock is taken. Locks of different kinds on one key
/// exclude each other.
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> lock_core::Result<()> {
/// # let client = lock_core::Client::connect("memory://").await?;
/// let lock = client.lock("report").wait(Duration::from_secs(5));
/// let pages = lock.run(|_held| async { 12 }).await?;
/// assert_eq!(pages, 12);
/// # Ok(()) }
/// ```
///
/// # Who goes next
///
/// Clients wait in a queue in Redis. The tasks of one client that want the same exclusive lock share one
/// place in that queue, and wait in order among themselves. Without [`fair`](Self::fair), the order over
/// all tasks is not strict, for two reasons:
///
/// - For a short time after a client gets the lock, each release passes it straight to that client's
///   next task, with no request to Redis. This lasts 0.1 ms for each waiting task, but at least 5 ms and
///   at most 20 ms. Then the client goes to the back of the queue. A lock with `renew(false)`,
///   `min_hold`, `max_hold` or a `note` is never passed on like this.
/// - A zero wait takes a free key even if others are queued.
///
/// Waiters that have died delay the others by 3 s at most. On a quorum, the clients' own clocks order the
/// queue.
///
/// An exclusive lock usually reaches the next client in one round trip. It takes two with any of the
/// four options above, with a lease under 2.5 s, with [`replicas`](crate::ClientBuilder::replicas), on
/// a quorum, and in Redisson mode. A lock that came in one round trip is good for at least a second at first,
/// and is renewed to its full lease within 200 ms. An outage that begins just then ends it early.
///
/// # Re-entry
///
/// The body of a locked function, of [`run`](Self::run) or of [`Guard::scope`] is a *scope*. Code that is
/// called from a scope, and takes the same key on the same client, re-enters the hold instead of waiting
/// for it. It gets the same token, and the key is freed when the last guard ends.
///
/// - A re-entry ignores its own `lease`, `renew`, `min_hold`, `max_hold` and `note`. Those of the
///   outermost call apply.
/// - Futures that run side by side in one scope, as under `join!`, re-enter one at a time, unless they
///   are all readers.
/// - A spawned task is outside the scope, and waits like any other caller. So is a task of a `LocalSet`
///   or of a Tokio runtime that the body drives.
/// - The tasks of any other executor that runs inside the body, such as `futures::executor::LocalPool`,
///   can't be told from the body. They must not take its key.
/// - On a rayon thread, only a reader re-enters: see [`blocking_run`](Self::blocking_run).
#[derive(Clone)]
#[must_use = "a lock does nothing until it is acquired or run"]
pub struct Lock {
    pub(super) driver: Arc<Driver>,
    /// The names, or what is wrong with this description.
    names: Result<NonEmpty<Name>, Box<Error>>,
    options: LockOptions,
    pub(super) wait: Duration,
    /// An endless wait that it has only from its client does not.
    outlasts_outages: bool,
    pub(super) policy: Policy,
    /// `warn_wait` and `warn_hold`, if they are not the client's.
    thresholds: Option<Box<(Duration, Duration)>>,
    /// Set by the attribute.
    pub(super) function: Option<fn() -> &'static str>,
}

/// Who takes a lock, and what becomes of the result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Scope,
    Guard,
    /// One attempt, whose `Busy` nobody reads.
    Attempt,
}

/// Options.
impl Lock {
    pub(crate) fn new(driver: &Arc<Driver>, names: Result<NonEmpty<Name>>) -> Self {
        Self {
            driver: driver.clone(),
            names: names.map_err(Box::new),
            options: LockOptions::new(driver.settings.lease),
            wait: driver.settings.wait,
            outlasts_outages: false,
            policy: Policy::default(),
            thresholds: None,
            function: None,
        }
    }

    /// How long to wait for the lock. Zero is one attempt, as in [`try_acquire`](Self::try_acquire). The
    /// default is the client's, 30 s.
    ///
    /// A wait ends on time, with three exceptions:
    ///
    /// - Its first attempt may take the client's `timeout`, counted from when it has its turn in the client.
    /// - To name the holder, a `Busy` may take 100 ms more, or until `timeout` after the wait began.
    /// - A [`lock_all`](crate::Client::lock_all) may take three more `timeout`s: for its last keys, to
    ///   re-enter, and to start `renew(false)`, `min_hold` or `max_hold`.
    pub fn wait(mut self, wait: Duration) -> Self {
        (self.wait, self.outlasts_outages) = (wait, wait == Duration::MAX);
        self
    }

    /// Waits for as long as it takes, also through outages of Redis, whatever the client's
    /// [`outage_wait`](crate::ClientBuilder::outage_wait).
    pub fn wait_forever(self) -> Self {
        self.wait(Duration::MAX)
    }

    /// How long the lock stays taken if its holder dies: 10 ms to 365 days. The default is the client's,
    /// 30 s. Setting it does not turn renewal off.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.options.lease = lease;
        self
    }

    /// Whether the client renews the lease, every third of it. The default is `true`. With `false`, the
    /// hold is lost when its first lease ends.
    pub fn renew(mut self, renew: bool) -> Self {
        self.options.renew = renew;
        self
    }

    /// Ends the hold and frees the key after this long, even if the guard was leaked: 10 ms to 365 days.
    /// The default is no limit.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.options.max_hold = Some(max_hold);
        self
    }

    /// Keeps the key taken for this long from the acquire, though a release returns at once. It can be at
    /// most [`max_hold`](Self::max_hold), and at most 365 days.
    ///
    /// For a scheduled job, put the period in the key, and make this longer than any instance can be
    /// late. A fixed key works only if all timers follow the wall clock, as cron's do. `min_hold` must
    /// then be longer than the difference between the clocks, and shorter than the period. Timers that
    /// count from each process's start can fire far apart, so the job would run more than once a period.
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.options.min_hold = min_hold;
        self
    }

    /// What [`run`](Self::run) does when the hold is lost. The default is [`OnLost::Cancel`].
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.policy.on_lost = on_lost;
        self
    }

    /// Makes this a read lock. Readers hold it together, and exclude the ordinary lock of the same
    /// key, which is the write lock. It is not available in Redisson mode.
    ///
    /// - Each reader has its own lease, so a dead reader expires while the others go on.
    /// - New readers wait behind a waiting writer. When the writer releases, they enter together.
    /// - A writer can also take the read lock, by [re-entry](Self#re-entry). The key stays exclusive until
    ///   both have been released.
    /// - A reader can't re-enter as a writer, because two readers that both tried would wait for each
    ///   other. That gives [`Error::Invalid`] at once. Release, take the write lock, and read again.
    pub fn shared(self) -> Self {
        self.kind(Kind::Shared)
    }

    /// Makes this one of `limit` permits. Each has its own lease, so a dead holder's permit comes back.
    /// It is not available on a quorum, or in Redisson mode.
    ///
    /// Callers may give different limits. The smallest among the caller and the present holders applies,
    /// so no holder has more company than it allowed. A greater limit takes effect once the holders with
    /// smaller ones have left. A caller with a smaller limit waits until few enough are left, and those
    /// who come later wait behind it.
    ///
    /// A [re-entry](Self#re-entry) takes no second permit. If its limit is smaller than its scope's, it
    /// gives [`Error::Invalid`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let (old, new) = (client.lock("exports").permits(2), client.lock("exports").permits(8));
    /// let (first, _second) = (old.acquire().await?, new.acquire().await?);
    /// assert!(new.try_acquire().await?.is_none());
    ///
    /// first.release().await?;
    /// let _third = new.acquire().await?;
    /// assert!(new.try_acquire().await?.is_some());
    /// # Ok(()) }
    /// ```
    pub fn permits(self, limit: u32) -> Self {
        self.kind(Kind::Permits(limit))
    }

    /// Takes this many of the [`permits`](Self::permits), all at once or none: from 1 to their limit,
    /// and 64 at most. So two jobs that each need 3 of 4 take turns, instead of getting 2 each and waiting
    /// for ever. Lighter callers that come later can't keep it waiting.
    ///
    /// A [re-entry](Self#re-entry) with a greater weight than its scope's gives [`Error::Invalid`].
    pub fn weight(mut self, weight: u32) -> Self {
        self.options.claim.weight = weight;
        self
    }

    /// Publishes up to 1 KiB of text with the hold, such as a leader's address. Others find it in
    /// [`LockInfo::note`](crate::LockInfo::note). Each such hold goes through Redis, and a re-entry
    /// leaves the note as it is.
    ///
    /// Anybody who can take the lock can write its note, so treat one that you read as input.
    pub fn note(mut self, text: impl Into<String>) -> Self {
        match Note::checked(text.into()) {
            Ok(note) => self.options.claim.note = Some(note),
            Err(error) => self.names = Err(Box::new(error)),
        }
        self
    }

    fn kind(mut self, kind: Kind) -> Self {
        if let (Kind::Shared, Kind::Permits(_)) | (Kind::Permits(_), Kind::Shared) =
            (self.options.claim.kind, kind)
        {
            self.names = Err(Box::new(Error::invalid(
                "a lock cannot be both `shared` and have `permits`; choose one",
            )));
        }
        self.options.claim.kind = kind;
        self
    }

    /// Serves waiters in the order in which their requests reached Redis, over all tasks of all processes.
    /// Each waiter then has its own place in the queue there, and each hold costs a round trip. It is not
    /// available on a quorum, or in Redisson mode.
    ///
    /// Set it on every caller of the key: a zero wait without it still takes a free key ahead of the queue.
    pub fn fair(mut self) -> Self {
        self.options.fair = true;
        self
    }

    /// Names this lock in metrics and logs. Metrics never carry keys, of which there can be any number.
    /// The default is `unlabelled`. A hold from [`resume`](crate::Client::resume) has the label `resumed`.
    pub fn label(mut self, label: &'static str) -> Self {
        self.policy.label = label;
        self
    }

    /// Logs a warning when a wait for this lock has lasted this long, with its site and in the caller's
    /// span. The default is the client's. A re-entry ignores it.
    pub fn warn_wait(mut self, threshold: Duration) -> Self {
        self.thresholds = Some(Box::new((threshold, self.thresholds().1)));
        self
    }

    /// Logs a warning when a hold of this lock has lasted this long, with its site and its token, and in
    /// the caller's span. The default is the client's. A re-entry ignores it.
    pub fn warn_hold(mut self, threshold: Duration) -> Self {
        self.thresholds = Some(Box::new((self.thresholds().0, threshold)));
        self
    }

    fn thresholds(&self) -> (Duration, Duration) {
        let settings = &self.driver.settings;
        (self.thresholds.as_deref().copied()).unwrap_or((settings.warn_wait, settings.warn_hold))
    }
}

/// Taking the lock.
impl Lock {
    /// Waits for the lock.
    ///
    /// Having the guard does not put your code in a [scope](Self#re-entry). So a second `acquire` of the
    /// key waits for this guard, unless it runs inside [`Guard::scope`].
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe. A dropped future gives up its place in the queue. If Redis had granted it the
    /// lock already, that is released in the background.
    ///
    /// A future that you keep but stop polling can't keep the key for more than one lease. If you poll it
    /// again after that, it goes back to waiting.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] or [`Error::Unavailable`] when the wait ends, and the others as soon as
    /// their cause is known.
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<Guard>> {
        self.take(Site::of_caller(), Purpose::Guard)
    }

    /// Makes one attempt, and returns `None` if the lock is busy.
    ///
    /// It takes a free key or permit even if others are queued, except with [`fair`](Self::fair). With
    /// [`shared`](Self::shared) or [`permits`](Self::permits), it does not pass a waiter that might
    /// otherwise never find room: one of another kind, with another limit, or with a
    /// [`weight`](Self::weight).
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe, as [`acquire`](Self::acquire) is.
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](Self::acquire), other than [`Error::Busy`].
    #[track_caller]
    pub fn try_acquire(&self) -> impl Future<Output = Result<Option<Guard>>> {
        let attempt = self.take(Site::of_caller(), Purpose::Attempt);
        attempt.map(|result| match result {
            Err(Error::Busy { .. }) => Ok(None),
            result => result.map(Some),
        })
    }

    pub(super) async fn take(&self, site: Site, purpose: Purpose) -> Result<Guard> {
        let wait = self.wait * u32::from(purpose != Purpose::Attempt);
        let names = self.checked_names()?;
        #[cfg(feature = "metrics")]
        self.driver.reporter.introduce(self.policy.label);
        let started = self.driver.now();
        let request = Arc::new(AcquireRequest {
            hold_id: self.driver.hold_ids.next(),
            options: self.options.clone(),
            label: self.policy.label,
            site: self
                .function
                .map_or(site, |function| site.in_function(function)),
            warnings: Warnings::new(self.thresholds()),
            started,
            wait: match Wait::new(started, wait) {
                Wait::Forever if self.outlasts_outages => Wait::ThroughOutages,
                wait => wait,
            },
            task: TaskId::current(),
            unscoped: purpose != Purpose::Scope,
            is_repeated: false,
            is_nested: crate::acquire::is_nested(&self.driver),
            resumes: None,
        });
        let span = tracing::debug_span!(target: "lock_core", "lock.wait", key = &*names.first, label = self.policy.label);
        let acquire = crate::acquire::acquire(&self.driver, names, &request);
        let explained = match acquire.instrument(span).await {
            Ok(keys) => return Ok(Guard::new(keys, wait).under(self.policy)),
            Err(error) if purpose == Purpose::Attempt => return Err(error),
            Err(error) => Box::pin(with_holder(&self.driver, request.started, error)),
        };
        Err(explained.await)
    }

    fn checked_names(&self) -> Result<&NonEmpty<Name>> {
        let names = self.names.as_ref().map_err(|error| Error::clone(error))?;
        self.driver.check_process()?;
        self.options.check()?;
        self.driver
            .store
            .check(&self.options, &self.driver.settings)?;
        Ok(names)
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Lock")
            .field(
                "keys",
                &self
                    .names
                    .as_ref()
                    .map(|names| names.iter().collect::<Vec<_>>()),
            )
            .field("options", &self.options)
            .field("wait", &self.wait)
            .field("on_lost", &self.policy.on_lost)
            .finish()
    }
}
