//! Who holds a lock, and what a holder says of itself.

use futures_util::future::try_join_all;

use super::blocking::block_for_store;
use super::client::Client;
use super::held::Held;
use crate::acquire::KeyView;
use crate::model::{HoldInfo, Name, Note, Result};

impl Client {
    /// Every holder of a lock, oldest first. It is empty if the lock is free, or another library's.
    ///
    /// A hold shows its [`site`](HoldInfo::site), and what it waits for, within 2 s.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let _permit = client.lock("exports").permits(5).note("request 7").acquire().await?;
    /// for hold in client.holders("exports").await? {
    ///     println!("{}:{} for {:?}, at {:?}", hold.host, hold.pid, hold.age, hold.site);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`](crate::Error::Unavailable) if Redis does not answer; it is not retried.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe, since it only reads.
    pub async fn holders(&self, name: &str) -> Result<Vec<HoldInfo>> {
        let names = vec![Name::checked(name)?];
        self.driver.check_running()?;
        let found = self.driver.read_holders(names, u32::MAX).await;
        let found = found.map_err(|error| error.to_error("find the holders of", name))?;
        Ok(found.into_iter().flatten().map(|hold| hold.info).collect())
    }

    /// [`holders`](Self::holders) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `holders`.
    pub fn blocking_holders(&self, name: &str) -> Result<Vec<HoldInfo>> {
        block_for_store(&self.driver, self.holders(name))
    }
}

impl Held {
    /// Changes the hold's [`note`](crate::Lock::note), of up to 1 KiB, for each of its keys. A
    /// [`watch`](Client::watch) tells of the change. A ticket keeps the first note.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let leader = client.lock("leader").note("starting").acquire().await?;
    /// leader.set_note("serving at 10.0.0.7:8080").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Lost`](crate::Error::Lost) if the hold has ended, [`Error::Invalid`](crate::Error::Invalid) for a longer text, and
    /// [`Error::Unavailable`](crate::Error::Unavailable) if Redis does not answer. After that one, the
    /// note may still change.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future does not affect the hold, but the note may still change. It is safe to call again.
    pub async fn set_note(&self, text: impl Into<String>) -> Result<()> {
        let note = Note::checked(text.into())?;
        let set = |key| Box::pin(KeyView::set_note(key, note.clone()));
        try_join_all(Vec::from_iter(self.keys.iter().map(set)))
            .await
            .map(drop)
    }

    /// [`set_note`](Self::set_note) for synchronous code.
    ///
    /// # Errors
    ///
    /// Those of `set_note`.
    pub fn blocking_set_note(&self, text: impl Into<String>) -> Result<()> {
        let driver = self.keys.first.driver()?;
        block_for_store(&driver, self.set_note(text))
    }
}
