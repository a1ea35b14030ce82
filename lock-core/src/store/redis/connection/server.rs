//! One server's address and settings, and how a stream to it is opened.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo, RedisResult};

use super::handshake::{self, Identity};
use super::logins::Logins;
use super::stream::{Network, Stream};
use crate::model::{AddressMap, Credentials, Error, Result, Settings};
use crate::protocol::{Fault, StoreError};
use crate::store::redis::errors;

/// What a Cluster node that is to announce host names gives for a node that has none.
pub(super) const UNKNOWN_HOST: &str = "?";

fn unknown_host() -> StoreError {
    StoreError::transient("the Cluster knows no host name for a node")
        .advise("set cluster-announce-hostname on each, or cluster-preferred-endpoint-type to ip")
}

/// One server, ready to be dialled.
#[derive(Clone)]
pub(crate) struct Server {
    address: ConnectionAddr,
    network: Network,
    database: i64,
    timeout: Duration,
    pub(super) url_login: Option<Credentials>,
    /// Says what to do about a refusal of that login.
    pub(super) login_advice: fn(StoreError) -> StoreError,
    /// Where a login comes from in place of the URL's.
    pub(super) logins: Option<Arc<Logins>>,
    map: AddressMap,
    /// The host and the port as the URL or another server gave them, before the map.
    given: (String, u16),
    origin: Origin,
    /// Whether any server that was announced like this one has answered, which rules out NAT.
    announcements_work: Arc<AtomicBool>,
    /// It stands for several servers: it has no role, and may hang up on all but script calls.
    pub(crate) is_proxy: bool,
    /// Whether the handshake asks who it is.
    is_questioned: bool,
}

/// Where an address came from, which decides what to say if nothing answers there.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Url,
    Announced,
    /// Whoever announced it has a reason to doubt it.
    Doubted(&'static str),
    /// A Cluster announced the node with no host, so it can't be dialled.
    UnknownHost,
}

impl Server {
    /// A server that the URL names.
    pub(super) fn new(
        info: ConnectionInfo,
        network: &Network,
        settings: &Settings,
    ) -> Result<Self> {
        let server = Self::template(info, network, settings);
        match &server.address {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                server.mapped(host, *port).map_err(Error::invalid)
            }
            _ => Ok(server),
        }
    }

    /// The settings for servers that are announced later.
    pub(super) fn template(info: ConnectionInfo, network: &Network, settings: &Settings) -> Self {
        let login = info.redis_settings();
        let user = login.username().unwrap_or_default();
        Self {
            address: info.addr().clone(),
            network: network.clone(),
            database: login.db(),
            timeout: settings.timeout,
            url_login: (login.password()).map(|password| Credentials::new(user, password)),
            login_advice: errors::with_login_advice,
            logins: None,
            map: settings.address_map.clone(),
            given: Default::default(),
            origin: Origin::Url,
            announcements_work: Arc::default(),
            is_proxy: false,
            is_questioned: true,
        }
    }

    pub(super) fn with_logins(self, logins: Option<&Arc<Logins>>) -> Self {
        Self {
            logins: logins.cloned(),
            ..self
        }
    }

    /// Has the handshake only log in.
    pub(crate) fn unquestioned(self) -> Self {
        Self {
            is_questioned: false,
            ..self
        }
    }

    /// Has a failure to reach it give `reason`.
    pub(super) fn doubted(self, reason: &'static str) -> Self {
        Self {
            origin: Origin::Doubted(reason),
            ..self
        }
    }

    pub(crate) fn address(&self) -> String {
        self.address.to_string()
    }

    /// Its address before the map, which is the same for all clients.
    pub(crate) fn announced_address(&self) -> String {
        format!("{}:{}", self.given.0, self.given.1)
    }

    /// The server that this one, or a sentinel, has announced. No host means this server's.
    pub(crate) fn at(&self, host: &str, port: u16) -> Result<Self, StoreError> {
        let host = match host {
            "" => &self.given.0,
            UNKNOWN_HOST => return Err(unknown_host()),
            _ => host.trim_matches(['[', ']']),
        };
        Ok(Self {
            origin: Origin::Announced,
            ..self.mapped(host, port).map_err(StoreError::transient)?
        })
    }

    /// Stands for the Cluster's node `id`, whose host nobody knows.
    pub(super) fn at_unknown_host(&self, id: &str, port: u16) -> Self {
        let host = format!("{UNKNOWN_HOST}{id}");
        Self {
            address: ConnectionAddr::Tcp(host.clone(), port),
            given: (host, port),
            origin: Origin::UnknownHost,
            ..self.clone()
        }
    }

    fn mapped(&self, given_host: &str, given_port: u16) -> Result<Self, String> {
        let mut server = self.clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut server.address
        {
            (*host, *port) = self.map.apply(given_host, given_port)?;
        }
        server.given = (given_host.to_owned(), given_port);
        Ok(server)
    }

    /// Runs a step that is no lock request, within the timeout.
    pub(crate) async fn within<T>(
        &self,
        step: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, StoreError> {
        match tokio::time::timeout(self.timeout, step).await {
            Ok(result) => {
                result.map_err(|error| errors::advised(&error, &self.address(), self.login_advice))
            }
            Err(_) => Err(StoreError::timeout(self.timeout).at(self.address())),
        }
        .map_err(StoreError::before_sending)
    }

    /// Dials, logs in, and asks who the server is, all within the timeout.
    pub(super) async fn greet(
        &self,
        credentials: Option<&Credentials>,
    ) -> Result<(Stream, Identity), StoreError> {
        if self.origin == Origin::UnknownHost {
            return Err(unknown_host().at(self.address()));
        }
        let mut was_reached = false;
        let mut logged_in = async || {
            let mut stream = self.network.dial(&self.address).await?;
            was_reached = true;
            handshake::log_in(&mut stream, credentials, self.database).await?;
            Ok::<_, StoreError>(stream)
        };
        let greeting = async {
            let mut stream = logged_in().await?;
            if self.is_proxy || !self.is_questioned {
                return Ok((stream, Identity::default()));
            }
            let error = match handshake::identify(&mut stream).await {
                Ok(identity) => return Ok((stream, identity)),
                Err(error) => error,
            };
            // A server that goes down, and a load balancer with none behind it, hang up on PING too.
            if error.fault == Fault::HungUp
                && let Ok(mut stream) = logged_in().await
                && handshake::answers_ping(&mut stream).await
            {
                return Err(errors::hangs_up_on_hello());
            }
            Err(error)
        };
        let error = match tokio::time::timeout(self.timeout, Box::pin(greeting)).await {
            Ok(Ok(open)) => {
                let is_announced = self.origin != Origin::Url;
                self.announcements_work.fetch_or(is_announced, Relaxed);
                return Ok(open);
            }
            Ok(Err(error)) => error,
            Err(_) if was_reached => StoreError::timeout(self.timeout),
            Err(_) => StoreError::timeout(self.timeout).with_fault(Fault::Unreachable),
        };
        Err(self.with_origin(error.at(self.address()).before_sending()))
    }

    fn with_origin(&self, error: StoreError) -> StoreError {
        let given = self.announced_address();
        match self.origin {
            _ if error.fault != Fault::Unreachable => error,
            Origin::Doubted(reason) => error.advise(reason),
            _ if matches!(self.address, ConnectionAddr::Unix(_)) => error,
            _ if self.address() != given => {
                error.advise(format_args!("`map_address` gave this address for {given}"))
            }
            Origin::Announced if !self.announcements_work.load(Relaxed) => error.advise(
                "no announced address has answered yet; if the servers have others from here, \
                 use `map_address` (lockctl: --map-address)",
            ),
            _ => error,
        }
    }
}
