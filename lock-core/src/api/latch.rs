//! Waiting until a number of workers are done.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::blocking::{block_for_others, block_for_store};
use super::client::Client;
use crate::model::{Error, MAX_NAME_BYTES, Name, Result, check_lease};
use crate::protocol::{CountDown, LatchState, StoreError};
use crate::runtime::{Driver, Patience, Reading, Shared};
use crate::util::Timestamp;

const DEFAULT_TTL: Duration = Duration::from_secs(24 * 60 * 60);

/// Describes a latch, which opens once a number of different members have counted down. Get one from
/// [`Client::latch`]. It needs no set-up, and is no lock: a lock of the same name is unrelated.
///
/// Latches are not available on a quorum. In Redisson mode they work, but Java does not share them.
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> lock_core::Result<()> {
/// # let client = lock_core::Client::connect("memory://").await?;
/// let latch = client.latch("import:7", 2);
/// assert_eq!(latch.count_down("europe").await?, 1);
/// assert_eq!(latch.count_down("europe").await?, 1);
/// assert_eq!(latch.count_down("asia").await?, 0);
/// latch.wait(Duration::from_secs(60)).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a latch does nothing until it is counted down or awaited"]
pub struct Latch {
    driver: Arc<Driver>,
    name: Result<Name>,
    count: u32,
    ttl: Duration,
}

impl Client {
    /// Describes the latch `name`, which `count` members open. All its users must give the same count.
    /// This does no I/O, and a wrong name is reported when the latch is used.
    pub fn latch(&self, name: impl Into<String>, count: u32) -> Latch {
        Latch {
            driver: self.driver.clone(),
            name: Name::checked(&name.into()),
            count,
            ttl: DEFAULT_TTL,
        }
    }
}

impl Latch {
    /// For how long the latch is kept after the last count, open or not: 10 ms to 365 days. The default
    /// is 24 hours. After that it starts again from its full count.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// Counts `member`, a name of 1 to 4,096 bytes, and returns how many are still missing. Each member
    /// counts once, so the call is safe to repeat.
    ///
    /// If Redis forgets a count in a failover, the latch stays shut until that member counts again.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the member may still be counted. Call it again to be sure.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the latch has another count, and on a quorum. [`Error::Unavailable`] if
    /// Redis has not confirmed within the client's `timeout`.
    pub async fn count_down(&self, member: &str) -> Result<u32> {
        let (driver, name) = (&self.driver, self.checked_name()?);
        if !(1..=MAX_NAME_BYTES).contains(&member.len()) {
            return Err(Error::invalid(format!(
                "the member's name is {} bytes long; it must be 1 to 4,096",
                member.len()
            )));
        }
        let call = CountDown {
            count: self.count,
            member: member.to_owned(),
            ttl: self.ttl,
        };
        let (gives_up, mut failures) = (driver.now() + driver.settings.timeout, 0);
        let state = loop {
            let (name, call) = (name.clone(), call.clone());
            let attempt = driver.call_store(async move |shared| {
                let state = shared.store.count_down(shared.now(), &name, &call).await?;
                if state.members >= state.count {
                    shared.latch_waits.hurry(Some(&name));
                }
                Ok(state)
            });
            let result = attempt.await?;
            failures += 1;
            let retry_at = driver.now() + driver.change(|engine| engine.backoff(failures));
            match result {
                Err(error) if error.is_retryable() && retry_at < gives_up => {
                    driver.sleep_until(retry_at).await;
                }
                result => break result,
            }
        };
        self.missing("count down", name, state.map(Some))
    }

    /// Waits up to `wait` for the latch to open, also if nobody has counted yet.
    ///
    /// It is woken by pub/sub, and also looks once a second. When its time is over it looks once more,
    /// which may take the client's `timeout`.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: it only reads.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] or [`Error::Unavailable`] when the wait ends. [`Error::Invalid`] if the latch
    /// has another count, and on a quorum.
    pub async fn wait(&self, wait: Duration) -> Result<()> {
        let (driver, name) = (&self.driver, self.checked_name()?);
        let (count, timeout) = (self.count, driver.settings.timeout);
        let mut news = None;
        if !wait.is_zero() {
            let deadline = driver.now().checked_add(wait);
            driver.store.listen_for_latches();
            news = driver
                .before(deadline, self.listen(name, self.ends_a_wait()))
                .await;
        }
        if news.is_none() {
            // A notice may have been lost, and the last poll can be a second old.
            let look = self.listen(name, |_, _| true);
            news = driver.before(Some(driver.now() + timeout), look).await;
        }
        let reading = news.unwrap_or_else(|| Ok(Err(StoreError::timeout(timeout))));
        let reading = reading.map_err(|_| driver.why_unanswered())?;
        match self.missing("wait for", name, reading)? {
            0 => Ok(()),
            missing => Err(Error::Busy {
                deadlock: Vec::new(),
                key: name.to_string(),
                reason: format!(
                    "the latch still lacked {missing} of its {count} members when the wait ended"
                ),
            }),
        }
    }

    /// Who has been counted, sorted by name. An open latch counts no further members.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: it only reads.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the latch has another count, and on a quorum. [`Error::Unavailable`] if
    /// Redis does not answer; it is not retried.
    pub async fn members(&self) -> Result<Vec<String>> {
        let name = self.checked_name()?;
        let key = name.clone();
        let describe =
            async move |shared: Arc<Shared>| shared.store.describe_latch(shared.now(), &key).await;
        let found = self.driver.call_store(describe).await?;
        let found =
            found.map_err(|error| error.error_while(format_args!("cannot read latch {name:?}")))?;
        let state = found.as_ref().map(|latch| LatchState {
            count: latch.count,
            members: 0,
        });
        self.missing("read", name, Ok(state))?;
        Ok(found.map(|latch| latch.members).unwrap_or_default())
    }

    /// Forgets all members, and the count, so that the latch starts again. Those who wait go on
    /// waiting, and one that had yet to see the latch open may miss that.
    ///
    /// A `count_down` that is repeated after the reset counts for the next round. So reset only once
    /// each has returned `Ok`, or else give each round its own name.
    ///
    /// # Cancel safety
    ///
    /// It is not cancel safe. After a dropped future or an `Unavailable`, the reset may still take effect.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] on a quorum. [`Error::Unavailable`] if Redis does not answer; it is not
    /// retried, since a second reset would forget who has counted since the first.
    pub async fn reset(&self) -> Result<()> {
        let name = self.checked_name()?;
        let key = name.clone();
        let reset =
            async move |shared: Arc<Shared>| shared.store.reset_latch(shared.now(), &key).await;
        let done = self.driver.call_store(reset).await?;
        done.map_err(|error| error.error_while(format_args!("cannot reset latch {name:?}")))
    }

    /// [`members`](Self::members) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `members`.
    pub fn blocking_members(&self) -> Result<Vec<String>> {
        block_for_store(&self.driver, self.members())
    }

    /// [`reset`](Self::reset) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `reset`.
    pub fn blocking_reset(&self) -> Result<()> {
        block_for_store(&self.driver, self.reset())
    }

    /// [`count_down`](Self::count_down) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `count_down`.
    pub fn blocking_count_down(&self, member: &str) -> Result<u32> {
        block_for_store(&self.driver, self.count_down(member))
    }

    /// [`wait`](Self::wait) for synchronous code. Inside a runtime it waits as
    /// [`Lock::blocking_acquire`](crate::Lock::blocking_acquire) does.
    ///
    /// # Errors
    ///
    /// Those of `wait`.
    pub fn blocking_wait(&self, wait: Duration) -> Result<()> {
        block_for_others(&self.driver, wait, self.wait(wait))
    }

    fn listen(
        &self,
        name: &Name,
        is_news: impl FnMut(&Reading<LatchState>, Timestamp) -> bool + Send + 'static,
    ) -> oneshot::Receiver<Reading<LatchState>> {
        let news = self.driver.listen(name, is_news);
        self.driver.latch_waits.greet(name);
        news
    }

    fn ends_a_wait(&self) -> impl FnMut(&Reading<LatchState>, Timestamp) -> bool + use<> {
        let (count, mut patience) = (self.count, Patience::new(&self.driver.settings));
        move |reading, now| {
            let is_decided = |state: LatchState| state.count != count || state.members >= count;
            patience.ends_with(reading, now)
                || (reading.as_ref()).is_ok_and(|state| state.map_or(count == 0, is_decided))
        }
    }

    fn checked_name(&self) -> Result<&Name> {
        let name = self.name.as_ref().map_err(Error::clone)?;
        check_lease("ttl", self.ttl)?;
        self.driver.check_running()?;
        Ok(name)
    }

    /// How many members `reading` lacks, for somebody who tried to `verb` the latch.
    fn missing(&self, verb: &str, name: &Name, reading: Reading<LatchState>) -> Result<u32> {
        let context = format!("cannot {verb} latch {name:?}");
        match reading.map_err(|error| error.error_while(&context))? {
            None => Ok(self.count),
            Some(LatchState { count, members }) if count == self.count => {
                Ok(count.saturating_sub(members))
            }
            Some(LatchState { count, .. }) => Err(Error::invalid(format!(
                "{context}: its count is {count}, not {}; every user of a latch must give the same count",
                self.count
            ))),
        }
    }
}

impl fmt::Debug for Latch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Latch")
            .field("name", &self.name)
            .field("count", &self.count)
            .field("ttl", &self.ttl)
            .finish()
    }
}
