//! The servers that a workload runs on, and the way from the clients to them.

mod cluster;
mod server;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::Result;
use lock_tests::{
    Authority, Cluster, Deployment as Fixture, PATIENCE, Route, Server, TlsServer, delay_line,
};

use crate::figures::Spread;
use crate::protocol::Topology;
pub use server::{calls, clear, outlast_grace, pin};

/// What a network within one region adds to a round trip.
pub const NEAR: Duration = Duration::from_millis(1);
/// So long that times can be counted in round trips.
pub const FAR: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Deployment {
    Loopback,
    /// One server, behind the proxy that adds 1 ms.
    Proxy,
    /// Three primaries.
    Cluster,
    Tls,
    /// One primary, which a sentinel names.
    Sentinel,
}

/// A deployment that is running.
pub struct Servers {
    pub topology: Topology,
    /// Where clients connect first.
    pub address: SocketAddr,
    fixture: Fixture,
    _sentinel: Option<Server>,
}

impl Servers {
    pub fn start(deployment: Deployment, authority: &Authority) -> Self {
        match deployment {
            Deployment::Loopback => Self::plain(),
            Deployment::Proxy => Self::behind_proxy(NEAR),
            Deployment::Cluster => {
                let cluster = Cluster::start(Route::Direct);
                let port = cluster.servers()[0].port();
                Self::of(Topology::Cluster, port, Fixture::Cluster(cluster))
            }
            Deployment::Tls => {
                let tls = TlsServer::start_with(authority.clone(), &["--tls-auth-clients", "no"]);
                Self::of(Topology::Tls, tls.port(), Fixture::Tls(Box::new(tls)))
            }
            // No replica: it would take CPU from the clients, and Redisson alone would await it.
            Deployment::Sentinel => {
                let plain = Self::plain();
                let sentinel = lone_sentinel(&plain.primaries()[0]);
                Self {
                    topology: Topology::Sentinel,
                    address: loopback(sentinel.port()),
                    _sentinel: Some(sentinel),
                    ..plain
                }
            }
        }
    }

    pub fn behind_proxy(delay: Duration) -> Self {
        let plain = Self::plain();
        Self {
            address: delay_line(&plain.primaries()[0], delay),
            ..plain
        }
    }

    /// The benchmark's own commands go to these directly.
    pub fn primaries(&self) -> &[Server] {
        self.fixture.servers()
    }

    /// Makes them like servers that have been in use for a while.
    pub fn settle(&self) -> Result<()> {
        self.primaries().iter().for_each(outlast_grace);
        if let Fixture::Cluster(cluster) = &self.fixture {
            cluster::use_every_slot(cluster)?;
        }
        Ok(())
    }

    fn plain() -> Self {
        let server = Server::start();
        Self::of(Topology::Plain, server.port(), Fixture::Standalone(server))
    }

    fn of(topology: Topology, port: u16, fixture: Fixture) -> Self {
        Self {
            topology,
            address: loopback(port),
            fixture,
            _sentinel: None,
        }
    }
}

pub fn loopback(port: u16) -> SocketAddr {
    SocketAddr::from((Ipv4Addr::LOCALHOST, port))
}

pub fn lone_sentinel(primary: &Server) -> Server {
    let sentinel = Server::start_with(&["--sentinel"]);
    sentinel.monitor(primary.port());
    sentinel
}

/// The median time of a PING.
pub fn round_trip(address: SocketAddr) -> Result<Duration> {
    let mut connection = redis::Client::open(format!("redis://{address}/"))?.get_connection()?;
    connection.set_read_timeout(Some(PATIENCE))?;
    let mut seconds = Vec::new();
    for _ in 0..21 {
        let sent = Instant::now();
        redis::cmd("PING").exec(&mut connection)?;
        seconds.push(sent.elapsed().as_secs_f64());
    }
    Ok(Duration::from_secs_f64(Spread::of(seconds).median))
}
