//! The client that the attribute uses when it is given none.

use std::sync::{Arc, OnceLock};

use super::client::Client;
use crate::model::{Error, Result};

/// The last in this chain counts. Reading it takes no lock, which a fork could leave locked.
static GLOBAL_DEFAULT: Successor = Successor(OnceLock::new());

struct Successor(OnceLock<Box<(Client, Successor)>>);

tokio::task_local! {
    static SCOPED_DEFAULT: Client;
}

impl Client {
    /// Makes this the client of [`distributed_lock`](crate::distributed_lock) for the whole process.
    /// It is never dropped. When the process exits, releases that are still on their way get `timeout`
    /// to arrive; locks that are still held are left to expire, unless [`close`](Self::close) ends them.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if another client is the default already. One that has been closed can be
    /// replaced, and so can the parent's in a forked child.
    pub fn set_global_default(&self) -> Result<()> {
        let mut slot = &GLOBAL_DEFAULT;
        loop {
            let (default, next) = &**slot
                .0
                .get_or_init(|| Box::new((self.clone(), Successor(OnceLock::new()))));
            if Arc::ptr_eq(&default.driver, &self.driver) && next.0.get().is_none() {
                return Ok(());
            } else if default.driver.check_open().is_ok() {
                break;
            }
            slot = next;
        }
        Err(Error::invalid(
            "another client is the global default already; close it, or use `with_default` or the attribute's `client`",
        ))
    }

    /// Runs `future` with this as the client of [`distributed_lock`](crate::distributed_lock), as a
    /// test would. Tasks that it spawns don't inherit it.
    pub async fn with_default<F: Future>(&self, future: F) -> F::Output {
        SCOPED_DEFAULT.scope(self.clone(), future).await
    }
}

/// The client that the attribute uses when it is given none.
pub fn default_client() -> Result<Client> {
    let global = || std::iter::successors(GLOBAL_DEFAULT.0.get(), |slot| slot.1.0.get()).last();
    let client = SCOPED_DEFAULT.try_with(Client::clone).ok();
    client.or_else(|| Some(global()?.0.clone())).ok_or_else(|| {
        Error::invalid(
            "`#[distributed_lock]` has no client; call `Client::set_global_default` at start-up, \
             run inside `Client::with_default`, or give the attribute `client = …`",
        )
    })
}
