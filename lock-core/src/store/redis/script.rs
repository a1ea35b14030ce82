//! The wire form of the Lua scripts: requests to arguments, and replies to outcomes.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use redis::{Cmd, RedisWrite, Value};

use super::fault;
use super::layout::{Layout, Shard};
use crate::moment::Moment;
use crate::store::{Action, Busy, Fault, Outcome, Place, Request, Tokens, Turn, all_failed};
use crate::terms::Kind;

pub(crate) struct Script {
    pub(crate) text: &'static str,
    pub(crate) sha: String,
}

impl Script {
    fn new(text: &'static str) -> Self {
        let sha = sha1_smol::Sha1::from(text).hexdigest();
        Self { text, sha }
    }
}

pub(super) static BATCH: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::BATCH));
pub(super) static INSPECT: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::INSPECT));
pub(super) static FORCE_RELEASE: LazyLock<Script> =
    LazyLock::new(|| Script::new(lock_scripts::FORCE_RELEASE));

pub(crate) fn scripts() -> [&'static Script; 3] {
    [&BATCH, &INSPECT, &FORCE_RELEASE]
}

/// The same call with the script's text, for a node that has not cached it.
pub(super) fn with_text(script: &Script, evalsha: &Cmd) -> Cmd {
    let mut eval = redis::cmd("EVAL");
    eval.arg(script.text);
    for argument in evalsha.args_iter().skip(2) {
        if let redis::Arg::Simple(bytes) = argument {
            eval.arg(bytes);
        }
    }
    eval
}

/// Whose clock orders the queues.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    /// The server's, at arrival.
    Arrival,
    /// This client's, which read `wall` at `at`. The nodes of a quorum then agree on who is next.
    Client { wall: SystemTime, at: Moment },
}

impl Order {
    pub(crate) fn by_this_clock() -> Self {
        Self::Client {
            wall: SystemTime::now(),
            at: Moment::now(),
        }
    }

    fn arrival(self, place: Place) -> u128 {
        let Self::Client { wall, at } = self else {
            return 0;
        };
        let wall = wall
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        wall.saturating_sub(at - place.since).as_micros().max(1)
    }
}

/// Whether releases declare their queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queues {
    Declared,
    /// A migrating slot serves a script only if all its keys exist, and most queues don't.
    LeftOut,
}

/// Builds script calls for one client.
#[derive(Debug)]
pub(super) struct Encoder {
    pub(super) layout: Layout,
    client: String,
    /// Who else is told of releases.
    pub(super) others: &'static str,
}

const NOBODY: &str = "nobody";

impl Encoder {
    pub(super) fn new(layout: Layout, client: &str, redisson: bool) -> Self {
        let others = match (redisson, layout.is_sharded()) {
            (false, _) => NOBODY,
            (true, false) => "redisson",
            (true, true) => "redisson-cluster",
        };
        Self {
            layout,
            client: client.to_owned(),
            others,
        }
    }

    /// A call of a script whose keys are one lock and its queue, and whose last argument is the client.
    pub(super) fn about(&self, script: &Script, name: &str, arguments: &[&[u8]]) -> Cmd {
        let mut queue = Vec::new();
        self.layout
            .write_queue(&mut queue, self.layout.shard_of(name), name);
        let mut call = redis::cmd("EVALSHA");
        call.arg(&script.sha)
            .arg(2)
            .arg(self.layout.key(name))
            .arg(queue)
            .arg(arguments)
            .arg(&self.client);
        call
    }

    /// A call of `batch.lua`.
    pub(super) fn batch(&self, requests: &[Request], order: Order, queues: Queues) -> Cmd {
        let mut call = Cmd::with_capacity(5 + 4 * requests.len(), 128 + 144 * requests.len());
        self.write_batch(requests, order, queues, |argument| call.write_arg(argument));
        call
    }

    /// The same call in RESP, for a lone request that would spend much of its time building a `Cmd`.
    pub(super) fn pack_batch(&self, requests: &[Request], packed: &mut Vec<u8>) {
        let (mut digits, mut arguments) = (itoa::Buffer::new(), 0usize);
        self.write_batch(requests, Order::Arrival, Queues::Declared, |argument| {
            arguments += 1;
            packed.push(b'$');
            for part in [
                digits.format(argument.len()).as_bytes(),
                b"\r\n",
                argument,
                b"\r\n",
            ] {
                packed.extend_from_slice(part);
            }
        });
        let body = packed.len();
        for part in ["*", digits.format(arguments), "\r\n"] {
            packed.extend_from_slice(part.as_bytes());
        }
        let header = packed.len() - body;
        packed.rotate_right(header);
    }

    fn write_batch(
        &self,
        requests: &[Request],
        order: Order,
        queues: Queues,
        mut write_argument: impl FnMut(&[u8]),
    ) {
        let shard = requests
            .first()
            .map_or_else(Shard::default, |first| self.layout.shard_of(&first.name));
        let with_queue = requests.iter().filter(|request| match request.action {
            Action::Acquire { .. } | Action::Join { .. } => true,
            Action::Release { .. } => queues == Queues::Declared,
            Action::Count { .. } | Action::Renew { .. } => false,
        });
        let needs_counter = requests.iter().any(|request| {
            matches!(
                request.action,
                Action::Acquire { .. }
                    | Action::Renew {
                        tokens: Some(_),
                        ..
                    }
            )
        });

        let keys = requests.len() + with_queue.clone().count() + usize::from(needs_counter);
        write_argument(b"EVALSHA");
        write_argument(BATCH.sha.as_bytes());
        write_argument(itoa::Buffer::new().format(keys).as_bytes());
        let mut text = Vec::with_capacity(128);
        let mut push = |write: &dyn Fn(&mut Vec<u8>)| {
            text.clear();
            write(&mut text);
            write_argument(&text);
        };
        for request in requests {
            push(&|text| self.layout.write_key(text, &request.name));
        }
        for request in with_queue {
            push(&|text| self.layout.write_queue(text, shard, &request.name));
        }
        if needs_counter {
            push(&|text| self.layout.write_counter(text, shard));
        }

        let mut previous = None;
        for request in requests {
            let short = self.short_form(request, order, queues);
            // Neighbours that ask for the same share one order.
            let shared = match request.action {
                Action::Renew {
                    ttl, tokens: None, ..
                } => Some(Shared::Renew(request.kind, ttl)),
                _ => short,
            };
            if shared.is_none() || shared != previous {
                push(&|text| drop(self.write_order(text, request, short, order, queues)));
            }
            previous = shared;
            push(&|text| {
                let mut digits = itoa::Buffer::new();
                for part in [&self.client, ":", digits.format(request.owner.0), ":"] {
                    text.extend_from_slice(part.as_bytes());
                }
                if let (
                    Some(Shared::PlainRelease),
                    Action::Release {
                        token: Some(token), ..
                    },
                ) = (short, request.action)
                {
                    text.extend_from_slice(digits.format(token).as_bytes());
                }
            });
        }
    }

    /// The order for a request that a short way of the script may serve.
    fn short_form(&self, request: &Request, order: Order, queues: Queues) -> Option<Shared> {
        let owner = request.owner;
        if request.kind != Kind::Exclusive || !matches!(order, Order::Arrival) {
            return None;
        }
        match request.action {
            Action::Acquire {
                ttl,
                tokens: 1,
                turn,
                ..
            } => match turn {
                Turn::Queue { place, floor } if place.id == owner && floor == owner => {
                    Some(Shared::PlainAcquire(ttl))
                }
                Turn::Skip => Some(Shared::Attempt(ttl)),
                _ => None,
            },
            Action::Release {
                token: Some(_),
                place,
                keep,
            } if place == Some(owner) && keep.is_zero() => (self.others == NOBODY
                && queues == Queues::Declared)
                .then_some(Shared::PlainRelease),
            _ => None,
        }
    }

    fn write_order(
        &self,
        text: &mut Vec<u8>,
        request: &Request,
        short: Option<Shared>,
        order: Order,
        queues: Queues,
    ) -> io::Result<()> {
        let kind = request.kind;
        match (short, request.action) {
            (Some(Shared::PlainAcquire(ttl)), _) => {
                text.write_all(b"acquire ")?;
                text.write_all(itoa::Buffer::new().format(millis(ttl)).as_bytes())
            }
            (Some(Shared::PlainRelease), _) => text.write_all(b"release plain"),
            (
                _,
                Action::Acquire {
                    ttl, tokens, turn, ..
                },
            ) => {
                let (place, floor, arrival) = match turn {
                    Turn::Skip => (0, 0, 0),
                    Turn::GiveWay => (0, 1, 0),
                    Turn::Queue { place, floor } => (place.id.0, floor.0, order.arrival(place)),
                };
                write!(
                    text,
                    "acquire {} {kind} {tokens} {place} {floor} {arrival}",
                    millis(ttl)
                )
            }
            (_, Action::Join { place }) => {
                write!(text, "join {kind} {} {}", place.id.0, order.arrival(place))
            }
            (_, Action::Count { count, ttl }) => {
                write!(text, "count {} {kind} {count}", millis(ttl))
            }
            (_, Action::Renew { ttl, tokens, .. }) => {
                let (first, last) = tokens.map_or((0, 0), |tokens| (tokens.first, tokens.last()));
                write!(text, "renew {} {kind} {first} {last}", millis(ttl))
            }
            (_, Action::Release { place, keep, .. }) => {
                let name = if queues == Queues::Declared {
                    "release"
                } else {
                    "unhold"
                };
                let place = place.map_or(0, |place| place.0);
                write!(
                    text,
                    "{name} {kind} {place} {} {}",
                    millis(keep),
                    self.others
                )
            }
        }
    }
}

/// An order that says nothing particular to its owner, so that several requests can share it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shared {
    PlainAcquire(Duration),
    Attempt(Duration),
    PlainRelease,
    Renew(Kind, Duration),
}

/// Rounded up, so that Redis never keeps less than was asked.
pub(super) fn millis(duration: Duration) -> u64 {
    let fraction = duration.subsec_nanos().div_ceil(1_000_000);
    duration
        .as_secs()
        .saturating_mul(1000)
        .saturating_add(fraction.into())
}

/// One outcome for each request, whatever the reply.
pub(super) fn outcomes(requests: &[Request], reply: Result<Value, Fault>) -> Vec<Outcome> {
    match reply {
        Ok(Value::Int(0)) => all_succeeded(requests, None),
        Ok(Value::BulkString(token)) => all_succeeded(requests, Some(&token)),
        Ok(Value::Array(values)) if values.len() == 2 * requests.len() => {
            let decode = |(request, pair)| {
                outcome(request, pair).unwrap_or_else(|| Outcome::Failed(fault::garbled()))
            };
            requests.iter().zip(values.chunks(2)).map(decode).collect()
        }
        Ok(_) => all_failed(requests, fault::garbled()),
        Err(fault) => all_failed(requests, fault),
    }
}

/// The short reply: every request released, or was granted one of the tokens from `first_token` up.
fn all_succeeded(requests: &[Request], first_token: Option<&[u8]>) -> Vec<Outcome> {
    let first_token = first_token.and_then(|text| str::from_utf8(text).ok()?.parse::<u64>().ok());
    let succeed = |(request, index): (&Request, u64)| match (request.action, first_token) {
        (Action::Acquire { .. }, Some(first)) => match first.checked_add(index) {
            Some(first) => Outcome::Granted(Tokens { first, count: 1 }),
            None => Outcome::Failed(fault::garbled()),
        },
        (Action::Release { .. }, None) => Outcome::Done,
        _ => Outcome::Failed(fault::garbled()),
    };
    requests.iter().zip(0..).map(succeed).collect()
}

fn outcome(request: &Request, pair: &[Value]) -> Option<Outcome> {
    let busy = |free_in| {
        Outcome::Busy(Busy {
            free_in,
            partly_granted: false,
        })
    };
    let (status, value) = match pair {
        [Value::Int(-3), Value::BulkString(error)] => {
            return Some(Outcome::Failed(fault::in_script(&String::from_utf8_lossy(
                error,
            ))));
        }
        [Value::Int(status), Value::Int(value)] => (*status, u64::try_from(*value).ok()?),
        _ => return None,
    };
    Some(match (request.action, status) {
        (Action::Acquire { tokens, .. }, 1..) => Outcome::Granted(Tokens {
            first: value,
            count: u32::try_from(status).ok()?.min(tokens),
        }),
        (Action::Acquire { .. }, 0) => busy(Some(Duration::from_millis(value))),
        (Action::Acquire { .. }, -1) => busy(None),
        (Action::Acquire { .. }, -2) => Outcome::Failed(Fault::other_permits(value)),
        (_, 1) => Outcome::Done,
        (_, 0) => Outcome::Gone,
        _ => return None,
    })
}
