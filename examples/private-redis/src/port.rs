//! Ports that are never given out twice while this process lives.
//!
//! A lock client goes on for seconds after it is dropped, to get its releases through. If another
//! server had taken its server's port, it would write there.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

/// With their bus ports, these lie below the range that the system gives to outgoing connections.
const CANDIDATES: Range<u16> = 11_000..21_000;
const CLUSTER_BUS_OFFSET: u16 = 10_000;
/// A claim costs a file descriptor for good, so it covers this many ports.
const BLOCK_SIZE: u16 = 20;

/// A free loopback TCP port, whose Cluster bus port is free too. No other call, in any process, gets
/// it until this process has ended.
pub fn reserve_port() -> Result<u16> {
    static UNUSED: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut unused = UNUSED.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        match unused.pop() {
            Some(port) if is_free(port) && is_free(port + CLUSTER_BUS_OFFSET) => return Ok(port),
            Some(_) => {}
            None => {
                let starts = shuffled(CANDIDATES.step_by(BLOCK_SIZE.into()));
                let block = starts.into_iter().find_map(claim_block);
                let block = block.with_context(|| format!("cannot claim a port in {CANDIDATES:?}"));
                *unused = shuffled(block?);
            }
        }
    }
}

/// So that a process seldom gets the port of one that has just ended, whose children may still call it.
fn shuffled(ports: impl Iterator<Item = u16>) -> Vec<u16> {
    let mut ports = Vec::from_iter(ports);
    fastrand::shuffle(&mut ports);
    ports
}

/// The claim is the UDP port `start`: exclusive, and freed however the process ends.
fn claim_block(start: u16) -> Option<Range<u16>> {
    std::mem::forget(UdpSocket::bind((Ipv4Addr::LOCALHOST, start)).ok()?);
    Some(start..start + BLOCK_SIZE)
}

fn is_free(port: u16) -> bool {
    // Bound but not listening: another thread's fork keeps a copy of the socket until its exec, and a
    // listening copy would make the next bind fail.
    let probe = |socket: Socket| {
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())
    };
    (Socket::new(Domain::IPV4, Type::STREAM, None).and_then(probe)).is_ok()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::PrivateRedis;

    #[test]
    fn the_port_of_a_server_that_has_gone_is_not_given_out_again() {
        let gone = PrivateRedis::start().unwrap().port();
        let start = gone - (gone - CANDIDATES.start) % BLOCK_SIZE;
        assert_eq!(claim_block(start), None, "another process could have it");

        let later = BTreeSet::from_iter((0..50).map(|_| reserve_port().unwrap()));
        assert_eq!(later.len(), 50);
        assert!(!later.contains(&gone));
    }
}
