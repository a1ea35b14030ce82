//! A TCP proxy that adds 1 ms to a round trip without limiting throughput.
//!
//! It uses threads, because tokio's timers are no finer than the delay itself.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const DELAY_EACH_WAY: Duration = Duration::from_micros(500);

/// Serves on a free loopback port until the process ends.
pub fn start(server: SocketAddr) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming() {
            if let Err(error) = client.and_then(|client| connect(client, server)) {
                eprintln!("the proxy dropped a connection: {error}");
            }
        }
    });
    Ok(address)
}

fn connect(client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    forward(client.try_clone()?, server.try_clone()?);
    forward(server, client);
    Ok(())
}

fn forward(mut from: TcpStream, mut to: TcpStream) {
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let due = Instant::now() + DELAY_EACH_WAY;
            if sender.send((due, buffer[..length].to_vec())).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || {
        for (due, bytes) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        // Fails only if the other side has closed it already.
        let _ = to.shutdown(Shutdown::Both);
    });
}
