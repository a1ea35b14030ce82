//! Following who holds a lock.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::blocking::block_for_others;
use super::client::Client;
use super::inspect::with_local_facts;
use crate::model::{LockInfo, Name, Result};
use crate::protocol::TakenLock;
use crate::runtime::{Driver, Patience, Reading};

/// Follows the holders of one lock, without waiting for it. Get one from [`Client::watch`].
///
/// - A dead holder is shown until its lease ends.
/// - It does not see a lock [pass between the tasks of one client](crate::Lock#who-goes-next).
/// - Of several readers or permit holders, it shows the note of the latest whose lease has not ended.
/// - On a quorum that lacks a server, it can show what a failed attempt has left on a minority.
///
/// A client reads all its watched locks once a second, 64 to a request. On a Cluster or behind a proxy,
/// only those of one hash slot share a request. A silent node of a Cluster delays only its own locks.
///
/// ```
/// # #[tokio::main] async fn main() -> lock_core::Result<()> {
/// # let client = lock_core::Client::connect("memory://").await?;
/// let mut watch = client.watch("leader");
/// assert_eq!(watch.next().await?, None);
///
/// let _office = client.lock("leader").note("10.0.0.5:8080").acquire().await?;
/// let address = watch.next().await?.and_then(|leader| leader.note);
/// assert_eq!(address.as_deref(), Some("10.0.0.5:8080"));
/// # Ok(()) }
/// ```
#[must_use = "a watch does nothing until `next` is called"]
pub struct Watch {
    driver: Arc<Driver>,
    name: Result<Name>,
    /// What `next` last gave, unless that was an error.
    known: Option<Option<TakenLock>>,
    has_begun: bool,
    /// It outlasts a dropped `next`, so that even a caller who never waits long gets the news.
    news: Option<oneshot::Receiver<Reading<TakenLock>>>,
}

impl Client {
    /// Starts to follow the lock `name`. This does no I/O, and a wrong name is reported by
    /// [`Watch::next`].
    pub fn watch(&self, name: &str) -> Watch {
        Watch {
            driver: self.driver.clone(),
            name: Name::checked(name),
            known: None,
            has_begun: false,
            news: None,
        }
    }
}

impl Watch {
    /// The first call gives the lock as it is, or `None` if it is free. Each later call waits until its
    /// holders have changed, and finds that out within about a second. Briefer holds may be skipped.
    ///
    /// A renewal, a re-entry or a new waiter is no change.
    ///
    /// It waits through an outage for the client's [`outage_wait`](crate::ClientBuilder::outage_wait).
    /// After an error it can be called again, and then gives the lock as it is, changed or not.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe. A change that a dropped future would have given goes to the next call.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::Error::Invalid) for a wrong name, [`Rejected`](crate::Error::Rejected),
    /// [`Closed`](crate::Error::Closed), and [`Unavailable`](crate::Error::Unavailable) after
    /// `outage_wait`, or for an unknown error that has repeated for the client's `timeout`.
    pub async fn next(&mut self) -> Result<Option<LockInfo>> {
        let (driver, name) = (&self.driver, self.name.clone()?);
        driver.check_running()?;
        let news = self
            .news
            .get_or_insert_with(|| listen(driver, &name, self.known.clone()));
        // A later call waits for the next round, or a busy lock would be read without pause.
        if !std::mem::replace(&mut self.has_begun, true) {
            driver.watches.greet(&name);
        }
        let reading = news.await;
        self.news = None;
        let reading = reading.map_err(|_| driver.why_unanswered())?;
        self.known = None;
        let seen = reading.map_err(|error| error.to_error("watch", &name))?;
        let seen = self.known.insert(seen).as_ref();
        Ok(seen.map(|seen| with_local_facts(driver, &name, seen)))
    }

    /// [`next`](Self::next) for synchronous code. Inside a runtime it waits as
    /// [`Lock::blocking_acquire`](crate::Lock::blocking_acquire) does.
    ///
    /// # Errors
    ///
    /// Those of `next`.
    pub fn blocking_next(&mut self) -> Result<Option<LockInfo>> {
        block_for_others(&self.driver.clone(), Duration::MAX, self.next())
    }
}

fn listen(
    driver: &Driver,
    name: &Name,
    known: Option<Option<TakenLock>>,
) -> oneshot::Receiver<Reading<TakenLock>> {
    let mut patience = Patience::new(&driver.settings);
    driver.listen(name, move |reading, now| {
        patience.ends_with(reading, now)
            || match (reading, &known) {
                (Err(_), _) | (Ok(None), Some(None)) => false,
                (Ok(Some(seen)), Some(Some(known))) => !known.has_same_holders(seen),
                _ => true,
            }
    })
}

impl fmt::Debug for Watch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Watch");
        fields.field("key", &self.name).finish_non_exhaustive()
    }
}
