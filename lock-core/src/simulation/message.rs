//! What travels between a process and a server.

use std::fmt;
use std::rc::Rc;

use redis::{Arg, Cmd, Value};
use tokio::sync::oneshot;

use crate::protocol::StoreError;

pub(super) type Reply = Result<Value, StoreError>;

pub(super) struct Message {
    pub(super) process: usize,
    pub(super) server: usize,
    pub(super) body: Body,
}

pub(super) enum Body {
    Request {
        call: Rc<Cmd>,
        /// `WAIT` follows it.
        awaits_replica: bool,
        /// A repeat has nobody to reply to.
        reply_to: Option<oneshot::Sender<Reply>>,
    },
    Reply(oneshot::Sender<Reply>, Reply),
    Notice(Vec<u8>),
    /// No message, but a caller's next step, whose order among them a walk chooses.
    Turn(oneshot::Sender<()>),
}

impl Message {
    /// A second copy. A connection never gives a reply twice.
    pub(super) fn repeat(&self) -> Option<Self> {
        let body = match &self.body {
            Body::Request { call, .. } => Body::Request {
                call: call.clone(),
                awaits_replica: false,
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
    Ok(redis::parse_redis_value(format!("-{text}\r\n").as_bytes()).unwrap())
}

pub(super) fn refusal() -> Reply {
    Err(StoreError::transient("connection refused"))
}

pub(super) fn words(call: &Cmd) -> Vec<&[u8]> {
    let word = |argument| match argument {
        Arg::Simple(word) => Some(word),
        _ => None,
    };
    call.args_iter().filter_map(word).collect()
}

impl fmt::Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            process, server, ..
        } = self;
        match &self.body {
            Body::Request { call, .. } => {
                let words = words(call).into_iter().skip(3);
                let words = words.filter(|word| !word.contains(&0xff));
                let words = Vec::from_iter(words.map(String::from_utf8_lossy)).join(", ");
                write!(formatter, "p{process} -> s{server}: {words}")
            }
            Body::Reply(_, Ok(reply)) => write!(formatter, "p{process} <- s{server}: {reply:?}"),
            Body::Reply(_, Err(error)) => write!(formatter, "p{process} <- s{server}: {error}"),
            Body::Notice(text) => {
                let text = text.escape_ascii();
                write!(formatter, "p{process} <- s{server}: notice {text}")
            }
            Body::Turn(_) => write!(formatter, "p{process} goes on"),
        }
    }
}
