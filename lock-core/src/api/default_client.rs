//! The client that the attribute uses when it is given none.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::client::Client;
use crate::model::{Error, Result};

/// Reading it takes no lock, which a fork could leave locked.
static GLOBAL_DEFAULT: ArcSwapOption<Client> = ArcSwapOption::const_empty();

tokio::task_local! {
    static SCOPED_DEFAULT: Client;
}

impl Client {
    /// Makes this the client of [`distributed_lock`](crate::distributed_lock) for the whole process.
    /// It is kept until it is replaced. When the process exits, releases that are still on their way get `timeout`
    /// to arrive; locks that are still held are left to expire, unless [`close`](Self::close) ends them.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if another client is the default already. One that has been closed can be
    /// replaced, and so can the parent's in a forked child.
    pub fn set_global_default(&self) -> Result<()> {
        let is_in_the_way = |default: &Arc<Client>| {
            !Arc::ptr_eq(&default.driver, &self.driver) && default.driver.check_open().is_ok()
        };
        let mut is_set = false;
        GLOBAL_DEFAULT.rcu(|default| {
            let kept = default.clone().filter(is_in_the_way);
            is_set = kept.is_none();
            kept.or_else(|| Some(Arc::new(self.clone())))
        });
        if is_set {
            return Ok(());
        }
        Err(Error::invalid(
            "another client is the global default already; close it, or use `with_default` or the attribute's `client`",
        ))
    }

    /// Runs `future` with this as the client of [`distributed_lock`](crate::distributed_lock), as a
    /// test would. Tasks that it spawns don't inherit it.
    ///
    /// # Cancel safety
    ///
    /// It is as cancel safe as `future`.
    pub async fn with_default<F: Future>(&self, future: F) -> F::Output {
        SCOPED_DEFAULT.scope(self.clone(), future).await
    }
}

/// The client that the attribute uses when it is given none.
pub fn default_client() -> Result<Client> {
    let global = || GLOBAL_DEFAULT.load().as_deref().cloned();
    let client = SCOPED_DEFAULT.try_with(Client::clone).ok();
    client.or_else(global).ok_or_else(|| {
        Error::invalid(
            "`#[distributed_lock]` has no client; call `Client::set_global_default` at start-up, \
             run inside `Client::with_default`, or give the attribute `client = …`",
        )
    })
}
