//! The servers of a deployment, and which of them each process talks to.

use std::time::Duration;

use fastrand::Rng;
use redis_model::Server;

use super::host::Clock;
use super::message::{self, Body, Message};
use super::plan::{Plan, Shape};
use super::rules::pushes;
use super::stored;

pub(super) struct Node {
    pub(super) data: Server,
    pub(super) clock: Clock,
    pub(super) is_down: bool,
}

impl Node {
    /// Its data, with the clock set.
    pub(super) fn at(&mut self, now: Duration) -> &mut Server {
        self.data.set_time(self.clock.read(now));
        &mut self.data
    }
}

pub(super) struct Site {
    shape: Shape,
    pub(super) nodes: Vec<Node>,
    /// Of a primary and its replica, which is the primary.
    pub(super) primary: usize,
    pub(super) replica: Replica,
    /// The replica gets nothing until then.
    pub(super) lags_until: Duration,
    /// The replies that `WAIT` holds back.
    pub(super) unconfirmed: Vec<Message>,
    /// The latest time that a script has seen, on any server.
    latest_time: Duration,
}

/// What the server beside the primary is.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Replica {
    Following,
    /// The old primary, which goes on serving these processes.
    Deposed(Vec<usize>),
    /// The old primary, which has yet to get its first copy.
    Joining,
}

impl Site {
    pub(super) fn new(plan: &Plan, dice: &mut Rng) -> Self {
        let node = |_| Node {
            data: Server::default(),
            clock: plan.draw_wall_clock(dice),
            is_down: false,
        };
        Self {
            shape: plan.shape,
            nodes: (0..plan.shape.servers()).map(node).collect(),
            primary: 0,
            replica: Replica::Following,
            lags_until: Duration::ZERO,
            unconfirmed: Vec::new(),
            latest_time: Duration::ZERO,
        }
    }

    /// Where a process that has no quorum sends its requests.
    pub(super) fn primary_for(&self, process: usize) -> usize {
        match &self.replica {
            Replica::Deposed(left_behind) if left_behind.contains(&process) => 1 - self.primary,
            _ => self.primary,
        }
    }

    pub(super) fn is_deposed(&self, server: usize) -> bool {
        server != self.primary && matches!(self.replica, Replica::Deposed(_))
    }

    /// The servers whose data counts.
    pub(super) fn primaries(&self) -> std::ops::Range<usize> {
        match self.shape {
            Shape::Quorum(servers) => 0..servers,
            _ => self.primary..self.primary + 1,
        }
    }

    /// Runs a request, and adds its reply and its notices to `outbox`.
    pub(super) fn serve(&mut self, now: Duration, request: Message, outbox: &mut Vec<Message>) {
        let (server, sender) = (request.server, request.process);
        let Body::Request {
            call,
            awaits_replica,
            ..
        } = &request.body
        else {
            unreachable!("only requests go to a server");
        };
        if self.nodes[server].is_down {
            return outbox.extend(request.answer(message::refusal()));
        }
        if !self.primaries().contains(&server) && !self.is_deposed(server) {
            let error =
                message::server_error("READONLY You can't write against a read only replica.");
            return outbox.extend(request.answer(error));
        }
        let reply = stored::execute(self.nodes[server].at(now), &message::words(call));
        match (*awaits_replica, self.is_deposed(server)) {
            (false, _) => outbox.extend(request.answer(Ok(reply))),
            (true, false) => self.unconfirmed.extend(request.answer(Ok(reply))),
            (true, true) => {}
        }
        let first_notice = outbox.len();
        self.publish(server, outbox);

        let node = &mut self.nodes[server];
        let time = node.clock.read(now);
        self.latest_time = self.latest_time.max(time);
        for notice in &outbox[first_notice..] {
            // The sender's own waiter may have taken its whole lease in the same call.
            if let (Body::Notice(text), true) = (&notice.body, notice.process != sender) {
                pushes::check_length(&mut node.data, text, self.latest_time - time);
            }
        }
    }

    /// Adds what a server has published to `outbox`, for the processes that listen there.
    pub(super) fn publish(&mut self, server: usize, outbox: &mut Vec<Message>) {
        for (channel, text) in self.nodes[server].data.take_published() {
            // No simulated caller waits for a latch.
            let Some(process) = stored::process_in(str::from_utf8(&channel).unwrap()) else {
                continue;
            };
            pushes::check_counted(&mut self.nodes[server].data, &text);
            if matches!(self.shape, Shape::Quorum(_)) || self.primary_for(process) == server {
                let body = Body::Notice(text);
                outbox.push(Message {
                    process,
                    server,
                    body,
                });
            }
        }
    }
}
