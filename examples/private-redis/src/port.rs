use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

/// With their bus ports, these lie below the range that the system gives to outgoing connections.
const CANDIDATES: Range<u16> = 11_000..21_000;
const CLUSTER_BUS_OFFSET: u16 = 10_000;
const ATTEMPTS: usize = 200;

/// A free loopback TCP port that no other `Port`, in any process, gets while this one lives.
///
/// The claim outlasts whatever listens on the port, so a server can restart there.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number: exclusive, and freed however the process ends.
    _claim: UdpSocket,
}

impl Port {
    /// Claims a port whose Cluster bus port is free too.
    pub fn reserve() -> Result<Self> {
        // In rotation, so that a client that outlives its server does not find another one there.
        static NEXT: LazyLock<AtomicUsize> =
            LazyLock::new(|| fastrand::usize(..CANDIDATES.len()).into());
        let next = || {
            CANDIDATES
                .clone()
                .nth(NEXT.fetch_add(1, Relaxed) % CANDIDATES.len())
        };
        (0..ATTEMPTS)
            .find_map(|_| Self::claim(next()?).ok())
            .with_context(|| format!("found no free loopback port in {CANDIDATES:?}"))
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    fn claim(number: u16) -> std::io::Result<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number))?;
        for port in [number, number + CLUSTER_BUS_OFFSET] {
            // Bound but not listening: another thread's fork keeps a copy of the socket until its
            // exec, and a listening copy would make the next bind fail.
            let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            probe.set_reuse_address(true)?;
            probe.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())?;
        }
        Ok(Self {
            number,
            _claim: claim,
        })
    }
}
