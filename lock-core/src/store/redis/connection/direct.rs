//! A node's direct socket: a client's only caller writes to it and reads from it on its own thread.
//!
//! Going through the driver costs two thread switches per request, which is as much as the request
//! itself on a fast network. The driver still reads whatever a caller leaves lying, so a blocked
//! runtime or a dropped future changes nothing.

use std::future::poll_fn;
use std::sync::Mutex;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use redis::{PushKind, RedisResult, Value};
use tokio::runtime;
use tokio::sync::Notify;

use super::handshake;
use super::opened::Opened;
use super::resp::Packed;
use super::server::Server;
use super::session::Accept;
use super::socket::Socket;
use super::stream::Stream;
use crate::model::Trust;
use crate::protocol::{Batch, StoreError};
use crate::trust::ConnectionId;
use crate::util::{Timestamp, locked};

/// The socket opens after this many single requests within `IDLE`, and closes after `IDLE` with none.
const DEMAND: u32 = 32;
const IDLE: Duration = Duration::from_secs(1);
/// How often the driver looks at the open socket.
pub(crate) const TICK: Duration = Duration::from_millis(25);

/// A batch on its way, and the trust for what the reply confirms.
pub(crate) struct Call {
    pub(crate) batch: Batch,
    pub(crate) trust: Trust,
    /// How often the node's primary had changed when it was sent.
    pub(crate) failovers: u64,
}

/// The reply to a batch's script call, or the two to a bare release.
pub(crate) type Values = (Value, Option<Value>);

/// What came of reading the socket.
pub(crate) enum Heard {
    Reply(Call, Result<Values, StoreError>),
    /// A message on the socket's own channel.
    Message(Vec<u8>),
}

/// What a caller with a single request finds.
pub(crate) enum Availability {
    Free {
        is_subscribed: bool,
    },
    /// It is worth opening now. The caller has the driver do that, and look after it.
    Wanted,
    Unavailable,
}

/// Tells one use of the socket from the next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Turn(u64);

#[derive(Default)]
pub(crate) struct DirectSocket {
    state: Mutex<State>,
    abandonment: Notify,
}

#[derive(Default)]
struct State {
    open: Option<Open>,
    /// The driver is opening it, or looking after it.
    is_tended: bool,
    turn: Turn,
    /// How many single requests have come, and since when.
    demand: Option<(u32, Timestamp)>,
    /// The runtimes that were found to have no I/O driver.
    without_io: Vec<runtime::Id>,
}

struct Open {
    socket: Socket,
    /// Beats go by this connection of the node, so the socket is of use only while that is.
    beside: ConnectionId,
    /// That of the server at its other end.
    run_id: Option<String>,
    /// From then on its login is due for renewal, and it takes no more requests.
    retires_at: Option<Timestamp>,
    is_subscribed: bool,
    last_send: Timestamp,
    in_flight: Option<Call>,
    has_two_replies: bool,
    /// It is kept until the second is there.
    first_reply: Option<Value>,
    reader: Reader,
}

/// Who reads what arrives, before the driver's next look.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    Nobody,
    /// The caller, until it has the reply.
    Sender,
    /// The caller, for as long as it waits: a pushed grant may follow the reply.
    Waiter,
    /// The caller has left, and the key's next round waits for the reply.
    Driver,
}

/// The caller's part.
impl DirectSocket {
    /// Asking often gets the socket opened.
    pub(crate) fn availability(&self, now: Timestamp) -> Availability {
        let state = &mut *locked(&self.state);
        if let Some(open) = state.open.as_ref().filter(|open| open.is_free()) {
            let is_subscribed = open.is_subscribed;
            return Availability::Free { is_subscribed };
        }
        state.demand.take_if(|(_, since)| now - *since > IDLE);
        let (count, _) = state.demand.get_or_insert((0, now));
        *count = count.saturating_add(1);
        if *count == DEMAND && !std::mem::replace(&mut state.is_tended, true) {
            return Availability::Wanted;
        }
        Availability::Unavailable
    }

    /// Gives the batch back if it was not sent. `connection` is the node's present one. `on_astray` is
    /// called if the address has led the socket to another server than the beats go to.
    pub(crate) fn send(
        &self,
        packed: &Packed,
        call: Call,
        connection: ConnectionId,
        awaits_push: bool,
        on_astray: impl FnOnce(),
    ) -> Result<Turn, Batch> {
        let state = &mut *locked(&self.state);
        let Some(open) = state.open.as_mut().filter(|open| open.is_free()) else {
            return Err(call.batch);
        };
        if !open.socket.watch_here(&mut state.without_io) {
            return Err(call.batch);
        }
        let servers = open.run_id.as_deref().zip(call.trust.server());
        let is_astray = servers.is_some_and(|(own, theirs)| own != theirs);
        if is_astray {
            on_astray();
        }
        let is_due = open.retires_at.is_some_and(|at| call.batch.sent >= at);
        if is_astray
            || is_due
            || open.beside != connection
            || open.socket.write(&packed.bytes).is_err()
        {
            state.open = None;
            return Err(call.batch);
        }
        (open.last_send, open.in_flight) = (call.batch.sent, Some(call));
        open.has_two_replies = packed.commands == 2;
        open.reader = if awaits_push {
            Reader::Waiter
        } else {
            Reader::Sender
        };
        state.turn.0 += 1;
        Ok(state.turn)
    }

    /// Waits for what arrives next in `turn`. `None` once there is no more, or it is left to the driver.
    pub(crate) fn poll(&self, cx: &mut Context<'_>, turn: Turn) -> Poll<Option<Heard>> {
        let state = &mut *locked(&self.state);
        while let Some(open) = state.open_in(turn)
            && let Some(value) = ready!(open.socket.poll_read(cx))
        {
            if let Some(heard) = state.digest(value) {
                return Poll::Ready(Some(heard));
            }
        }
        Poll::Ready(None)
    }

    /// The caller of `turn` reads no more.
    pub(crate) fn leave(&self, turn: Turn) {
        let mut state = locked(&self.state);
        let Some(open) = state.open_in(turn) else {
            return;
        };
        open.reader = Reader::Nobody;
        if open.in_flight.is_some() {
            open.reader = Reader::Driver;
            drop(state);
            self.abandonment.notify_one();
        }
    }

    /// Closes it, unless a caller has sent another request already.
    pub(crate) fn give_up(&self) {
        (locked(&self.state).open).take_if(|open| open.in_flight.is_none());
    }
}

/// The driver's part.
impl DirectSocket {
    /// Opens it `beside` the node's present connection, listening on `channel` if the server lets it.
    pub(crate) async fn open(
        &self,
        server: &Server,
        beside: ConnectionId,
        channel: Option<&str>,
    ) -> Result<(), StoreError> {
        let start = async |mut stream: Stream| {
            let is_subscribed = match channel {
                Some(channel) => handshake::subscribe(&mut stream, channel).await?,
                None => false,
            };
            Ok((stream.into_bare()?, is_subscribed))
        };
        let Opened {
            connection: (stream, is_subscribed),
            identity,
            session,
        } = server.if_primary(server.open(Accept::Fresh, start).await?)?;
        locked(&self.state).open = Some(Open {
            socket: Socket::new(stream),
            beside,
            run_id: identity.run_id,
            retires_at: session.renew_at(),
            is_subscribed,
            last_send: Timestamp::now(),
            in_flight: None,
            has_two_replies: false,
            first_reply: None,
            reader: Reader::Nobody,
        });
        Ok(())
    }

    pub(crate) fn is_open(&self) -> bool {
        locked(&self.state).open.is_some()
    }

    /// Reads what callers leave, until the socket closes. `connection` gives the node's present one.
    pub(crate) async fn tend(
        &self,
        timeout: Duration,
        connection: impl Fn() -> Option<ConnectionId>,
        deliver: impl Fn(Heard),
    ) {
        while self.is_open() {
            match tokio::time::timeout(TICK, self.read_abandoned()).await {
                Ok(heard) => deliver(heard),
                Err(_) => {
                    std::iter::from_fn(|| self.look(timeout, connection())).for_each(&deliver)
                }
            }
            // Only a socket that has opened may be wanted again at once.
            locked(&self.state).demand = None;
        }
        locked(&self.state).is_tended = false;
    }

    async fn read_abandoned(&self) -> Heard {
        loop {
            if let Some(turn) = self.adopt()
                && let Some(heard) = poll_fn(|cx| self.poll(cx, turn)).await
            {
                return heard;
            }
            self.abandonment.notified().await;
        }
    }

    /// Has this thread's runtime watch the socket, if its caller has left it a reply.
    fn adopt(&self) -> Option<Turn> {
        let state = &mut *locked(&self.state);
        let open = (state.open.as_mut()).filter(|open| open.reader == Reader::Driver)?;
        (open.socket.watch_here(&mut state.without_io)).then_some(state.turn)
    }

    /// Reads what has arrived, or else closes the socket if it is silent, idle or outdated.
    fn look(&self, timeout: Duration, connection: Option<ConnectionId>) -> Option<Heard> {
        let state = &mut *locked(&self.state);
        while let Some(value) = state.open.as_mut()?.socket.read() {
            if let Some(heard) = state.digest(value) {
                return Some(heard);
            }
        }
        let open = state.open.as_ref()?;
        let limit = open.in_flight.as_ref().map_or(IDLE, |_| timeout);
        if connection != Some(open.beside) {
            state.close(StoreError::transient("the connection was given up"))
        } else if Timestamp::now() - open.last_send >= limit {
            state.close(StoreError::timeout(timeout))
        } else {
            None
        }
    }
}

impl Open {
    fn is_free(&self) -> bool {
        self.reader == Reader::Nobody
    }
}

impl State {
    /// The socket, while it has a reader and `turn` is the latest.
    fn open_in(&mut self, turn: Turn) -> Option<&mut Open> {
        (self.open.as_mut()).filter(|open| self.turn == turn && !open.is_free())
    }

    /// Makes sense of one value. Anything unexpected closes the socket.
    fn digest(&mut self, value: RedisResult<Value>) -> Option<Heard> {
        let open = self.open.as_mut()?;
        match value {
            Ok(Value::Push { kind, mut data }) => match (kind, data.pop()) {
                (PushKind::Message, Some(Value::BulkString(text))) => Some(Heard::Message(text)),
                _ => self.close(StoreError::transient("it sent what nobody asked for")),
            },
            Ok(reply) if std::mem::take(&mut open.has_two_replies) => {
                open.first_reply = Some(reply);
                None
            }
            Ok(reply) => {
                let Some(call) = open.in_flight.take() else {
                    self.open = None;
                    return None;
                };
                if open.reader != Reader::Waiter {
                    open.reader = Reader::Nobody;
                }
                let values = match open.first_reply.take() {
                    Some(first) => (first, Some(reply)),
                    None => (reply, None),
                };
                Some(Heard::Reply(call, Ok(values)))
            }
            Err(error) => self.close(StoreError::transient(error)),
        }
    }

    /// Fails the call in flight, if there is one.
    fn close(&mut self, cause: StoreError) -> Option<Heard> {
        let call = self.open.take()?.in_flight?;
        Some(Heard::Reply(call, Err(cause.after_sending())))
    }
}
