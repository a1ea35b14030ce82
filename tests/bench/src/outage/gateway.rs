//! A TCP proxy on loopback that plays a failing network.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// A slow connection passes this many bytes after each pause, so it is never silent for long.
const SLOW_BYTES: usize = 1024;
const SLOW_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Healthy,
    /// Closes the open connections, and each new one at once.
    Closing,
    /// Holds traffic back, and delivers it late.
    Stalled,
    /// Discards traffic. A connection that has lost any stays open and silent for good.
    BlackHole,
    Slow,
}

/// It serves until its runtime ends.
pub struct Gateway {
    pub address: SocketAddr,
    network: watch::Sender<Network>,
}

impl Gateway {
    pub async fn start(server_port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (network, watched) = watch::channel(Network::Healthy);
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => {
                        drop(tokio::spawn(relay(client, server_port, watched.clone())))
                    }
                    Err(error) => break eprintln!("the gateway stopped accepting: {error}"),
                }
            }
        });
        Ok(Self { address, network })
    }

    pub fn set(&self, network: Network) {
        self.network.send_replace(network);
    }
}

async fn relay(mut client: TcpStream, server_port: u16, network: watch::Receiver<Network>) {
    let both_ways = async {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            end = forward(from_client, to_server, network.clone()) => end,
            end = forward(from_server, to_client, network.clone()) => end,
        }
    };
    let mut watched = network.clone();
    // However it ends, the client sees its connection close.
    tokio::select! {
        biased;
        _ = watched.wait_for(|now| *now == Network::Closing) => {}
        _ = both_ways => {}
    }
}

async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut network: watch::Receiver<Network>,
) -> anyhow::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    while let length @ 1.. = from.read(&mut buffer).await? {
        let now = *network.wait_for(|now| *now != Network::Stalled).await?;
        match now {
            Network::BlackHole => {
                tokio::io::copy(&mut from, &mut tokio::io::sink()).await?;
            }
            Network::Slow => {
                for piece in buffer[..length].chunks(SLOW_BYTES) {
                    if *network.borrow() == Network::Slow {
                        tokio::time::sleep(SLOW_PAUSE).await;
                    }
                    to.write_all(piece).await?;
                }
            }
            _ => to.write_all(&buffer[..length]).await?,
        }
    }
    Ok(())
}
