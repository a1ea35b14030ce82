//! Opening connections to one server, with settings that suit leases.

use std::collections::HashMap;
use std::time::Duration;

use redis::aio::{MultiplexedConnection, PubSub};
use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, ProtocolVersion, RedisResult, Value,
};

use crate::model::{Error, Result, Settings};
use crate::protocol::StoreError;
use crate::store::redis::errors;

/// A connection in use asks again this often whether its server has become a replica.
pub(crate) const ROLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// One server, ready to be dialled.
#[derive(Clone)]
pub(crate) struct Server {
    client: redis::Client,
    timeout: Duration,
}

impl Server {
    pub(crate) fn new(info: ConnectionInfo, settings: &Settings) -> Result<Self> {
        let login = info
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP2)
            .set_skip_set_lib_name();
        let info = info
            .set_redis_settings(login)
            .set_tcp_settings(tcp_settings());
        #[cfg(feature = "tls")]
        let info = super::tls::configure(info, settings)?;
        let client =
            redis::Client::open(info).map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Self {
            client,
            timeout: settings.timeout,
        })
    }

    pub(crate) fn info(&self) -> &ConnectionInfo {
        self.client.get_connection_info()
    }

    pub(crate) fn address(&self) -> String {
        self.info().addr().to_string()
    }

    /// A server with these settings at another address.
    pub(crate) fn at(&self, new_host: &str, new_port: u16) -> Result<Self, StoreError> {
        let mut address = self.info().addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            (*host, *port) = (new_host.to_owned(), new_port);
        }
        let client = redis::Client::open(self.info().clone().set_addr(address));
        Ok(Self {
            client: client.map_err(StoreError::transient)?,
            timeout: self.timeout,
        })
    }

    /// Runs a step that is no lock request, within the timeout.
    pub(crate) async fn within<T>(
        &self,
        step: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, StoreError> {
        match tokio::time::timeout(self.timeout, step).await {
            Ok(result) => result.map_err(|error| errors::of(&error, &self.address())),
            Err(_) => Err(StoreError::timeout(self.timeout).at(self.address())),
        }
        .map_err(StoreError::before_sending)
    }

    pub(crate) async fn connect(&self) -> Result<MultiplexedConnection, StoreError> {
        self.within(self.open()).await
    }

    async fn open(&self) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        self.client
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }

    /// Connects, unless the server is a replica: one that takes writes would grant the primary's
    /// locks a second time.
    pub(crate) async fn connect_to_primary(&self) -> Result<MultiplexedConnection, StoreError> {
        let greet = async {
            let mut connection = self.open().await?;
            Ok((is_replica(&mut connection).await?, connection))
        };
        match self.within(greet).await? {
            (false, connection) => Ok(connection),
            (true, _) => Err(errors::replica().at(self.address())),
        }
    }

    pub(crate) async fn subscriber(&self) -> Result<PubSub, StoreError> {
        self.within(self.client.get_async_pubsub()).await
    }
}

/// Asks with HELLO, which no ACL can deny. A server that does not tell passes, and so does a node of
/// a Cluster, which redirects what is not its own.
pub(crate) async fn is_replica(connection: &mut MultiplexedConnection) -> RedisResult<bool> {
    let reply = connection.send_packed_command(&redis::cmd("HELLO")).await?;
    let facts: HashMap<String, Value> = redis::from_redis_value(reply).unwrap_or_default();
    let says = |fact: &str, text: &str| facts.get(fact) == Some(&Value::BulkString(text.into()));
    Ok((says("role", "replica") || says("role", "slave")) && !says("mode", "cluster"))
}

pub(crate) fn tcp_settings() -> TcpSettings {
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
    TcpSettings::default()
        .set_nodelay(true)
        .set_keepalive(keepalive)
}
