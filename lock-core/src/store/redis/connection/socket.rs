//! A stream that does not block and belongs to no runtime, so that any thread can write and read it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Poll, ready};

use redis::{Parser, RedisResult, Value};
use tokio::io::Interest;
use tokio::runtime::{self, Handle};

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
    /// It keeps a value that has arrived only in part.
    parser: Parser,
    /// A read may find something without a new signal from the runtime.
    may_have_more: bool,
    /// The same socket, registered with the last reader's runtime.
    readiness: Option<(runtime::Id, tokio::net::TcpStream)>,
}

impl Socket {
    pub(super) fn new(stream: Box<dyn BareStream>) -> Self {
        Self {
            stream,
            parser: Parser::new(),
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
    pub(super) fn write(&mut self, commands: &[u8]) -> io::Result<()> {
        // Its reply will bring a signal.
        self.may_have_more = false;
        self.stream.write_all(commands)?;
        self.stream.flush()
    }

    /// The next value, if all of it has arrived.
    pub(super) fn read(&mut self) -> Option<RedisResult<Value>> {
        let mut reader = UntilBlocked(&mut *self.stream, false);
        let value = self.parser.parse_value(&mut reader);
        self.may_have_more = !reader.1;
        self.may_have_more.then_some(value)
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

/// Notes whether a read has found nothing, which the parser's error does not tell from a failure.
struct UntilBlocked<'a>(&'a mut dyn BareStream, bool);

impl Read for UntilBlocked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer);
        self.1 = (read.as_ref()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        read
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_value_that_arrives_byte_by_byte_is_read_once_it_is_whole() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        server.set_nodelay(true).unwrap();
        stream.set_nonblocking(true).unwrap();
        let mut socket = Socket::new(Box::new(stream));
        for text in [
            &b"*2\r\n:0\r\n:30001\r\n"[..],
            b">3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$3\r\na\xFFb\r\n",
            b"$16\r\n1234567890123456\r\n",
            b"-MOVED 1 a:1\r\n",
        ] {
            let mut values = Vec::new();
            for byte in text {
                assert_eq!(values, []);
                server.write_all(&[*byte]).unwrap();
                while socket.stream.socket().peek(&mut [0]).is_err() {}
                values.extend(socket.read().map(Result::unwrap));
            }
            assert_eq!(values, [redis::parse_redis_value(text).unwrap()]);
        }
    }
}
