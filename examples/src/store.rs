//! The applications' own connection to Redis, for their data. The lock client has others.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, IntoConnectionInfo, RedisResult};
use tokio::sync::OnceCell;
use tokio::time::timeout;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Redis is down, silent or still loading its data.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreachable(String);

/// A connection that its first user opens.
type Slot = Arc<OnceCell<MultiplexedConnection>>;

/// One shared connection, which is replaced after any failure.
///
/// It never resends a request: after an error, a write may or may not have happened.
#[derive(Clone)]
pub struct Redis {
    client: redis::Client,
    current: Arc<Mutex<Slot>>,
}

impl Redis {
    pub(crate) fn new(url: &str) -> Result<Self> {
        let server = url
            .into_connection_info()
            .context("the URL must name one Redis server, as in redis://127.0.0.1:6379/")?
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Ok(Self {
            client: redis::Client::open(server)?,
            current: Arc::default(),
        })
    }

    /// Sends one command.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let slot = Arc::clone(&self.current());
        let request = async {
            let mut connection = slot.get_or_try_init(|| self.connect()).await?.clone();
            command.query_async(&mut connection).await
        };
        let error = match timeout(REQUEST_TIMEOUT, request).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => {
                let message = format!("a request to Redis failed: {error}");
                if error.is_io_error() || error.code() == Some("LOADING") {
                    Unreachable(message).into()
                } else {
                    anyhow!(message)
                }
            }
            Err(_) => {
                Unreachable(format!("Redis did not answer within {REQUEST_TIMEOUT:?}")).into()
            }
        };
        let mut current = self.current();
        if Arc::ptr_eq(&current, &slot) {
            *current = Slot::default();
        }
        Err(error)
    }

    fn current(&self) -> MutexGuard<'_, Slot> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let untimed = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        self.client
            .get_multiplexed_async_connection_with_config(&untimed)
            .await
    }

    /// Deletes the keys under `prefix`, which must hold no glob character.
    pub(crate) async fn delete_under(&self, prefix: &str) -> Result<()> {
        let mut cursor = 0;
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(format!("{prefix}*"));
            // The lock's helper keys are not UTF-8.
            let (next, keys): (u64, Vec<Vec<u8>>) = self.query(scan.arg("COUNT").arg(1000)).await?;
            if !keys.is_empty() {
                self.query::<()>(redis::cmd("UNLINK").arg(keys)).await?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }
}

/// A call of a Lua script, to which the caller adds the arguments.
pub fn script(source: &str, keys: &[&str]) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(source).arg(keys.len()).arg(keys);
    command
}
