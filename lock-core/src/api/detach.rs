//! Passing a lock from one process to another.

use std::sync::Arc;
use std::time::Duration;

use super::blocking::block_for_store;
use super::client::Client;
use super::guard::Guard;
use super::policy::Policy;
use crate::engine::{AcquireRequest, Resumption, Wait};
use crate::model::{Error, Result, Site, TaskId, Ticket, Warnings, check_lease};
use crate::util::NonEmpty;

const LABEL: &str = "resumed";

impl Guard {
    /// Ends the hold here, but leaves the key taken. With the ticket, any client can
    /// [`resume`](Client::resume) it, and nobody else can take the lock in between.
    ///
    /// The key stays for one more lease. `max_hold` can cut that short, and `min_hold` or an earlier
    /// `extend` can make it longer. Nothing renews it, and [`Client::close`] does not free it.
    ///
    /// The ticket is not signed or encrypted. It has the lock's name and note, and no password.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let guard = client.lock("job:7").acquire().await?;
    /// let message = guard.detach().await?.to_string();
    ///
    /// // In the worker that gets the message:
    /// let guard = client.resume(&message.parse()?).await?;
    /// guard.release().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It is not cancel safe. If it fails or its future is dropped, the guard is dropped too, which
    /// releases the lock.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the hold has other guards or several keys, on a quorum, and in Redisson
    /// mode. [`Error::Lost`] if the hold has ended, and [`Error::Unavailable`] if Redis has not
    /// confirmed when the client's `wait` or `outage_wait` ends, or `timeout` if that is longer.
    pub async fn detach(self) -> Result<Ticket> {
        self.check_can_change("detach")?;
        Box::pin(self.keys.first.detach(None)).await
    }

    /// [`detach`](Self::detach) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `detach`.
    pub fn blocking_detach(self) -> Result<Ticket> {
        block_for_store(&self.driver().clone(), self.detach())
    }

    /// As [`detach`](Self::detach), but the key stays for `duration`: 10 ms to 365 days, within
    /// `min_hold` and `max_hold`. [`resume`](Client::resume) then starts the hold's own lease, however
    /// much is left. So a ticket can lie in a queue for an hour, and a dead worker still frees the key soon.
    ///
    /// If `duration` is less than the hold has left, a last request shortens the key's life. Should that
    /// request fail, you still get the ticket, and the key stays for the longer time.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let guard = client.lock("job:7").lease(Duration::from_secs(10)).acquire().await?;
    /// let message = guard.detach_for(Duration::from_secs(3600)).await?.to_string();
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It is not cancel safe. A dropped future releases the lock, as that of `detach` does. But if it is
    /// dropped during that last request, the key stays until it expires, and nobody has a ticket.
    ///
    /// # Errors
    ///
    /// Those of `detach`, and [`Error::Invalid`] for a `duration` beyond its limits.
    pub async fn detach_for(self, duration: Duration) -> Result<Ticket> {
        self.check_can_change("detach_for")?;
        check_lease("detach_for", duration)?;
        Box::pin(self.keys.first.detach(Some(duration))).await
    }

    /// [`detach_for`](Self::detach_for) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `detach_for`.
    pub fn blocking_detach_for(self, duration: Duration) -> Result<Ticket> {
        block_for_store(&self.driver().clone(), self.detach_for(duration))
    }
}

impl Client {
    /// Takes over a hold that [`Guard::detach`] has left. The new hold has a greater token and its own
    /// id. It keeps the kind, weight, note, lease and renewal, and what was left of `min_hold` and
    /// `max_hold` at the detach.
    ///
    /// Of all calls with one ticket, only one succeeds, unless Redis forgets that it did. Any number of
    /// calls can be made at once: they wait their turn in the client, and `timeout` counts only the time
    /// for which Redis is silent.
    ///
    /// No error means that the ticket's job is done. Only your own records can tell that. And only an
    /// exclusive lock keeps a second worker off the same job; a permit does not.
    ///
    /// | Error | Meaning | What to do |
    /// |---|---|---|
    /// | `Unavailable` | Nothing was released. | Try the ticket again, best on the same client. |
    /// | `Lost`, with `is_taken: Some(true)` | Somebody has the key now. With `shared` or `permits`, that may be any other holder. | Keep the message, and look again later. |
    /// | `Lost`, with `is_taken: Some(false)` | The job was finished, its worker died, or the ticket expired. | Take the lock anew, and look whether the job is done. |
    ///
    /// ```
    /// use lock_core::{Client, Error, Guard, Lock, Ticket};
    ///
    /// /// `None` means "later". `lock` is the job's own lock, with its options.
    /// async fn claim(worker: &Client, lock: &Lock, ticket: &Ticket) -> Result<Option<Guard>, Error> {
    ///     match worker.resume(ticket).await {
    ///         Err(Error::Lost { .. }) => lock.try_acquire().await,
    ///         Err(Error::Unavailable { .. }) => Ok(None),
    ///         resumed => resumed.map(Some),
    ///     }
    /// }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It is not cancel safe. A future that is dropped after it has reached Redis releases the lock, and
    /// the ticket is then used up. So does a call that ends with `Closed` or `Rejected`.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the ticket has been used, or its lease has ended; its `is_taken` says whether
    /// anybody has the key now. [`Error::Invalid`] for a ticket of another prefix, on a quorum, and in
    /// Redisson mode.
    ///
    /// [`Error::Unavailable`] if Redis has not answered when the client's `wait` or `outage_wait` ends,
    /// or `timeout` if that is longer. That releases nothing: try the ticket again on this client. If
    /// Redis did run the call, the key is kept for this client for one lease, and others get `Lost`.
    /// The token is then the one that the first call drew, so readers that entered meanwhile have greater ones.
    #[track_caller]
    pub fn resume(&self, ticket: &Ticket) -> impl Future<Output = Result<Guard>> {
        self.resume_at(Site::of_caller(), ticket)
    }

    async fn resume_at(&self, site: Site, ticket: &Ticket) -> Result<Guard> {
        let driver = &self.driver;
        driver.check_process()?;
        driver.store.check_can_change("resume", &driver.settings)?;
        let (theirs, ours) = (&ticket.prefix, driver.settings.prefix());
        if theirs != ours {
            return Err(Error::invalid(format!(
                "the ticket is for the prefix {theirs:?}, and this client has the prefix {ours:?}"
            )));
        }
        #[cfg(feature = "metrics")]
        driver.reporter.introduce(LABEL);
        let started = driver.now();
        let request = Arc::new(AcquireRequest {
            hold_id: driver.hold_ids.next(),
            options: ticket.options.clone(),
            label: LABEL,
            site,
            warnings: Warnings::new((driver.settings.warn_wait, driver.settings.warn_hold)),
            started,
            wait: Wait::new(started, Duration::ZERO),
            task: TaskId::current(),
            unscoped: true,
            is_repeated: false,
            is_nested: crate::acquire::is_nested(driver),
            resumes: Some(Box::new(Resumption {
                hold: ticket.hold,
                until: started + driver.settings.patience(),
            })),
        });
        let key = Box::pin(crate::acquire::resume(driver, &ticket.name, &request)).await?;
        Ok(Guard::new(NonEmpty::one(key), driver.settings.wait).under(Policy::labelled(LABEL)))
    }

    /// [`resume`](Self::resume) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `resume`.
    #[track_caller]
    pub fn blocking_resume(&self, ticket: &Ticket) -> Result<Guard> {
        block_for_store(&self.driver, self.resume(ticket))
    }
}
