//! One primary, and how a script is called on it.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Value};
use tokio::sync::Notify;

use super::dial::Dialer;
use super::encode::millis;
use super::fault;
use super::link::{Failure, Link, Message};
use super::script::{self, Script};
use crate::store::Fault;

pub(crate) struct Node {
    pub(crate) dialer: Arc<Dialer>,
    timeout: Duration,
    pub(super) commands: Link,
    /// For WAIT, which blocks its connection.
    pub(super) confirmations: Link,
}

/// How to send a call.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    /// A connection that is silent for this long is replaced.
    pub(super) patience: Duration,
    /// The call counts only once this many replicas have its writes.
    pub(super) replicas: u32,
    /// A migrating slot's old owner has sent it here.
    pub(super) asking: bool,
}

impl Delivery {
    pub(super) fn plain(patience: Duration) -> Self {
        Self {
            patience,
            replicas: 0,
            asking: false,
        }
    }
}

impl Node {
    /// Connections open on first use. `trouble` is told whenever one is given up.
    pub(super) fn new(dialer: Dialer, timeout: Duration, trouble: &Arc<Notify>) -> Arc<Self> {
        let dialer = Arc::new(dialer);
        Arc::new(Self {
            commands: Link::new(&dialer, timeout, trouble),
            confirmations: Link::new(&dialer, timeout, trouble),
            dialer,
            timeout,
        })
    }

    pub(super) fn link(&self, delivery: Delivery) -> &Link {
        if delivery.replicas > 0 {
            &self.confirmations
        } else {
            &self.commands
        }
    }

    /// Sends `evalsha`, and then the script's text if the server has not cached it.
    pub(super) async fn call(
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
        if delivery.replicas == 0 && !delivery.asking {
            let message = Message::One(call);
            return self.commands.send(message, delivery.patience).await;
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
        let link = self.link(delivery);
        let replies = link.send(Message::Several(&pipeline), patience).await?;
        let replies = replies.into_sequence().unwrap_or_default();
        let mut replies = replies.into_iter().skip(delivery.asking.into());
        let fault = match (replies.next(), replies.next()) {
            (Some(reply), None) => return Ok(reply),
            (Some(reply), Some(Value::Int(count))) if count >= wanted.into() => return Ok(reply),
            (_, Some(Value::Int(count))) => Fault::passing(format_args!(
                "{}: {count} of {wanted} replicas confirmed it in time",
                self.dialer.address()
            )),
            _ => fault::garbled(),
        };
        Err(Failure::Other(fault))
    }

    /// Sends a command that is no script call.
    pub(super) async fn send(&self, command: &Cmd) -> Result<Value, Failure> {
        let message = Message::One(command);
        self.commands.send(message, self.timeout).await
    }

    pub(super) fn fault(&self, failure: Failure) -> Fault {
        match failure {
            Failure::Refused(error) => fault::of(&error, &self.dialer.address()),
            Failure::Other(fault) => fault,
        }
    }

    pub(super) fn disconnect(&self) {
        self.commands.disconnect();
        self.confirmations.disconnect();
    }
}
