//! What travels between a process and a server.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use redis::{Cmd, Value};
use tokio::sync::oneshot;

use super::stored::words;
use super::view::View;
use crate::protocol::{Request, StoreError};
use crate::trust::Facts;

pub(super) type Reply = Result<Answer, StoreError>;

pub(super) struct Message {
    pub(super) process: usize,
    pub(super) server: usize,
    /// It serves the gate, and is about no lock.
    pub(super) is_upkeep: bool,
    pub(super) body: Body,
}

pub(super) enum Body {
    Request {
        call: Rc<Call>,
        /// The server's when the connection was made.
        session: u64,
        /// A repeat has nobody to reply to.
        reply_to: Option<oneshot::Sender<Reply>>,
    },
    Reply(oneshot::Sender<Reply>, Reply),
    Notice(Vec<u8>),
    /// No message, but a caller's next step, whose order among them a walk chooses.
    Turn(oneshot::Sender<()>),
}

/// The commands of one pipeline.
#[derive(Default)]
pub(super) struct Call {
    pub(super) script: Option<Cmd>,
    /// `WAIT` follows the script: for so many replicas, and so long at most.
    pub(super) wait: Option<(usize, Duration)>,
    /// `INFO` follows `WAIT`, or else comes first.
    pub(super) wants_facts: bool,
    /// For the rules: those that the script carries.
    pub(super) requests: Vec<Request>,
    /// For the rules: a client that never knew the marker makes a new one, and sees no reason for a grace.
    pub(super) is_strangers_marker: bool,
}

impl From<Cmd> for Call {
    fn from(script: Cmd) -> Self {
        Self {
            script: Some(script),
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub(super) struct Answer {
    pub(super) value: Value,
    pub(super) facts: Option<Box<Facts>>,
    pub(super) view: View,
    pub(super) evictions: u64,
    pub(super) was_flushed: bool,
    /// The reply to `WAIT`.
    pub(super) copies: usize,
    /// For the rules: the server forgot locks less than a grace ago.
    pub(super) is_too_soon: bool,
}

impl Message {
    pub(super) fn new(process: usize, server: usize, body: Body) -> Self {
        Self {
            process,
            server,
            is_upkeep: false,
            body,
        }
    }

    /// A second copy. A connection never gives a reply twice.
    pub(super) fn repeat(&self) -> Option<Self> {
        let body = match &self.body {
            Body::Request { call, session, .. } => Body::Request {
                call: call.clone(),
                session: *session,
                reply_to: None,
            },
            Body::Notice(text) => Body::Notice(text.clone()),
            Body::Reply(..) | Body::Turn(_) => return None,
        };
        Some(Self { body, ..*self })
    }

    /// The reply to this request, or another reply in place of this one.
    pub(super) fn answer(self, reply: Reply) -> Option<Self> {
        let to = match self.body {
            Body::Request { reply_to, .. } => reply_to?,
            Body::Reply(to, _) => to,
            Body::Notice(_) | Body::Turn(_) => return None,
        };
        let body = Body::Reply(to, reply);
        Some(Self { body, ..self })
    }
}

pub(super) fn server_error(text: &str) -> Reply {
    Ok(Answer {
        value: redis::parse_redis_value(format!("-{text}\r\n").as_bytes()).unwrap(),
        ..Answer::default()
    })
}

pub(super) fn refusal() -> Reply {
    Err(StoreError::transient("connection refused"))
}

impl fmt::Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            process, server, ..
        } = self;
        match &self.body {
            Body::Request { call, .. } => {
                let words = call.script.iter().flat_map(words).skip(3);
                let words = words.filter(|word| self.is_upkeep || !word.contains(&0xff));
                let mut words = Vec::from_iter(words.map(String::from_utf8_lossy));
                words.extend(call.wait.map(|_| "WAIT".into()));
                words.extend(call.wants_facts.then(|| "INFO".into()));
                write!(formatter, "p{process} -> s{server}: {}", words.join(", "))
            }
            Body::Reply(_, Ok(Answer { value, facts, .. })) => {
                write!(formatter, "p{process} <- s{server}: {value:?}")?;
                facts.iter().try_for_each(|facts| {
                    let (run, offset, replicas) = (&facts.run_id, facts.offset, &facts.replicas);
                    write!(formatter, " from {run} at {offset}, with {replicas:?}")
                })
            }
            Body::Reply(_, Err(error)) => write!(formatter, "p{process} <- s{server}: {error}"),
            Body::Notice(text) => {
                let text = text.escape_ascii();
                write!(formatter, "p{process} <- s{server}: notice {text}")
            }
            Body::Turn(_) => write!(formatter, "p{process} goes on"),
        }
    }
}
