//! The entry point.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::builder::ClientBuilder;
use crate::driver::Driver;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::hub::Hub;
use crate::info::LockInfo;
use crate::lock::Lock;
use crate::name::{name, names};
use crate::several::Several;
use crate::simulator::Simulator;
use crate::store::Fault;

static GLOBAL_DEFAULT: OnceLock<Client> = OnceLock::new();

tokio::task_local! {
    static SCOPED_DEFAULT: Client;
}

/// A connection to the store that keeps the locks. Clones share it.
///
/// A client has a thread of its own for renewals, so make one per process and clone it. It runs
/// while any `Client`, [`Lock`] or [`Guard`](crate::Guard) of it exists. Dropping the last one
/// flushes pending releases, and blocks for `timeout` at most.
///
/// A forked child can't use its parent's client, and must connect after the fork.
///
/// It can be called from any executor. A Tokio runtime should have I/O enabled, as `#[tokio::main]`
/// has: without it the locks still work, but Tokio prints a caught panic once traffic is dense.
///
/// ```no_run
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> lock_core::Result<()> {
/// let client = lock_core::Client::connect("redis://127.0.0.1/").await?;
/// client.lock("report").run(|held| async move { println!("token {}", held.token()) }).await?;
/// client.close(Duration::from_secs(5)).await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) driver: Arc<Driver>,
}

impl Client {
    /// Connects with the default settings, and checks the server.
    ///
    /// | URL | Store |
    /// |---|---|
    /// | `redis://user:password@host:6379/0` | One server |
    /// | `redis+unix:///run/redis.sock` | One server, on a Unix socket |
    /// | `redis+cluster://host:port,host:port` | Redis Cluster |
    /// | `redis+sentinel://host:port,host:port/service/0` | A primary that Sentinel watches |
    /// | `redis+quorum://host:port,host:port,host:port` | A majority of independent servers |
    /// | `memory://` | This client's own memory, for tests |
    ///
    /// With the `tls` feature, `rediss` in place of `redis` uses TLS.
    ///
    /// # Errors
    ///
    /// Those of [`ClientBuilder::connect`].
    pub async fn connect(url: &str) -> Result<Self> {
        Self::builder().connect(url).await
    }

    /// Starts configuring a client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Describes the lock whose Redis key is the prefix followed by `name`: 1 to 4,096 bytes.
    pub fn lock(&self, name: impl Into<String>) -> Lock {
        Lock::new(&self.driver, self::name(&name.into()).map(Several::one))
    }

    /// Describes a lock on up to 1,000 keys: all or none, and free of deadlock in whatever order
    /// callers give them. A key given twice counts once. Losing one key loses the hold.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// # let client = lock_core::Client::connect("memory://").await?;
    /// let guard = client.lock_all(["account:7", "account:3"]).acquire().await?;
    /// assert!(guard.token_for("account:3").is_some());
    /// # Ok(()) }
    /// ```
    pub fn lock_all(&self, keys: impl IntoIterator<Item = impl Into<String>>) -> Lock {
        Lock::new(&self.driver, names(keys.into_iter().map(Into::into)))
    }

    /// Makes this the client of [`distributed_lock`](crate::distributed_lock) for the whole process.
    /// It is never dropped. When the process exits, releases that are still on their way get `timeout`
    /// to arrive; locks that are still held are left to expire, unless [`close`](Self::close) ends them.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if another client is the default already.
    pub fn set_global_default(&self) -> Result<()> {
        if Arc::ptr_eq(
            &GLOBAL_DEFAULT.get_or_init(|| self.clone()).driver,
            &self.driver,
        ) {
            return Ok(());
        }
        Err(Error::invalid(
            "another client is the global default already; use `with_default` or the attribute's `client`",
        ))
    }

    /// Runs `future` with this as the client of [`distributed_lock`](crate::distributed_lock), as a
    /// test would. Tasks that it spawns don't inherit it.
    pub async fn with_default<F: Future>(&self, future: F) -> F::Output {
        SCOPED_DEFAULT.scope(self.clone(), future).await
    }

    /// Describes a lock as it is now, or returns `None` if it is free.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] if Redis does not answer; it is not retried.
    pub async fn inspect(&self, name: &str) -> Result<Option<LockInfo>> {
        let name = self::name(name)?;
        self.on_driver("inspect", name.clone(), async move |hub| {
            let Some(mut info) = hub.store.inspect(&name).await? else {
                return Ok(None);
            };
            let (waiters, token) = hub.read(|engine| engine.describe(&name, info.token));
            info.waiters = info
                .waiters
                .saturating_add(waiters.try_into().unwrap_or(u32::MAX));
            info.token = token.or(info.token);
            Ok(Some(info))
        })
        .await
    }

    /// Removes the present holders of a lock, whoever they are, and returns whether it removed any.
    /// One that enters during the call stays.
    ///
    /// A holder in another client goes on until its next renewal or its release, so for that long
    /// only the fencing token protects the resource.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the key holds something that is not a lock, and [`Error::Unavailable`]
    /// if Redis does not answer; it is not retried.
    pub async fn force_release(&self, name: &str) -> Result<bool> {
        let name = self::name(name)?;
        self.on_driver("force the release of", name.clone(), async move |hub| {
            let displaced = hub.store.force_release(&name).await?;
            if let Some(token) = displaced {
                hub.update(|engine| engine.displace(&name, token));
            }
            Ok(displaced.is_some())
        })
        .await
    }

    /// Runs `job` on the thread that owns the connections.
    async fn on_driver<T, F>(
        &self,
        verb: &str,
        name: crate::name::Name,
        job: impl FnOnce(Arc<Hub>) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Fault>> + Send + 'static,
    {
        self.driver.check_process()?;
        self.driver.read(Engine::check_open)?;
        let result = self
            .driver
            .runtime
            .spawn(job(Arc::clone(&self.driver)))
            .await;
        result
            .map_err(Error::defect)?
            .map_err(|fault| fault.error(verb, &name))
    }

    /// Shuts down, for every clone. New acquires and present waits get [`Error::Closed`]. Holders
    /// have `grace` to finish, and may still re-enter; the rest then lose their locks. It returns
    /// once Redis has confirmed the releases, or after one more `timeout`.
    pub async fn close(&self, grace: Duration) {
        self.driver.close(grace).await;
    }

    /// The controls of a `memory://` client, with which a test plays the outside world.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a client of a real server.
    pub fn simulator(&self) -> Result<Simulator> {
        Simulator::new(&self.driver)
    }
}

/// The client that the attribute uses when it is given none.
pub fn default_client() -> Result<Client> {
    SCOPED_DEFAULT.try_with(Client::clone).ok().or_else(|| GLOBAL_DEFAULT.get().cloned()).ok_or_else(|| {
        Error::invalid(
            "`#[distributed_lock]` has no client; call `Client::set_global_default` at start-up, \
             run inside `Client::with_default`, or give the attribute `client = …`",
        )
    })
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Client")
            .field("settings", &self.driver.settings)
            .finish_non_exhaustive()
    }
}
