//! Opening connections to one deployment, with settings that suit leases.

use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection, PubSub};

use redis::cluster_async::ClusterConnection;
use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, ConnectionInfo, Pipeline, ProtocolVersion,
    RedisResult, Value,
};

use tokio::sync::watch;

use super::cluster::Cluster;
use super::fault;
use super::sentinel::Sentinels;
use crate::error::{Error, Result};
use crate::moment::Moment;
use crate::settings::Settings;
use crate::store::Fault;
use crate::store::address::Target;

#[derive(Clone)]
pub(crate) enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    pub(super) async fn send(&mut self, command: &Cmd) -> RedisResult<Value> {
        match self {
            Self::Server(connection) => connection
                .req_packed_command(command)
                .await?
                .extract_error(),
            Self::Cluster(connection) => connection
                .req_packed_command(command)
                .await?
                .extract_error(),
        }
    }

    /// Sends commands that must share a connection. Fails with the first error among the replies.
    pub(super) async fn send_all(&mut self, pipeline: &Pipeline) -> RedisResult<Value> {
        let replies = match self {
            Self::Server(connection) => {
                connection
                    .req_packed_commands(pipeline, 0, pipeline.len())
                    .await
            }
            Self::Cluster(connection) => {
                connection
                    .req_packed_commands(pipeline, 0, pipeline.len())
                    .await
            }
        };
        Value::Array(replies?).extract_error()
    }
}

/// Whether the Cluster client may send a request again, as it must to follow a redirect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Resend {
    Never,
    Freely,
}

/// One server, ready to be dialled.
#[derive(Clone)]
pub(crate) struct Server {
    client: redis::Client,
    timeout: Duration,
}

impl Server {
    fn new(info: ConnectionInfo, settings: &Settings) -> Result<Self> {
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
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        self.within(
            self.client
                .get_multiplexed_async_connection_with_config(&config),
        )
        .await
    }

    pub(crate) async fn subscriber(&self) -> Result<PubSub, Fault> {
        self.within(self.client.get_async_pubsub()).await
    }
}

pub(super) async fn within<T>(
    timeout: Duration,
    at: &str,
    step: impl Future<Output = RedisResult<T>>,
) -> Result<T, Fault> {
    let mut fault = match tokio::time::timeout(timeout, step).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => fault::of(&error, at),
        Err(_) => Fault::passing(format_args!("{at}: no answer within {timeout:?}")),
    };
    fault.may_have_run = false;
    Err(fault)
}

pub(super) fn tcp_settings() -> TcpSettings {
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
    TcpSettings::default()
        .set_nodelay(true)
        .set_keepalive(keepalive)
}

pub(crate) enum Dialer {
    /// With the number of times that it was found demoted, and when that last happened.
    Server(Server, watch::Sender<(u64, Moment)>),
    Cluster(Cluster),
    Sentinel(Sentinels),
}

impl Dialer {
    pub(crate) fn new(target: Target, settings: &Settings) -> Result<Self> {
        let server = |info| Server::new(info, settings);
        let servers = |infos: Vec<_>| infos.into_iter().map(server).collect::<Result<Vec<_>>>();
        Ok(match target {
            Target::Server(info) => {
                Self::Server(server(info)?, watch::Sender::new((0, Moment::START)))
            }
            Target::Cluster(infos) => Self::Cluster(Cluster::new(servers(infos)?, settings)),
            Target::Sentinel {
                sentinels,
                service,
                primary,
            } => Self::Sentinel(Sentinels::new(
                servers(sentinels)?,
                service,
                server(primary)?,
            )),
        })
    }

    /// Where requests go, for messages.
    pub(crate) fn address(&self) -> String {
        match self {
            Self::Server(server, _) => server.address(),
            Self::Cluster(cluster) => cluster.address(),
            Self::Sentinel(sentinels) => sentinels.address(),
        }
    }

    /// The primary, or in a Cluster each node in turn.
    pub(crate) async fn server(&self) -> Result<Server, Fault> {
        match self {
            Self::Server(server, _) => Ok(server.clone()),
            Self::Cluster(cluster) => cluster.next_node(),
            Self::Sentinel(sentinels) => sentinels.primary().await,
        }
    }

    pub(super) async fn connect(&self, resend: Resend) -> Result<Connection, Fault> {
        match self {
            Self::Cluster(cluster) => {
                let retries = if resend == Resend::Freely { 4 } else { 0 };
                cluster
                    .connect(|builder| builder.retries(retries))
                    .await
                    .map(Connection::Cluster)
            }
            _ => self.server().await?.connect().await.map(Connection::Server),
        }
    }

    /// The server has become a replica. Its name may by now lead to the new primary, so every
    /// connection starts over, though not more than once a second.
    pub(super) fn found_demoted(&self) {
        if let Self::Server(_, demotions) = self {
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
            Self::Server(_, demotions) => demotions.borrow().0,
            Self::Cluster(_) => 0,
            Self::Sentinel(sentinels) => sentinels.failovers(),
        }
    }

    /// Resolves once there have been more failovers than `seen`.
    pub(super) async fn failover_after(&self, seen: u64) {
        match self {
            Self::Server(_, demotions) => drop(
                demotions
                    .subscribe()
                    .wait_for(|(count, _)| *count > seen)
                    .await,
            ),
            Self::Cluster(_) => std::future::pending().await,
            Self::Sentinel(sentinels) => sentinels.failover_after(seen).await,
        }
    }
}
