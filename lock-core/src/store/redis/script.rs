//! The wire form of the Lua scripts: requests to arguments, and replies to outcomes.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use redis::{Cmd, Value};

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
    /// The arguments that open every call.
    common: [String; 3],
}

impl Encoder {
    pub(super) fn new(layout: Layout, client: &str, others: &str) -> Self {
        let common = [client.to_owned(), layout.channel_start(), others.to_owned()];
        Self { layout, common }
    }

    /// A call of a script whose keys are one lock and its queue.
    pub(super) fn about(&self, script: &Script, name: &str) -> Cmd {
        let queue = [
            &self.layout.queue_start(self.layout.shard_of(name)),
            name.as_bytes(),
        ]
        .concat();
        let mut call = redis::cmd("EVALSHA");
        call.arg(&script.sha)
            .arg(2)
            .arg(self.layout.key(name))
            .arg(queue)
            .arg(&self.common);
        call
    }

    pub(super) fn batch(&self, requests: &[Request], order: Order, queues: Queues) -> Cmd {
        let shard = requests
            .first()
            .map_or_else(Shard::default, |first| self.layout.shard_of(&first.name));
        let has_queue = |request: &Request| match request.action {
            Action::Acquire { .. } | Action::Join { .. } => true,
            Action::Release { .. } => queues == Queues::Declared,
            Action::Count { .. } | Action::Renew { .. } => false,
        };
        let needs_counter = |request: &Request| {
            matches!(
                request.action,
                Action::Acquire { .. }
                    | Action::Renew {
                        tokens: Some(_),
                        ..
                    }
            )
        };
        let counter = requests
            .iter()
            .any(needs_counter)
            .then(|| self.layout.counter(shard));
        let counters = usize::from(counter.is_some());
        let keys = counters
            + requests.len()
            + requests.iter().filter(|request| has_queue(request)).count();

        let mut call = Cmd::with_capacity(8 + 10 * requests.len(), 160 + 128 * requests.len());
        call.arg("EVALSHA").arg(&BATCH.sha).arg(keys).arg(counter);
        let (queue_start, mut key) = (self.layout.queue_start(shard), Vec::with_capacity(64));
        for request in requests {
            let starts = [self.layout.prefix().as_bytes(), &queue_start];
            for start in &starts[..=usize::from(has_queue(request))] {
                key.clear();
                key.extend_from_slice(start);
                key.extend_from_slice(request.name.as_bytes());
                call.arg(&key);
            }
        }
        call.arg(&self.common).arg(counters);
        for request in requests {
            push_arguments(&mut call, request, order, queues);
        }
        call
    }
}

fn push_arguments(call: &mut Cmd, request: &Request, order: Order, queues: Queues) {
    call.arg(match request.action {
        Action::Acquire { .. } => "acquire",
        Action::Join { .. } => "join",
        Action::Count { .. } => "count",
        Action::Renew { .. } => "renew",
        Action::Release { .. } if queues == Queues::LeftOut => "unhold",
        Action::Release { .. } => "release",
    });
    match request.kind {
        Kind::Exclusive => call.arg("exclusive"),
        Kind::Shared => call.arg("shared"),
        Kind::Permits(limit) => call.arg(format!("permits:{limit}")),
    };
    call.arg(request.owner.0);
    match request.action {
        Action::Acquire { ttl, tokens, turn } => {
            call.arg(millis(ttl)).arg(tokens).arg(match turn {
                Turn::Skip => (0, 0, 0),
                Turn::GiveWay => (0, 1, 0),
                Turn::Queue { place, floor } => (place.id.0, floor.0, order.arrival(place)),
            })
        }
        Action::Join { place } => call.arg(place.id.0).arg(order.arrival(place)),
        Action::Count { count, ttl } => call.arg(count).arg(millis(ttl)),
        Action::Renew { ttl, tokens, .. } => call
            .arg(millis(ttl))
            .arg(tokens.map_or((0, 0), |tokens| (tokens.first, tokens.last()))),
        Action::Release { place, keep } => {
            call.arg(place.map_or(0, |place| place.0)).arg(millis(keep))
        }
    };
}

/// Rounded up, so that Redis never keeps less than was asked.
pub(super) fn millis(duration: Duration) -> u64 {
    duration
        .as_nanos()
        .div_ceil(1_000_000)
        .try_into()
        .unwrap_or(u64::MAX)
}

/// One outcome for each request, whatever the reply.
pub(super) fn outcomes(requests: &[Request], reply: Result<Value, Fault>) -> Vec<Outcome> {
    match reply {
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
