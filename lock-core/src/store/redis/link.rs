//! A command connection that replaces itself when it breaks, goes silent or loses its primary.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::{Cmd, Pipeline, RedisError, RedisResult, Value};

use super::dial::{Connection, Dialer, Resend};
use super::fault;
use crate::locked;
use crate::moment::Moment;
use crate::store::Fault;

/// While one node is down, the others are dialled anew no more often than this.
const CLUSTER_REDIAL: Duration = Duration::from_millis(500);

/// One attempt to connect, which all calls of the moment share.
type Dial = Shared<BoxFuture<'static, Result<Connection, Fault>>>;

#[derive(Clone, Copy)]
pub(super) enum Message<'a> {
    One(&'a Cmd),
    Several(&'a Pipeline),
}

pub(super) enum Failure {
    /// The server answered with an error.
    Refused(RedisError),
    Other(Fault),
}

impl Failure {
    pub(super) fn code(&self) -> Option<&str> {
        match self {
            Self::Refused(error) => error.code(),
            Self::Other(_) => None,
        }
    }
}

pub(super) struct Link {
    dialer: Arc<Dialer>,
    resend: Resend,
    timeout: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    current: Option<Current>,
    /// A Cluster connection in the making. Until it is ready, the old one serves the healthy nodes.
    next: Option<Dial>,
    last_redial: Option<Moment>,
    generation: u64,
}

#[derive(Clone)]
struct Current {
    dial: Dial,
    generation: u64,
    failovers: u64,
    /// When a single server last answered on it.
    heard: Arc<Mutex<Moment>>,
}

impl Current {
    /// Awaits `reply` until the connection has been silent for `limit`. A server answers in order, so
    /// while earlier replies come this one is only queued, and sending it again would add to the load.
    async fn unless_silent<T>(&self, limit: Duration, reply: impl Future<Output = T>) -> Option<T> {
        let silence = async {
            let mut since = Moment::now();
            loop {
                tokio::time::sleep_until((since + limit).instant()).await;
                // After a pause of this thread, replies may have arrived unread.
                tokio::task::yield_now().await;
                let heard = *locked(&self.heard);
                if heard <= since {
                    return;
                }
                since = heard;
            }
        };
        tokio::select! {
        biased;
        reply = reply => Some(reply),
        () = silence => None,
        }
    }
}

impl Link {
    pub(super) fn new(dialer: &Arc<Dialer>, resend: Resend, timeout: Duration) -> Self {
        Self {
            dialer: dialer.clone(),
            resend,
            timeout,
            state: Mutex::default(),
        }
    }

    /// Sends `message`. After a silence of `patience`, later calls get a new connection, while this one waits on.
    pub(super) async fn send(
        &self,
        message: Message<'_>,
        patience: Duration,
    ) -> Result<Value, Failure> {
        let mut current = self.current();
        let mut result = self.send_on(&current, message, patience).await;
        if result.is_none() {
            current = self.current();
            result = self.send_on(&current, message, patience).await;
        }
        result.unwrap_or_else(|| Err(Failure::Other(self.fault("the connection was closed"))))
    }

    /// Returns `None` if the connection had closed before, so that nothing was sent.
    async fn send_on(
        &self,
        current: &Current,
        message: Message<'_>,
        patience: Duration,
    ) -> Option<Result<Value, Failure>> {
        let mut exchange = pin!(self.exchange(current, message));
        let answer = async {
            if patience < self.timeout {
                match current.unless_silent(patience, &mut exchange).await {
                    Some(result) => return result,
                    None => self.retire(current),
                }
            }
            exchange.await
        };
        // An old primary may go on granting for seconds, so its answers count for nothing.
        let result = tokio::select! {
            biased;
            () = self.dialer.failover_after(current.failovers) => {
                Some(Err(Failure::Other(self.fault("the primary changed").after_sending())))
            }
            result = answer => result,
        };
        let healthy = match &result {
            Some(Ok(_)) => true,
            // A server that has since been given a password needs a new login.
            Some(Err(Failure::Refused(error))) => error.code() != Some("NOAUTH"),
            Some(Err(Failure::Other(_))) | None => false,
        };
        if !healthy {
            self.retire(current);
        }
        result
    }

    async fn exchange(
        &self,
        current: &Current,
        message: Message<'_>,
    ) -> Option<Result<Value, Failure>> {
        let mut connection = match current.dial.clone().await {
            Ok(connection) => connection,
            Err(fault) => return Some(Err(Failure::Other(fault))),
        };
        let single = matches!(connection, Connection::Server(_));
        let mut reply = pin!(async {
            match message {
                Message::One(command) => connection.send(command).await,
                Message::Several(pipeline) => connection.send_all(pipeline).await,
            }
        });
        // The connection's task runs on this thread, so a result at the first poll is no reply.
        if (&mut reply).now_or_never().is_some() {
            return None;
        }
        Some(match current.unless_silent(self.timeout, reply).await {
            Some(reply) => {
                // One node of a Cluster says nothing about another.
                if single {
                    *locked(&current.heard) = Moment::now();
                }
                self.sort(reply)
            }
            None => Err(Failure::Other(
                self.fault(Fault::timeout(self.timeout)).after_sending(),
            )),
        })
    }

    fn sort(&self, reply: RedisResult<Value>) -> Result<Value, Failure> {
        reply.map_err(|error| match error.code() {
            Some(_) => Failure::Refused(error),
            None => Failure::Other(fault::of(&error, &self.dialer.address())),
        })
    }

    fn fault(&self, what: impl std::fmt::Display) -> Fault {
        Fault::passing(format_args!("{}: {what}", self.dialer.address()))
    }

    fn dial(&self) -> Dial {
        let (dialer, resend) = (self.dialer.clone(), self.resend);
        async move { dialer.connect(resend).await }.boxed().shared()
    }

    fn current(&self) -> Current {
        let failovers = self.dialer.failovers();
        let mut state = locked(&self.state);
        let next = state.next.take_if(|next| next.peek().is_some());
        let next = next.filter(|next| matches!(next.peek(), Some(Ok(_))));
        match &state.current {
            Some(current) if next.is_none() && current.failovers == failovers => current.clone(),
            _ => {
                state.generation += 1;
                let dial = next.unwrap_or_else(|| self.dial());
                let current = Current {
                    dial,
                    generation: state.generation,
                    failovers,
                    heard: Arc::new(Mutex::new(Moment::START)),
                };
                state.current.insert(current).clone()
            }
        }
    }

    fn retire(&self, old: &Current) {
        let mut state = locked(&self.state);
        if state.generation != old.generation {
            return;
        }
        if !matches!(old.dial.peek(), Some(Ok(Connection::Cluster(_)))) {
            state.current = None;
        } else if state.next.is_none()
            && state
                .last_redial
                .is_none_or(|last| Moment::now() - last > CLUSTER_REDIAL)
        {
            state.last_redial = Some(Moment::now());
            tokio::spawn(state.next.insert(self.dial()).clone());
        }
    }

    /// Lets go of the connection. A later call opens a new one.
    pub(super) fn disconnect(&self) {
        let mut state = locked(&self.state);
        (state.current, state.next) = (None, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_waits_past_its_limit_only_while_earlier_replies_come() {
        let limit = Duration::from_millis(100);
        let current = Current {
            dial: std::future::pending().boxed().shared(),
            generation: 0,
            failovers: 0,
            heard: Arc::new(Mutex::new(Moment::START)),
        };
        let behind_others = async {
            for _ in 0..30 {
                *locked(&current.heard) = Moment::now();
                tokio::time::sleep(limit / 10).await;
            }
        };
        assert_eq!(current.unless_silent(limit, behind_others).await, Some(()));
        let never = std::future::pending::<()>();
        assert_eq!(current.unless_silent(limit, never).await, None);
    }
}
