//! One primary, and how a script is called on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use redis::{Cmd, Value};
use tokio::sync::Notify;

use super::dialer::Dialer;
use super::direct::DirectSocket;
use super::reconnecting::{Failure, Message, ReconnectingConnection};
use crate::protocol::StoreError;
use crate::store::gate::{Gate, Terms};
use crate::store::redis::encode::millis;
use crate::store::redis::script::Script;
use crate::store::redis::{errors, info, script};
use crate::trust::Rules;

pub(crate) struct Node {
    pub(crate) dialer: Arc<Dialer>,
    timeout: Duration,
    pub(crate) commands: ReconnectingConnection,
    /// For WAIT, which blocks its connection.
    pub(crate) confirmations: ReconnectingConnection,
    /// For the WAIT of a beat, which must not wait behind those.
    pub(crate) acknowledgements: ReconnectingConnection,
    pub(crate) direct: DirectSocket,
    pub(crate) gate: Arc<Gate>,
    /// As the latest call that asked has seen it.
    evictions: AtomicU64,
}

/// How to send a call.
#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    /// A connection that is silent for this long is replaced.
    pub(crate) patience: Duration,
    /// The call counts only once this many replicas have its writes.
    pub(crate) replicas: u32,
    /// A migrating slot's old owner has sent it here.
    pub(crate) asking: bool,
    pub(crate) terms: Terms,
}

impl Delivery {
    pub(crate) fn plain(patience: Duration) -> Self {
        Self {
            patience,
            replicas: 0,
            asking: false,
            terms: Terms::default(),
        }
    }
}

impl Node {
    /// Connections open on first use. `trouble` is told whenever one is given up.
    pub(crate) fn new(
        dialer: Dialer,
        timeout: Duration,
        rules: Rules,
        trouble: &Arc<Notify>,
    ) -> Arc<Self> {
        let dialer = Arc::new(dialer);
        Arc::new(Self {
            commands: ReconnectingConnection::new(&dialer, timeout, trouble),
            confirmations: ReconnectingConnection::new(&dialer, timeout, trouble),
            acknowledgements: ReconnectingConnection::new(&dialer, timeout, &Arc::default()),
            direct: DirectSocket::default(),
            gate: Arc::new(Gate::new(rules)),
            evictions: AtomicU64::new(0),
            dialer,
            timeout,
        })
    }

    pub(crate) fn connection(&self, delivery: Delivery) -> &ReconnectingConnection {
        if delivery.replicas > 0 {
            &self.confirmations
        } else {
            &self.commands
        }
    }

    /// Sends `evalsha`, and then the script's text if the server has not cached it.
    pub(crate) async fn call(
        &self,
        script: &Script,
        evalsha: &Cmd,
        delivery: Delivery,
    ) -> Result<Value, Failure> {
        match self.deliver(evalsha, delivery).await {
            Err(failure) if failure.code() == Some("NOSCRIPT") => {
                let eval = script::with_text(script, evalsha);
                self.deliver(&eval, delivery).await
            }
            reply => reply,
        }
    }

    async fn deliver(&self, call: &Cmd, delivery: Delivery) -> Result<Value, Failure> {
        if delivery.replicas == 0 && !delivery.asking && !delivery.terms.counts_evictions {
            let (message, connection) = (Message::Command(call), delivery.terms.connection);
            return self
                .commands
                .send(message, delivery.patience, connection)
                .await;
        }
        Box::pin(self.deliver_in_pipeline(call, delivery)).await
    }

    /// ASKING holds for the next command of its connection only, and WAIT counts the writes of its own.
    async fn deliver_in_pipeline(&self, call: &Cmd, delivery: Delivery) -> Result<Value, Failure> {
        let (mut pipeline, mut patience) = (redis::pipe(), delivery.patience);
        if delivery.asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(call.clone());
        let wanted = delivery.replicas;
        if wanted > 0 {
            // Up to half the lease, and soon enough to be answered within the timeout.
            let wait = (patience * 2).min(self.timeout / 2);
            pipeline.cmd("WAIT").arg(wanted).arg(millis(wait));
            patience += wait;
        }
        if delivery.terms.counts_evictions {
            pipeline.cmd("INFO").arg("stats");
        }
        let connection = self.connection(delivery);
        let replies = connection
            .send(
                Message::Pipeline(&pipeline),
                patience,
                delivery.terms.connection,
            )
            .await?;
        let mut replies = replies.into_sequence().unwrap_or_default();
        if let Some(stats) = replies.pop_if(|_| delivery.terms.counts_evictions) {
            self.evictions
                .store(info::evictions(&stats).unwrap_or(0), Relaxed);
        }
        let mut replies = replies.into_iter().skip(delivery.asking.into());
        let error = match (replies.next(), replies.next()) {
            (Some(reply), None) => return Ok(reply),
            (Some(reply), Some(Value::Int(count))) if count >= wanted.into() => return Ok(reply),
            (_, Some(Value::Int(count))) => StoreError::transient(format_args!(
                "{}: {count} of {wanted} replicas confirmed it in time",
                self.dialer.address()
            )),
            _ => errors::garbled(),
        };
        Err(Failure::Other(error))
    }

    /// Sends a command that is no script call.
    pub(crate) async fn send(&self, command: &Cmd) -> Result<Value, Failure> {
        let message = Message::Command(command);
        self.commands.send(message, self.timeout, None).await
    }

    pub(crate) fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    pub(crate) fn error(&self, failure: Failure) -> StoreError {
        match failure {
            Failure::Refused(error) => errors::of(&error, &self.dialer.address()),
            Failure::Other(error) => error,
        }
    }

    pub(crate) fn disconnect(&self) {
        self.commands.disconnect();
        self.confirmations.disconnect();
        self.acknowledgements.disconnect();
    }
}
