//! The wire form of the Lua scripts: requests to arguments, and replies to outcomes.

use std::io::Write;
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
    client: String,
    /// The first argument of every call.
    header: String,
    /// Whether a release has only our own waiters to tell.
    alone: bool,
}

impl Encoder {
    pub(super) fn new(layout: Layout, client: &str, redisson: bool) -> Self {
        let others = match (redisson, layout.is_sharded()) {
            (false, _) => "nobody",
            (true, false) => "redisson",
            (true, true) => "redisson-cluster",
        };
        let header = format!("{client} {others} {}", layout.channel_start());
        Self {
            layout,
            client: client.to_owned(),
            header,
            alone: !redisson,
        }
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
            .arg(&self.header);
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
        let keys = requests.len() + requests.iter().filter(|request| has_queue(request)).count();

        let mut call = Cmd::with_capacity(5 + 6 * requests.len(), 160 + 160 * requests.len());
        call.arg("EVALSHA")
            .arg(&BATCH.sha)
            .arg(keys + usize::from(counter.is_some()));
        let (queue_start, mut text) = (self.layout.queue_start(shard), Vec::with_capacity(96));
        for request in requests {
            let starts = [self.layout.prefix().as_bytes(), &queue_start];
            for start in &starts[..=usize::from(has_queue(request))] {
                text.clear();
                text.extend_from_slice(start);
                text.extend_from_slice(request.name.as_bytes());
                call.arg(&text);
            }
        }
        call.arg(counter).arg(&self.header);
        for request in requests {
            let (name, details, number) = self.describe(request, order, queues);
            text.clear();
            // Writing to a Vec cannot fail.
            let _ = write!(text, "{}:{}:", self.client, request.owner.0);
            call.arg(name).arg(details).arg(&text).arg(number);
        }
        call
    }

    /// A request's name, details and number, as `batch.lua` takes them.
    fn describe(
        &self,
        request: &Request,
        order: Order,
        queues: Queues,
    ) -> (&'static str, String, u64) {
        let (kind, owner) = (request.kind, request.owner);
        let plain = kind == Kind::Exclusive
            && matches!(order, Order::Arrival)
            && queues == Queues::Declared;
        match request.action {
            Action::Acquire { ttl, tokens, turn } => {
                let details = match turn {
                    Turn::Queue { place, floor }
                        if plain && (tokens, place.id, floor) == (1, owner, owner) =>
                    {
                        String::new()
                    }
                    Turn::Queue { place, floor } => format!(
                        "{kind} {tokens} {} {} {}",
                        place.id.0,
                        floor.0,
                        order.arrival(place)
                    ),
                    Turn::Skip => format!("{kind} {tokens} 0 0 0"),
                    Turn::GiveWay => format!("{kind} {tokens} 0 1 0"),
                };
                ("acquire", details, millis(ttl))
            }
            Action::Join { place } => (
                "join",
                format!("{kind} {} {}", place.id.0, order.arrival(place)),
                0,
            ),
            Action::Count { count, ttl } => ("count", format!("{kind} {count}"), millis(ttl)),
            Action::Renew { ttl, tokens, .. } => {
                let (first, last) = tokens.map_or((0, 0), |tokens| (tokens.first, tokens.last()));
                ("renew", format!("{kind} {first} {last}"), millis(ttl))
            }
            Action::Release {
                token: Some(token),
                place,
                keep,
            } if plain && self.alone && place == Some(owner) && keep.is_zero() => {
                ("release", String::new(), token)
            }
            Action::Release { place, keep, .. } => {
                let name = if queues == Queues::Declared {
                    "release"
                } else {
                    "unhold"
                };
                (
                    name,
                    format!(
                        "{kind} {} {}",
                        place.map_or(0, |place| place.0),
                        millis(keep)
                    ),
                    0,
                )
            }
        }
    }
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
        Ok(Value::Int(first_token @ 0..)) => {
            let mut tokens = (first_token.unsigned_abs()..).map(|first| Tokens { first, count: 1 });
            let succeed = |request: &Request| match request.action {
                Action::Acquire { .. } => tokens.next().map(Outcome::Granted),
                Action::Release { .. } => Some(Outcome::Done),
                _ => None,
            };
            let outcomes: Option<_> = requests.iter().map(succeed).collect();
            outcomes.unwrap_or_else(|| all_failed(requests, fault::garbled()))
        }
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
