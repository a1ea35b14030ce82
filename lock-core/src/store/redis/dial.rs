//! Opening connections to one primary, with settings that suit leases.

use std::collections::HashMap;
use std::time::Duration;

use redis::aio::{MultiplexedConnection, PubSub};
use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, ProtocolVersion, RedisResult, Value,
};
use tokio::sync::watch;

use super::fault;
use super::sentinel::Sentinels;
use crate::error::{Error, Result};
use crate::moment::Moment;
use crate::settings::Settings;
use crate::store::Fault;

/// One server, ready to be dialled.
#[derive(Clone)]
pub(crate) struct Server {
    client: redis::Client,
    timeout: Duration,
}

impl Server {
    pub(super) fn new(info: ConnectionInfo, settings: &Settings) -> Result<Self> {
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
    pub(crate) fn at(&self, new_host: &str, new_port: u16) -> Result<Self, Fault> {
        let mut address = self.info().addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            (*host, *port) = (new_host.to_owned(), new_port);
        }
        let client = redis::Client::open(self.info().clone().set_addr(address));
        Ok(Self {
            client: client.map_err(Fault::passing)?,
            timeout: self.timeout,
        })
    }

    /// Runs a step that is no lock request, within the timeout.
    pub(crate) async fn within<T>(
        &self,
        step: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, Fault> {
        within(self.timeout, &self.address(), step).await
    }

    pub(crate) async fn connect(&self) -> Result<MultiplexedConnection, Fault> {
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
    async fn connect_to_primary(&self) -> Result<MultiplexedConnection, Fault> {
        let greet = async {
            let mut connection = self.open().await?;
            Ok((is_replica(&mut connection).await?, connection))
        };
        match self.within(greet).await? {
            (false, connection) => Ok(connection),
            (true, _) => Err(Fault::passing(format_args!(
                "{}: the server is a replica; locks need the primary",
                self.address()
            ))),
        }
    }

    pub(crate) async fn subscriber(&self) -> Result<PubSub, Fault> {
        self.within(self.client.get_async_pubsub()).await
    }
}

/// Asks with HELLO, which no ACL can deny. A server that does not tell passes, and so does a node of
/// a Cluster, which redirects what is not its own.
pub(super) async fn is_replica(connection: &mut MultiplexedConnection) -> RedisResult<bool> {
    let reply = connection.send_packed_command(&redis::cmd("HELLO")).await?;
    let facts: HashMap<String, Value> = redis::from_redis_value(reply).unwrap_or_default();
    let says = |fact: &str, text: &str| facts.get(fact) == Some(&Value::BulkString(text.into()));
    Ok((says("role", "replica") || says("role", "slave")) && !says("mode", "cluster"))
}

pub(super) async fn within<T>(
    timeout: Duration,
    at: &str,
    step: impl Future<Output = RedisResult<T>>,
) -> Result<T, Fault> {
    match tokio::time::timeout(timeout, step).await {
        Ok(result) => result.map_err(|error| fault::of(&error, at).before_sending()),
        Err(_) => Err(Fault::passing(format_args!(
            "{at}: no answer within {timeout:?}"
        ))),
    }
}

pub(super) fn tcp_settings() -> TcpSettings {
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
    TcpSettings::default()
        .set_nodelay(true)
        .set_keepalive(keepalive)
}

/// Knows the address of one primary.
pub(crate) enum Dialer {
    /// With the number of times that it was found demoted, and when that last happened.
    Fixed(Server, watch::Sender<(u64, Moment)>),
    Sentinel(Sentinels),
}

impl Dialer {
    pub(super) fn fixed(server: Server) -> Self {
        Self::Fixed(server, watch::Sender::new((0, Moment::START)))
    }

    /// Where requests go, for messages.
    pub(crate) fn address(&self) -> String {
        match self {
            Self::Fixed(server, _) => server.address(),
            Self::Sentinel(sentinels) => sentinels.address(),
        }
    }

    pub(crate) async fn server(&self) -> Result<Server, Fault> {
        match self {
            Self::Fixed(server, _) => Ok(server.clone()),
            Self::Sentinel(sentinels) => sentinels.primary().await,
        }
    }

    pub(super) async fn connect(&self) -> Result<MultiplexedConnection, Fault> {
        self.server().await?.connect_to_primary().await
    }

    /// The server has become a replica. Its name may by now lead to the new primary, so every
    /// connection starts over, though not more than once a second.
    pub(super) fn found_demoted(&self) {
        if let Self::Fixed(_, demotions) = self {
            demotions.send_if_modified(|(count, last)| {
                let due = *count == 0 || Moment::now() - *last > Duration::from_secs(1);
                if due {
                    (*count, *last) = (*count + 1, Moment::now());
                }
                due
            });
        }
    }

    /// How often the primary is known to have changed.
    pub(super) fn failovers(&self) -> u64 {
        match self {
            Self::Fixed(_, demotions) => demotions.borrow().0,
            Self::Sentinel(sentinels) => sentinels.failovers(),
        }
    }

    /// Resolves once there have been more failovers than `seen`.
    pub(super) async fn failover_after(&self, seen: u64) {
        match self {
            Self::Fixed(_, demotions) => drop(
                demotions
                    .subscribe()
                    .wait_for(|(count, _)| *count > seen)
                    .await,
            ),
            Self::Sentinel(sentinels) => sentinels.failover_after(seen).await,
        }
    }
}
