//! Opening connections to one server, with settings that suit leases.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::{MultiplexedConnection, PubSub};
use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, ProtocolVersion, PushInfo, RedisResult,
    Value,
};
use tokio::sync::mpsc;

use super::logins::Logins;
#[cfg(feature = "tls-no-provider")]
use super::tls;
use crate::model::{AddressMap, Error, Result, Settings};
use crate::protocol::StoreError;
use crate::store::redis::errors;

/// A connection in use asks again this often whether its server has become a replica.
pub(crate) const ROLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// One server, ready to be dialled.
#[derive(Clone)]
pub(crate) struct Server {
    client: redis::Client,
    timeout: Duration,
    /// Where [`log_in`](Self::log_in) gets a login in place of the URL's.
    pub(super) logins: Option<Arc<Logins>>,
    map: AddressMap,
    /// The host and the port as the URL or another server gave them, before the map.
    given: (String, u16),
    /// Whether another server gave them.
    is_announced: bool,
    #[cfg(feature = "tls-no-provider")]
    tls_name: Option<tls::ServerName>,
    /// It stands for several servers: it has no role, and may hang up on all but script calls.
    pub(crate) is_proxy: bool,
}

impl Server {
    /// A server that the URL names.
    pub(crate) fn new(info: ConnectionInfo, settings: &Settings) -> Result<Self> {
        let server = Self::template(info, settings)?;
        match server.info().addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                server.mapped(host, *port).map_err(Error::invalid)
            }
            _ => Ok(server),
        }
    }

    /// The settings for servers that are announced later.
    pub(super) fn template(info: ConnectionInfo, settings: &Settings) -> Result<Self> {
        let login = info
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP2)
            .set_skip_set_lib_name();
        let info = info
            .set_redis_settings(login)
            .set_tcp_settings(tcp_settings());
        #[cfg(feature = "tls-no-provider")]
        let info = tls::configure(info, settings)?;
        let client =
            redis::Client::open(info).map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Self {
            #[cfg(feature = "tls-no-provider")]
            tls_name: tls::ServerName::new(client.get_connection_info().addr(), settings)?,
            client,
            timeout: settings.timeout,
            logins: None,
            map: settings.address_map.clone(),
            given: Default::default(),
            is_announced: false,
            is_proxy: false,
        })
    }

    pub(super) fn with_logins(self, logins: Option<&Arc<Logins>>) -> Self {
        Self {
            logins: logins.cloned(),
            ..self
        }
    }

    pub(super) fn with_info(&self, info: ConnectionInfo) -> Result<Self, StoreError> {
        Ok(Self {
            client: redis::Client::open(info).map_err(StoreError::transient)?,
            ..self.clone()
        })
    }

    pub(crate) fn info(&self) -> &ConnectionInfo {
        self.client.get_connection_info()
    }

    pub(crate) fn address(&self) -> String {
        self.info().addr().to_string()
    }

    /// The server that this one, or a sentinel, has announced. No host means this server's.
    pub(crate) fn at(&self, host: &str, port: u16) -> Result<Self, StoreError> {
        let host = match host {
            "" | "?" => &self.given.0,
            _ => host.trim_matches(['[', ']']),
        };
        Ok(Self {
            is_announced: true,
            ..self.mapped(host, port).map_err(StoreError::transient)?
        })
    }

    fn mapped(&self, given_host: &str, given_port: u16) -> Result<Self, String> {
        let mut address = self.info().addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            (*host, *port) = self.map.apply(given_host, given_port)?;
        }
        let client = redis::Client::open(self.info().clone().set_addr(address));
        Ok(Self {
            client: client.map_err(|error| error.to_string())?,
            given: (given_host.to_owned(), given_port),
            ..self.clone()
        })
    }

    /// Runs a step that opens a connection, and says what to do if it fails.
    async fn dial<T>(&self, step: impl Future<Output = RedisResult<T>>) -> Result<T, StoreError> {
        let mut was_reached = false;
        let watched = async {
            step.await
                .inspect_err(|error| was_reached = !error.is_io_error())
        };
        let error = match self.within(watched).await {
            Ok(open) => return Ok(open),
            Err(error) => error,
        };
        #[cfg(feature = "tls-no-provider")]
        let error = tls::explain(error);
        let given = format!("{}:{}", self.given.0, self.given.1);
        Err(match self.info().addr() {
            _ if was_reached || !error.is_retryable() => error,
            ConnectionAddr::Unix(_) => error,
            dialled if dialled.to_string() != given => {
                error.advise(format_args!("`map_address` gave this address for {given}"))
            }
            _ if self.is_announced => error.advise(
                "this address was announced; if the server is up but has another from here, \
                 use `map_address` (lockctl: --map-address)",
            ),
            _ => error,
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
        self.dial(self.open()).await
    }

    /// Connects with RESP3, in which one connection can both ask and listen.
    pub(crate) async fn connect_with_pushes(
        &self,
        pushes: mpsc::UnboundedSender<PushInfo>,
    ) -> Result<MultiplexedConnection, StoreError> {
        let login = self.info().redis_settings().clone();
        let login = login.set_protocol(ProtocolVersion::RESP3);
        let info = self.info().clone().set_redis_settings(login);
        let config = AsyncConnectionConfig::new().set_push_sender(pushes);
        self.dial(self.open_with(info, config)).await
    }

    async fn open(&self) -> RedisResult<MultiplexedConnection> {
        self.open_with(self.info().clone(), AsyncConnectionConfig::new())
            .await
    }

    async fn open_with(
        &self,
        info: ConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> RedisResult<MultiplexedConnection> {
        let config = config
            .set_connection_timeout(None)
            .set_response_timeout(None);
        #[cfg(feature = "tls-no-provider")]
        let (info, config) = match &self.tls_name {
            Some(name) => name.apply(info, config),
            None => (info, config),
        };
        redis::Client::open(info)?
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }

    /// Connects, unless the server is a replica: one that takes writes would grant the primary's
    /// locks a second time.
    pub(crate) async fn connect_to_primary(&self) -> Result<MultiplexedConnection, StoreError> {
        let greet = async {
            let mut connection = self.open().await?;
            Ok((
                !self.is_proxy && is_replica(&mut connection).await?,
                connection,
            ))
        };
        match self.dial(greet).await? {
            (false, connection) => Ok(connection),
            (true, _) => Err(errors::replica().at(self.address())),
        }
    }

    pub(crate) async fn subscriber(&self) -> Result<PubSub, StoreError> {
        #[cfg(feature = "tls-no-provider")]
        if let Some(name) = &self.tls_name {
            return self.dial(name.subscriber(self.info())).await;
        }
        self.dial(self.client.get_async_pubsub()).await
    }
}

/// Asks with HELLO, which no ACL can deny. A server that does not tell passes, and so does a node of
/// a Cluster, which redirects what is not its own.
pub(crate) async fn is_replica(connection: &mut MultiplexedConnection) -> RedisResult<bool> {
    let reply = connection.send_packed_command(&redis::cmd("HELLO")).await;
    let reply = reply.map_err(errors::at_hello)?;
    let facts: HashMap<String, Value> = redis::from_redis_value(reply).unwrap_or_default();
    let says = |fact: &str, text: &str| facts.get(fact) == Some(&Value::BulkString(text.into()));
    Ok((says("role", "replica") || says("role", "slave")) && !says("mode", "cluster"))
}

fn tcp_settings() -> TcpSettings {
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
    TcpSettings::default()
        .set_nodelay(true)
        .set_keepalive(keepalive)
}
