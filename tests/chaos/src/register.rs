//! The fenced resource: a counter per key, on a server of its own that no fault touches.

use anyhow::Result;
use lock_tests::Server;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue};

use crate::history::Key;

const SCRIPT: &str = include_str!("register.lua");

/// What a key's register saw.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub value: u64,
    /// Each was meant to add one to the value.
    pub writes: u64,
    /// Reads and writes whose token was too low.
    pub refused: u64,
}

impl Totals {
    pub fn of(server: &Server, key: Key) -> Self {
        let [value, writes, refused] = server
            .query::<[Option<u64>; 3]>(("HMGET", key.name(), "value", "writes", "refused"))
            .map(Option::unwrap_or_default);
        Self {
            value,
            writes,
            refused,
        }
    }
}

pub struct Register {
    connection: MultiplexedConnection,
    script_hash: String,
}

impl Register {
    pub async fn connect(url: &str) -> Result<Self> {
        // A paused worker must not mistake its own pause for a dead register.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let mut connection = redis::Client::open(url)?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        let script_hash = Cmd::new()
            .arg(("SCRIPT", "LOAD", SCRIPT))
            .query_async(&mut connection)
            .await?;
        Ok(Self {
            connection,
            script_hash,
        })
    }

    /// The value, or `None` if the token is refused.
    pub async fn read(&self, key: Key, token: u64) -> Result<Option<u64>> {
        self.call(key, token, None).await
    }

    /// The register itself counts whether the write was accepted, as the writer may not live to.
    pub async fn write(&self, key: Key, token: u64, value: u64) -> Result<()> {
        self.call(key, token, Some(value)).await
    }

    async fn call<T: FromRedisValue>(&self, key: Key, token: u64, value: Option<u64>) -> Result<T> {
        let mut command = Cmd::new();
        command.arg(("EVALSHA", &self.script_hash, 1, key.name(), token, value));
        Ok(command.query_async(&mut self.connection.clone()).await?)
    }
}
