//! Each Rust contender behind one interface, with the settings that suit it best.

use std::time::Duration;

use anyhow::{Result, ensure};
use distkit::DistkitError;
use distkit::lock::{LockError, LockOptions, MutexGuard};
use redis::Script;
use redis::aio::{
    ConnectionLike, ConnectionManager, ConnectionManagerConfig, MultiplexedConnection,
};
use redis::cluster_async::ClusterConnection;
use rslock::LockManager;

use super::connection;
use crate::protocol::{FAIR, Job, SENTINEL_SERVICE, Topology};

const LEASE: Duration = Duration::from_secs(30);
const NO_TOKEN: u64 = 0;

pub trait Locker: Sized + Send + Sync + 'static {
    type Guard: Send;

    async fn connect(job: &Job) -> Result<Self>;

    /// Waits for as long as it takes, and gives the fencing token too.
    fn acquire(&self, key: String) -> impl Future<Output = Result<(Self::Guard, u64)>> + Send;

    fn release(&self, guard: Self::Guard) -> impl Future<Output = Result<()>> + Send;

    async fn close(&self) {}
}

pub struct Ours {
    client: lock_core::Client,
    fair: bool,
}

impl Locker for Ours {
    type Guard = lock_core::Guard;

    async fn connect(job: &Job) -> Result<Self> {
        let address = &job.address;
        let url = match job.topology {
            Topology::Plain => format!("redis://{address}"),
            Topology::Tls => format!("rediss://{address}"),
            Topology::Cluster => format!("redis+cluster://{address}"),
            Topology::Sentinel => format!("redis+sentinel://{address}/{SENTINEL_SERVICE}"),
        };
        Ok(Self {
            client: lock_core::Client::connect(&url).await?,
            fair: job.variant == FAIR,
        })
    }

    async fn acquire(&self, key: String) -> Result<(Self::Guard, u64)> {
        let lock = self.client.lock(key).wait_forever();
        let lock = if self.fair { lock.fair() } else { lock };
        let guard = lock.acquire().await?;
        let token = guard.token();
        Ok((guard, token))
    }

    async fn release(&self, guard: Self::Guard) -> Result<()> {
        Ok(guard.release().await?)
    }

    async fn close(&self) {
        self.client.close(Duration::ZERO).await;
    }
}

/// A connection for the recipe.
pub trait Open: ConnectionLike + Clone + Send + Sync + 'static {
    async fn open(job: &Job) -> Result<Self>;
}

impl Open for MultiplexedConnection {
    async fn open(job: &Job) -> Result<Self> {
        connection::multiplexed(job).await
    }
}

impl Open for ClusterConnection {
    async fn open(job: &Job) -> Result<Self> {
        Ok(connection::cluster_client(job)?
            .get_async_connection()
            .await?)
    }
}

/// SET NX PX, then a compare-and-delete script.
pub struct Recipe<C> {
    connection: C,
    delete: Script,
    retry: Duration,
}

impl<C: Open> Locker for Recipe<C> {
    type Guard = (String, u64);

    async fn connect(job: &Job) -> Result<Self> {
        let delete = "if redis.call('GET', KEYS[1]) == ARGV[1] then \
                      return redis.call('DEL', KEYS[1]) end return 0";
        Ok(Self {
            connection: C::open(job).await?,
            delete: Script::new(delete),
            retry: job.retry,
        })
    }

    async fn acquire(&self, key: String) -> Result<(Self::Guard, u64)> {
        let owner = fastrand::u64(..);
        let mut connection = self.connection.clone();
        let mut set = redis::cmd("SET");
        set.arg(&key)
            .arg(owner)
            .arg("NX")
            .arg("PX")
            .arg(LEASE.as_millis() as u64);
        while !set.query_async::<bool>(&mut connection).await? {
            // Even a sleep of zero would last until the timer's next tick.
            if !self.retry.is_zero() {
                tokio::time::sleep(self.retry.mul_f64(2.0 * fastrand::f64())).await;
            }
        }
        Ok(((key, owner), NO_TOKEN))
    }

    async fn release(&self, (key, owner): Self::Guard) -> Result<()> {
        let mut connection = self.connection.clone();
        let deleted: bool = self
            .delete
            .key(key)
            .arg(owner)
            .invoke_async(&mut connection)
            .await?;
        ensure!(deleted, "the lock was lost");
        Ok(())
    }
}

pub struct Rslock(LockManager);

impl Locker for Rslock {
    type Guard = rslock::Lock;

    async fn connect(job: &Job) -> Result<Self> {
        let mut manager = match job.topology {
            Topology::Cluster => LockManager::from_cluster_client(connection::cluster_client(job)?),
            _ => LockManager::from_clients(vec![connection::client(job).await?]),
        };
        // It pauses for a random number of whole milliseconds below this.
        manager.set_retry(u32::MAX, 2 * job.retry + Duration::from_millis(1));
        // It connects on first use.
        manager
            .query_redis_for_key_value(job.prefix.as_bytes())
            .await?;
        Ok(Self(manager))
    }

    async fn acquire(&self, key: String) -> Result<(Self::Guard, u64)> {
        Ok((self.0.lock(key.as_bytes(), LEASE).await?, NO_TOKEN))
    }

    async fn release(&self, guard: Self::Guard) -> Result<()> {
        self.0.unlock(&guard).await;
        Ok(())
    }
}

pub struct Distkit {
    connection: ConnectionManager,
    retry: Duration,
}

impl Locker for Distkit {
    type Guard = MutexGuard;

    async fn connect(job: &Job) -> Result<Self> {
        let config = ConnectionManagerConfig::new().set_response_timeout(None);
        Ok(Self {
            connection: ConnectionManager::new_with_config(connection::client(job).await?, config)
                .await?,
            retry: job.retry,
        })
    }

    async fn acquire(&self, key: String) -> Result<(Self::Guard, u64)> {
        let options = LockOptions::builder(key.try_into()?, self.connection.clone());
        let options = options.ttl(LEASE).retry_interval(self.retry).build();
        let mutex = distkit::lock::Mutex::new(options);
        // `lock` awaits a timer tick, up to 1 ms, even before its first attempt.
        let guard = loop {
            match mutex.try_lock().await {
                Ok(guard) => break guard,
                // With an interval of zero, `lock` would give up.
                Err(DistkitError::LockError(LockError::AcquireFail)) if self.retry.is_zero() => {}
                Err(_) => break mutex.lock().await?,
            }
        };
        Ok((guard, NO_TOKEN))
    }

    async fn release(&self, guard: Self::Guard) -> Result<()> {
        guard.release().await?;
        Ok(())
    }
}

/// The flash sale's baseline, which is only correct with a single task.
pub struct NoLock;

impl Locker for NoLock {
    type Guard = ();

    async fn connect(_: &Job) -> Result<Self> {
        Ok(Self)
    }

    async fn acquire(&self, _: String) -> Result<((), u64)> {
        Ok(((), NO_TOKEN))
    }

    async fn release(&self, (): ()) -> Result<()> {
        Ok(())
    }
}
