//! A stream that does not block and belongs to no runtime, so that any thread can write and read it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Poll, ready};

use redis::{RedisResult, Value};
use tokio::io::Interest;
use tokio::runtime::{self, Handle};

use super::resp;

/// No reply to one round has nearly this many bytes.
const MAX_VALUE: usize = 1 << 20;

/// A stream that has left its runtime.
pub(super) trait BareStream: Read + Write + Send {
    /// What a runtime can watch for it.
    fn socket(&self) -> &TcpStream;
}

impl BareStream for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

#[cfg(feature = "tls-no-provider")]
impl BareStream for rustls::StreamOwned<rustls::ClientConnection, TcpStream> {
    fn socket(&self) -> &TcpStream {
        &self.sock
    }
}

pub(super) struct Socket {
    stream: Box<dyn BareStream>,
    /// What has been read, and is not yet part of a value.
    received: Vec<u8>,
    /// A read may find something without a new signal from the runtime.
    may_have_more: bool,
    /// The same socket, registered with the last reader's runtime.
    readiness: Option<(runtime::Id, tokio::net::TcpStream)>,
}

impl Socket {
    pub(super) fn new(stream: Box<dyn BareStream>) -> Self {
        Self {
            stream,
            received: Vec::new(),
            may_have_more: false,
            readiness: None,
        }
    }

    /// Has this thread's runtime watch the socket, and returns whether it can. One that turns out to
    /// have no I/O driver is added to `without_io`.
    pub(super) fn watch_here(&mut self, without_io: &mut Vec<runtime::Id>) -> bool {
        let runtime = Handle::try_current().map(|handle| handle.id());
        let Some(runtime) = runtime.ok().filter(|runtime| !without_io.contains(runtime)) else {
            return false;
        };
        if (self.readiness.as_ref()).is_none_or(|(known, _)| *known != runtime) {
            // Tokio offers no other way to learn that a runtime was built without I/O. The builder's
            // `direct_socket(false)` is for programs that can't have this.
            let register = || tokio::net::TcpStream::from_std(self.stream.socket().try_clone()?);
            let registered = catch_unwind(AssertUnwindSafe(register));
            let registered = registered.map_err(|_| without_io.push(runtime));
            self.readiness = (registered.ok().and_then(Result::ok)).map(|stream| (runtime, stream));
        }
        self.readiness.is_some()
    }

    /// After an error some of the bytes are unwritten, and Redis runs no command that it has only in part.
    /// The two of a bare release are small, and meet an empty buffer, so they go out together or not at all.
    pub(super) fn write(&mut self, commands: &[u8]) -> io::Result<()> {
        // Its reply will bring a signal.
        self.may_have_more = false;
        self.stream.write_all(commands)?;
        self.stream.flush()
    }

    /// The next value, if all of it has arrived.
    pub(super) fn read(&mut self) -> Option<RedisResult<Value>> {
        loop {
            let mut rest = &self.received[..];
            if let Some(value) = resp::read(&mut rest) {
                self.received.drain(..self.received.len() - rest.len());
                self.may_have_more = true;
                return Some(value);
            }
            if self.received.len() > MAX_VALUE {
                return Some(Err(io::Error::other("its reply is far too long").into()));
            }
            let mut chunk = [0; 512];
            match self.stream.read(&mut chunk) {
                Ok(0) => return Some(Err(io::Error::from(ErrorKind::UnexpectedEof).into())),
                Ok(length) => self.received.extend_from_slice(&chunk[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.may_have_more = false;
                    return None;
                }
                Err(error) => return Some(Err(error.into())),
            }
        }
    }

    /// Waits for the next value. `None` if no runtime watches the socket any more.
    pub(super) fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Option<RedisResult<Value>>> {
        while let Some((_, readiness)) = &self.readiness {
            if !self.may_have_more {
                if ready!(readiness.poll_read_ready(cx)).is_err() {
                    // Its runtime is shutting down.
                    self.readiness = None;
                    break;
                }
                // Using the signal up before the read saves a second read, which would find nothing.
                let blocked = || Err::<(), _>(ErrorKind::WouldBlock.into());
                let _ = readiness.try_io(Interest::READABLE, blocked);
            }
            if let Some(value) = self.read() {
                return Poll::Ready(Some(value));
            }
        }
        Poll::Ready(None)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_reply_with_no_end_is_given_up() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        std::thread::spawn(move || {
            server.write_all(b"$999999999\r\n")?;
            server.write_all(&vec![b'x'; 2 * MAX_VALUE])
        });
        let error = Socket::new(Box::new(stream)).read().unwrap().unwrap_err();
        assert!(error.to_string().contains("too long"), "{error}");
    }
}
