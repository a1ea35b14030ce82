//! Each Rust contender behind one interface, with the settings that suit it best.

use std::time::Duration;

use anyhow::{Result, ensure};
use distkit::lock::{LockOptions, MutexGuard};
use redis::aio::{ConnectionManager, ConnectionManagerConfig, MultiplexedConnection};
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, Script};

use crate::protocol::Job;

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

fn redis_client(job: &Job) -> Result<redis::Client> {
    let info = format!("redis://{}/", job.address).into_connection_info()?;
    let tcp = TcpSettings::default().set_nodelay(true);
    Ok(redis::Client::open(info.set_tcp_settings(tcp))?)
}

pub async fn multiplexed(job: &Job) -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let client = redis_client(job)?;
    Ok(client
        .get_multiplexed_async_connection_with_config(&config)
        .await?)
}

impl Locker for lock_core::Client {
    type Guard = lock_core::Guard;

    async fn connect(job: &Job) -> Result<Self> {
        Ok(Self::connect(&format!("redis://{}/", job.address)).await?)
    }

    async fn acquire(&self, key: String) -> Result<(Self::Guard, u64)> {
        let guard = self.lock(key).wait_forever().acquire().await?;
        let token = guard.token();
        Ok((guard, token))
    }

    async fn release(&self, guard: Self::Guard) -> Result<()> {
        Ok(guard.release().await?)
    }

    async fn close(&self) {
        self.close(Duration::ZERO).await;
    }
}

/// SET NX PX, then a compare-and-delete script.
pub struct Recipe {
    connection: MultiplexedConnection,
    delete: Script,
    retry: Duration,
}

impl Locker for Recipe {
    type Guard = (String, u64);

    async fn connect(job: &Job) -> Result<Self> {
        let delete = "if redis.call('GET', KEYS[1]) == ARGV[1] then \
                      return redis.call('DEL', KEYS[1]) end return 0";
        Ok(Self {
            connection: multiplexed(job).await?,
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
            tokio::time::sleep(self.retry.mul_f64(2.0 * fastrand::f64())).await;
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

pub struct Rslock(rslock::LockManager);

impl Locker for Rslock {
    type Guard = rslock::Lock;

    async fn connect(job: &Job) -> Result<Self> {
        let mut manager = rslock::LockManager::from_clients(vec![redis_client(job)?]);
        // It pauses for a random time below this.
        manager.set_retry(u32::MAX, 2 * job.retry);
        // It connects on first use.
        manager
            .query_redis_for_key_value(job.key.as_bytes())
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
            connection: ConnectionManager::new_with_config(redis_client(job)?, config).await?,
            retry: job.retry,
        })
    }

    async fn acquire(&self, key: String) -> Result<(Self::Guard, u64)> {
        let options = LockOptions::builder(key.try_into()?, self.connection.clone());
        let options = options.ttl(LEASE).retry_interval(self.retry).build();
        let mutex = distkit::lock::Mutex::new(options);
        // `lock` awaits a timer tick, up to 1 ms, even before its first attempt.
        let guard = match mutex.try_lock().await {
            Ok(guard) => guard,
            Err(_) => mutex.lock().await?,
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
