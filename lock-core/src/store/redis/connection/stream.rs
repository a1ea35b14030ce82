//! The one way to reach a server: a TCP, Unix or TLS stream.

use std::io;
use std::time::Duration;

use futures_util::future::select_ok;
use redis::ConnectionAddr;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};

use super::socket::BareStream;
#[cfg(feature = "tls-no-provider")]
use super::tls::{self, Tls};
use crate::protocol::{Fault, StoreError};

const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));

pub(super) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {
    /// Takes it from its runtime.
    fn into_bare(self: Box<Self>) -> io::Result<Box<dyn BareStream>>;
}

impl Transport for TcpStream {
    fn into_bare(self: Box<Self>) -> io::Result<Box<dyn BareStream>> {
        Ok(Box::new(self.into_std()?))
    }
}

#[cfg(unix)]
impl Transport for tokio::net::UnixStream {
    /// Reading, writing and watching are the same for both kinds of socket.
    fn into_bare(self: Box<Self>) -> io::Result<Box<dyn BareStream>> {
        let socket = std::os::fd::OwnedFd::from(self.into_std()?);
        Ok(Box::new(std::net::TcpStream::from(socket)))
    }
}

#[cfg(feature = "tls-no-provider")]
impl Transport for tokio_rustls::client::TlsStream<TcpStream> {
    fn into_bare(self: Box<Self>) -> io::Result<Box<dyn BareStream>> {
        let (socket, session) = self.into_inner();
        Ok(Box::new(rustls::StreamOwned::new(
            session,
            socket.into_std()?,
        )))
    }
}

pub(super) type Stream = Box<dyn Transport>;

/// What it takes to dial any address of a deployment.
#[derive(Clone)]
pub(super) struct Network {
    /// Set if the URL asks for TLS.
    #[cfg(feature = "tls-no-provider")]
    pub(super) tls: Option<std::sync::Arc<Tls>>,
}

impl Network {
    pub(super) async fn dial(&self, address: &ConnectionAddr) -> Result<Stream, StoreError> {
        #[cfg(feature = "tls-no-provider")]
        if let (ConnectionAddr::TcpTls { host, port, .. }, Some(tls)) = (address, &self.tls) {
            let (connector, name) = (tls.connector().await?, tls.name_for(host)?);
            let stream = connector.connect(name, tcp(host, *port).await?).await;
            return Ok(Box::new(stream.map_err(broken)?));
        }
        match address {
            ConnectionAddr::Tcp(host, port) => Ok(Box::new(tcp(host, *port).await?)),
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await;
                Ok(Box::new(stream.map_err(unreachable)?))
            }
            _ => Err(unreachable(io::ErrorKind::Unsupported.into())),
        }
    }
}

/// Tries all addresses of `host` at once, since any of them may be silent.
async fn tcp(host: &str, port: u16) -> Result<TcpStream, StoreError> {
    let connect = async {
        let addresses = lookup_host((host, port)).await?;
        let attempts = Vec::from_iter(addresses.map(|to| Box::pin(TcpStream::connect(to))));
        if attempts.is_empty() {
            return Err(io::Error::other("the host has no address"));
        }
        let (stream, _) = select_ok(attempts).await?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(stream)
    };
    connect.await.map_err(unreachable)
}

fn unreachable(error: io::Error) -> StoreError {
    StoreError::transient(error).with_fault(Fault::Unreachable)
}

/// An error of a stream that was open. With TLS 1.3, a refused certificate shows only at a read.
pub(super) fn broken(error: io::Error) -> StoreError {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    #[cfg(feature = "tls-no-provider")]
    if let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return tls::explain(error);
    }
    match error.kind() {
        BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => {
            StoreError::transient("it closed a new connection without an answer")
                .with_fault(Fault::HungUp)
        }
        _ => StoreError::transient(error),
    }
}
