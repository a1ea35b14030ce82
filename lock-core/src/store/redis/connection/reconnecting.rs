//! A command connection that replaces itself when it breaks, goes silent or loses its primary.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisError, RedisResult, Value};
use tokio::sync::{Notify, oneshot};

use super::dialer::Dialer;
use super::multiplexed::Multiplexed;
use super::opened::Opened;
use crate::protocol::StoreError;
use crate::store::breaker::{Breaker, LONGEST_PAUSE};
use crate::store::redis::errors;
use crate::trust::ConnectionId;
use crate::util::{Timestamp, locked};

/// A connection on which the work has been refused for this long is replaced: behind a proxy, a new one
/// may lead to another server.
const REFUSED_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum Message<'a> {
    Command(&'a Cmd),
    /// Commands that must follow each other. Their reply is an array, or the first error in it.
    Pipeline(&'a Pipeline),
    /// Commands that each stand alone. Their reply is an array, which may have errors in it.
    Calls(&'a Pipeline),
}

impl Message<'_> {
    async fn send(self, mut connection: Multiplexed) -> RedisResult<Value> {
        match self {
            Self::Command(command) => connection
                .req_packed_command(command)
                .await?
                .extract_error(),
            Self::Pipeline(pipeline) => connection
                .req_packed_commands(pipeline, 0, pipeline.len())
                .await?
                .into_iter()
                .map(Value::extract_error)
                .collect::<RedisResult<_>>()
                .map(Value::Array),
            Self::Calls(calls) => connection
                .req_packed_commands(calls, 0, calls.len())
                .await
                .map(Value::Array),
        }
    }
}

pub(crate) enum Failure {
    /// The server answered with an error.
    Refused(RedisError),
    Other(StoreError),
}

impl Failure {
    pub(crate) fn code(&self) -> Option<&str> {
        match self {
            Self::Refused(error) => error.code(),
            Self::Other(_) => None,
        }
    }
}

/// It never sends a request twice, so a reply is known to be for the only send.
pub(crate) struct ReconnectingConnection {
    dialer: Arc<Dialer>,
    timeout: Duration,
    pub(crate) breaker: Breaker,
    /// Told whenever a connection is given up.
    trouble: Arc<Notify>,
    current: Mutex<Option<Arc<Connection>>>,
    dials: AtomicU64,
}

struct Connection {
    id: ConnectionId,
    /// One attempt to connect, which all calls of the moment share.
    dial: Shared<BoxFuture<'static, Result<Opened<Multiplexed>, StoreError>>>,
    /// Dropping it ends the renewals of the login, which would keep the connection open.
    _in_use: oneshot::Sender<()>,
    failovers: u64,
    last_reply: Mutex<Timestamp>,
    dialled: Timestamp,
}

impl Connection {
    fn is_open(&self) -> bool {
        matches!(self.dial.peek(), Some(Ok(_)))
    }

    fn has_provider(&self) -> bool {
        matches!(self.dial.peek(), Some(Ok(opened)) if opened.session.has_provider())
    }

    /// Awaits `reply` until the connection has been silent for `limit`, or until `deadline`. A server
    /// answers in order, so while earlier replies come this one is only queued, and sending it again
    /// would add to the load.
    async fn unless_silent<T>(
        &self,
        limit: Duration,
        deadline: Timestamp,
        reply: impl Future<Output = T>,
    ) -> Option<T> {
        let silence = async {
            let mut since = Timestamp::now();
            loop {
                tokio::time::sleep_until((since + limit).min(deadline).instant()).await;
                // After a pause of this thread, replies may have arrived unread.
                tokio::task::yield_now().await;
                let last_reply = *locked(&self.last_reply);
                if last_reply <= since || Timestamp::now() >= deadline {
                    return;
                }
                since = last_reply;
            }
        };
        tokio::select! {
            biased;
            reply = reply => Some(reply),
            () = silence => None,
        }
    }
}

impl ReconnectingConnection {
    pub(crate) fn new(dialer: &Arc<Dialer>, timeout: Duration, trouble: &Arc<Notify>) -> Self {
        Self {
            dialer: dialer.clone(),
            timeout,
            breaker: Breaker::new(timeout),
            trouble: trouble.clone(),
            current: Mutex::default(),
            dials: AtomicU64::new(0),
        }
    }

    /// Sends `message`. After a silence of `patience`, later calls get a new connection, while this
    /// one waits on: for a silence of `timeout`, and for twice that in all.
    pub(crate) async fn send(
        &self,
        message: Message<'_>,
        patience: Duration,
        only_on: Option<ConnectionId>,
    ) -> Result<Value, Failure> {
        let connection = self.current();
        let stale = || {
            Err(Failure::Other(
                StoreError::stale_pass().at(self.dialer.address()),
            ))
        };
        if only_on.is_some_and(|id| id != connection.id) {
            return stale();
        }
        let mut result = self.send_on(&connection, message, patience).await;
        if only_on.is_some() {
            return result.unwrap_or_else(stale);
        }
        if result.is_none() {
            result = self.send_on(&self.current(), message, patience).await;
        }
        result.unwrap_or_else(|| Err(Failure::Other(self.error("the connection was closed"))))
    }

    /// Returns `None` if the connection had closed before, so that nothing was sent.
    async fn send_on(
        &self,
        connection: &Arc<Connection>,
        message: Message<'_>,
        patience: Duration,
    ) -> Option<Result<Value, Failure>> {
        let deadline = Timestamp::now() + 2 * self.timeout;
        let mut exchange = pin!(self.exchange(connection, message, deadline));
        let mut was_slow = false;
        let answer = async {
            if patience < self.timeout {
                let early = connection.unless_silent(patience, deadline, &mut exchange);
                match early.await {
                    Some(result) => return result,
                    None => self.retire(connection),
                }
                was_slow = true;
            }
            exchange.await
        };
        // An old primary may go on granting for seconds, so its answers count for nothing.
        let result = tokio::select! {
            biased;
            () = self.dialer.failover_after(connection.failovers) => {
                Some(Err(Failure::Other(self.error("the primary changed").after_sending())))
            }
            result = answer => result,
        };
        let healthy = match &result {
            Some(Ok(_)) => true,
            Some(Err(Failure::Refused(error))) => match error.code() {
                // A server that has since been given a password needs a new login.
                Some("NOAUTH") => false,
                Some("NOSCRIPT" | "NOPERM") => true,
                _ => {
                    let age = Timestamp::now() - connection.dialled;
                    age.min(self.breaker.failing_for()) < REFUSED_FOR
                }
            },
            Some(Err(Failure::Other(_))) | None => false,
        };
        if !healthy {
            self.retire(connection);
        } else if was_slow && connection.has_provider() {
            // The next login may depend on a credentials provider that is failing.
            self.reinstate(connection);
        }
        result
    }

    async fn exchange(
        &self,
        connection: &Connection,
        message: Message<'_>,
        deadline: Timestamp,
    ) -> Option<Result<Value, Failure>> {
        let Opened {
            connection: open,
            session,
            ..
        } = match connection.dial.clone().await {
            Ok(open) => open,
            Err(error) => return Some(Err(Failure::Other(error))),
        };
        let mut reply = pin!(message.send(open));
        // The connection's task runs on this thread, so a result at the first poll is no reply.
        if (&mut reply).now_or_never().is_some() {
            return None;
        }
        let reply = connection.unless_silent(self.timeout, deadline, reply);
        let Some(reply) = reply.await else {
            let error = StoreError::timeout(self.timeout).at(self.dialer.address());
            return Some(Err(Failure::Other(error)));
        };
        *locked(&connection.last_reply) = Timestamp::now();
        Some(reply.map_err(|error| match error.code() {
            // The provider's next answer can mend this, unlike a password in the URL.
            Some("NOAUTH") if session.has_provider() => {
                Failure::Other(self.error("the login has expired"))
            }
            Some(_) => Failure::Refused(error),
            None => Failure::Other(errors::of(&error, &self.dialer.address())),
        }))
    }

    fn error(&self, what: &str) -> StoreError {
        StoreError::transient(what).at(self.dialer.address())
    }

    fn current(&self) -> Arc<Connection> {
        let failovers = self.dialer.failovers();
        let mut current = locked(&self.current);
        // A dial into a black hole would keep service away for a whole timeout after the outage.
        let is_stuck = |old: &Connection| {
            Timestamp::now() - old.dialled > LONGEST_PAUSE && self.breaker.is_failing()
        };
        current.take_if(|old| {
            old.failovers != failovers
                || old
                    .dial
                    .peek()
                    .map_or_else(|| is_stuck(old), Result::is_err)
        });
        let connect = || {
            let dialer = self.dialer.clone();
            let dial = async move { dialer.connect().await }.boxed().shared();
            let (dialled, (_in_use, unused)) = (dial.clone(), oneshot::channel());
            let dialer = self.dialer.clone();
            tokio::spawn(async move {
                // It must go on if its callers leave, or the next one would find its time used up.
                if let Ok(opened) = dialled.await {
                    tokio::select! {
                        _ = unused => {}
                        () = opened.session.keep_up(opened.connection, dialer.address()) => {}
                    }
                }
            });
            Arc::new(Connection {
                id: ConnectionId(self.dials.fetch_add(1, Relaxed)),
                dial,
                _in_use,
                failovers,
                last_reply: Mutex::new(Timestamp::START),
                dialled: Timestamp::now(),
            })
        };
        current.get_or_insert_with(connect).clone()
    }

    fn retire(&self, old: &Arc<Connection>) {
        locked(&self.current).take_if(|current| Arc::ptr_eq(current, old));
        self.trouble.notify_one();
    }

    /// The connection that the next request would take, if one is open.
    pub(crate) fn id(&self) -> Option<ConnectionId> {
        let (failovers, current) = (self.dialer.failovers(), locked(&self.current));
        let is_open = |one: &&Arc<Connection>| one.failovers == failovers && one.is_open();
        current.as_ref().filter(is_open).map(|open| open.id)
    }

    /// The same, dialling one if need be. A slow dial counts, unless a later one has overtaken it.
    pub(crate) async fn open(&self) -> Result<ConnectionId, StoreError> {
        let connection = self.current();
        if !connection.is_open() {
            let dialled = connection.dial.clone().await;
            dialled.inspect_err(|_| self.retire(&connection))?;
            self.reinstate(&connection);
        }
        Ok(self.current().id)
    }

    /// The `run_id` that the server gave in the handshake of the present connection.
    pub(crate) async fn run_id(&self) -> Result<Option<String>, StoreError> {
        Ok(self.current().dial.clone().await?.identity.run_id)
    }

    /// Takes back a connection that was only slow, unless another has opened.
    fn reinstate(&self, old: &Arc<Connection>) {
        let mut current = locked(&self.current);
        if !current.as_ref().is_some_and(|next| next.is_open()) {
            *current = Some(old.clone());
        }
    }

    /// Lets go of the connection. A later call opens a new one.
    pub(crate) fn disconnect(&self) {
        *locked(&self.current) = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_waits_past_its_limit_only_while_earlier_replies_come_and_until_its_deadline()
    {
        let limit = Duration::from_millis(100);
        let connection = Connection {
            id: ConnectionId(0),
            dial: std::future::pending().boxed().shared(),
            _in_use: oneshot::channel().0,
            failovers: 0,
            last_reply: Mutex::new(Timestamp::START),
            dialled: Timestamp::START,
        };
        let behind = async |others: u32| {
            for _ in 0..others {
                *locked(&connection.last_reply) = Timestamp::now();
                tokio::time::sleep(limit / 10).await;
            }
        };
        let never = Timestamp::now() + Duration::MAX;
        let patient = connection.unless_silent(limit, never, behind(30));
        assert_eq!(patient.await, Some(()));
        let silent = connection.unless_silent(limit, never, std::future::pending::<()>());
        assert_eq!(silent.await, None);
        let late = connection.unless_silent(limit, Timestamp::now() + 2 * limit, behind(3000));
        assert_eq!(late.await, None);
    }
}
