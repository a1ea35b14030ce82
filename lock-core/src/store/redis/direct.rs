//! Sending a batch on a node's direct socket, and making sense of what comes back.
//!
//! That saves the thread switches to and from the driver, and makes a lone task about 1.5 times as fast.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use redis::Value;

use super::connection::{Availability, Call, Heard, Node, TICK, Turn, resp::Packed};
use super::encode::Queues;
use super::shortcut::Reply;
use super::{Redis, push};
use crate::model::{Name, Trust};
use crate::protocol::{Action, Batch, Notice, Queueing, Request, StoreError, outage_in};
use crate::trust::ConnectionId;
use crate::util::Timestamp;

/// A shorter lease could run out while its grant lies unread.
const SHORTEST_LEASE: Duration = TICK.saturating_mul(4);

/// How a client's only round can go.
pub(crate) enum Route {
    Direct(Lane),
    /// By the driver, which should also [tend](Redis::tend_direct_socket) this node's socket.
    WantsSocket(Arc<Node>),
    Driver,
}

/// A direct socket that is free, to a primary whose grants count.
pub(crate) struct Lane {
    node: Arc<Node>,
    connection: ConnectionId,
    failovers: u64,
    trust: Trust,
    is_subscribed: bool,
}

/// A caller's duty to read a direct socket.
pub(crate) struct Receipt(Arc<Node>, Turn);

impl Receipt {
    /// Leaves the rest to the driver.
    pub(crate) fn leave(self) {
        self.0.direct.leave(self.1);
    }
}

/// What has come from a direct socket.
pub(crate) enum DirectReply {
    Reply(Batch, Reply),
    Notice(Notice),
}

impl Redis {
    pub(crate) fn route_for(&self, name: &Name, now: Timestamp) -> Route {
        let route = || {
            let node = self.node_for(name).ok()?;
            let failovers = node.dialer.failovers();
            let (connection, trust) = self.shortcut_to(&node, name, now)?;
            match node.direct.availability(now) {
                Availability::Free { is_subscribed } => Some(Route::Direct(Lane {
                    node,
                    connection,
                    failovers,
                    trust,
                    is_subscribed,
                })),
                Availability::Wanted => Some(Route::WantsSocket(node)),
                Availability::Unavailable => None,
            }
        };
        route().unwrap_or(Route::Driver)
    }

    /// Gives the batch back if it was not sent.
    pub(crate) fn send_directly(&self, lane: Lane, batch: Batch) -> Result<Receipt, Batch> {
        let Lane { node, trust, .. } = lane;
        if batch.requests.iter().any(is_urgent) {
            return Err(batch);
        }
        let awaits_push = lane.is_subscribed && is_lone_offer(&batch.requests);
        let queues = if awaits_push {
            Queues::PushedToSender
        } else {
            Queues::Declared
        };
        let mut packed = Packed::new();
        self.add_commands(&mut packed, (&batch, &trust), queues);
        let call = Call {
            batch,
            trust,
            failovers: lane.failovers,
        };
        let on_astray = || node.dialer.found_demoted();
        let turn = (node.direct).send(&packed, call, lane.connection, awaits_push, on_astray)?;
        Ok(Receipt(node, turn))
    }

    /// Waits for what arrives next for `receipt`. `None` once there is no more for its caller to read.
    pub(crate) fn poll_directly(
        &self,
        cx: &mut Context<'_>,
        Receipt(node, turn): &Receipt,
    ) -> Poll<Option<DirectReply>> {
        while let Some(heard) = ready!(node.direct.poll(cx, *turn)) {
            if let Some(reply) = self.interpret(node, heard) {
                return Poll::Ready(Some(reply));
            }
        }
        Poll::Ready(None)
    }

    /// Opens the socket of `node`, and looks after it until it closes.
    pub(crate) async fn tend_direct_socket(&self, node: &Node, deliver: impl Fn(DirectReply)) {
        // It is open at first only if this task was started anew.
        if !node.direct.is_open()
            && let Some(beside) = node.commands.id()
            && let Ok(server) = node.dialer.server().await
        {
            let channel = self
                .subscriber
                .direct_channel()
                .filter(|_| !server.is_proxy);
            // The usual way goes on, and reports whatever is wrong.
            let _ = node.direct.open(&server, beside, channel.as_deref()).await;
        }
        let deliver = |heard| self.interpret(node, heard).into_iter().for_each(&deliver);
        let connection = || node.commands.id();
        node.direct.tend(self.timeout, connection, deliver).await;
    }

    fn interpret(&self, node: &Node, heard: Heard) -> Option<DirectReply> {
        let (
            Call {
                batch,
                trust,
                failovers,
            },
            mut values,
        ) = match heard {
            Heard::Message(text) => {
                return push::notice(&self.encoder.layout, &text).map(DirectReply::Notice);
            }
            Heard::Reply(call, values) => (call, values),
        };
        // An old primary may go on granting for seconds, so its answers count for nothing.
        if node.dialer.failovers() != failovers {
            values = Err(StoreError::transient("the primary changed").after_sending());
        }
        let values = values.map_err(|error| error.at(node.dialer.address()));
        let is_refused =
            matches!(&values, Ok((Value::ServerError(error), _)) if !self.is_routine(error.code()));
        let reply = self.read_reply(node, &batch.requests, &trust, values);
        // The usual way notices an outage, a new primary or a new password.
        if is_refused
            || matches!(&reply, Reply::Answered(outcomes) if outage_in(outcomes).is_some())
        {
            node.direct.give_up();
        }
        Some(DirectReply::Reply(batch, reply))
    }
}

fn is_urgent(request: &Request) -> bool {
    matches!(request.action, Action::Acquire { lease, .. } if lease < SHORTEST_LEASE)
}

/// Whether it is the offer of a key's only waiter to take a pushed grant.
fn is_lone_offer(requests: &[Request]) -> bool {
    let [Request { action, .. }] = requests else {
        return false;
    };
    matches!(
        action,
        Action::Acquire {
            tokens: 1,
            queueing: Queueing::Queue {
                secret: Some(_),
                ..
            },
            ..
        }
    )
}
