//! Requests as the keys and arguments of a script call. `scripts/batch.lua` describes the form.

use std::time::{Duration, SystemTime};

use redis::{Cmd, RedisWrite};

use super::connection::resp::Commands;
use super::dialect::NOBODY;
use super::keys::Layout;
use super::push::{direct_secret, stored_secret};
use super::script::Script;
use crate::model::{DetachedHold, Dialect, Kind, Name};
use crate::protocol::{Action, EntryId, QueueEntry, Queueing, Request};
use crate::store::gate::Terms;
use crate::util::{Timestamp, escape};

/// Whose clock orders the queues.
#[derive(Clone, Copy, Debug)]
pub(crate) enum QueueClock {
    Server,
    /// This client's, which read `wall` at `at`. The nodes of a quorum then agree on who is next.
    Client {
        wall: SystemTime,
        at: Timestamp,
    },
}

impl QueueClock {
    pub(crate) fn of_this_client() -> Self {
        Self::Client {
            wall: SystemTime::now(),
            at: Timestamp::now(),
        }
    }

    fn arrival(self, entry: QueueEntry) -> u128 {
        let Self::Client { wall, at } = self else {
            return 0;
        };
        let wall = wall
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        wall.saturating_sub(at - entry.since).as_micros().max(1)
    }
}

/// Whether releases and downgrades declare their queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queues {
    Declared,
    /// The same, for an acquire whose sender reads a pushed grant from its direct socket.
    PushedToSender,
    /// Without the counter, so that a release wakes the next waiter but grants it nothing.
    WithoutPushes,
    /// A migrating slot serves a script only if all its keys exist, and most queues don't.
    LeftOut,
}

impl Queues {
    pub(super) fn under(terms: Terms) -> Self {
        if terms.forbids_pushes {
            Self::WithoutPushes
        } else {
            Self::Declared
        }
    }
}

/// Builds script calls for one client.
#[derive(Debug)]
pub(super) struct Encoder {
    pub(super) layout: Layout,
    client: String,
    /// Who else is told of releases.
    pub(super) others: &'static str,
}

impl Encoder {
    pub(super) fn new(layout: Layout, client: &str, dialect: Dialect) -> Self {
        let others = dialect.others(&layout);
        Self {
            layout,
            client: client.to_owned(),
            others,
        }
    }

    /// A call of a script whose keys are locks with their queues and cards, and whose last argument names the client.
    pub(super) fn about(&self, script: &Script, names: &[Name], arguments: &[&[u8]]) -> Cmd {
        let (layout, mut call) = (&self.layout, redis::cmd("EVALSHA"));
        call.arg((&script.sha, 3 * names.len()));
        for name in names {
            let mut queue = Vec::new();
            layout.write_queue(&mut queue, layout.shard_of(name), name);
            call.arg((layout.key(name), queue, layout.cards(name)));
        }
        call.arg(arguments).arg(format!("{}:0:", self.client));
        call
    }

    /// A call of `batch.lua`.
    pub(super) fn batch(
        &self,
        script: &Script,
        requests: &[Request],
        clock: QueueClock,
        queues: Queues,
    ) -> Cmd {
        let mut call = Cmd::with_capacity(5 + 4 * requests.len(), 128 + 144 * requests.len());
        self.write_batch(script, requests, clock, queues, |argument| {
            call.write_arg(argument)
        });
        call
    }

    /// The same call, argument by argument.
    pub(super) fn write_batch(
        &self,
        script: &Script,
        requests: &[Request],
        clock: QueueClock,
        queues: Queues,
        mut write_argument: impl FnMut(&[u8]),
    ) {
        let shard = requests
            .first()
            .map(|first| self.layout.shard_of(&first.name));
        let shard = shard.unwrap_or_default();
        let has_queue = |request: &Request| match request.action {
            Action::Acquire { .. } | Action::Join { .. } => true,
            Action::Release { .. } | Action::Downgrade { .. } => queues != Queues::LeftOut,
            Action::Count { .. } | Action::Renew { .. } => false,
        };
        let needs_counter = requests.iter().any(|request| match request.action {
            Action::Renew { tokens, .. } => tokens.is_some(),
            // For pushing a grant to the next waiter.
            Action::Release { .. } => queues == Queues::Declared,
            action => matches!(action, Action::Acquire { .. }),
        });

        let with_queue = requests.iter().filter(|request| has_queue(request));
        let keys = requests.len() + with_queue.count() + usize::from(needs_counter);
        write_argument(b"EVALSHA");
        write_argument(script.sha.as_bytes());
        write_argument(itoa::Buffer::new().format(keys).as_bytes());
        let mut text = Vec::with_capacity(128);
        let mut push = |write: &dyn Fn(&mut Vec<u8>)| {
            text.clear();
            write(&mut text);
            write_argument(&text);
        };
        for request in requests {
            push(&|text| self.layout.write_key(text, &request.name));
            if has_queue(request) {
                push(&|text| self.layout.write_queue(text, shard, &request.name));
            }
        }
        if needs_counter {
            push(&|text| self.layout.write_counter(text, shard));
        }

        let form_of = |request: &Request| self.form(request, clock, queues);
        let (tag, mut previous) = tag(requests, form_of);
        push(&|text| text.extend_from_slice(tag.as_bytes()));
        if let Form::PlainAcquire { ttl, .. } | Form::Try(ttl) = previous {
            push(&|text| write_number(text, millis(ttl)));
        }
        if let Form::PlainAcquire { secret, .. } = previous {
            push(&|text| write_number(text, secret));
        }
        for request in requests {
            let form = form_of(request);
            if form == Form::Other || form != previous {
                push(&|text| text.extend(self.header(request, clock, queues).as_bytes()));
            }
            previous = form;
            push(&|text| {
                self.write_owner(text, request);
                if let (Form::PlainRelease, Action::Release { token, .. }) = (form, request.action)
                {
                    write_number(text, token.unwrap_or_default());
                }
            });
        }
    }

    /// Its token, if `request` needs nothing but its field removed and its queue woken.
    pub(super) fn plain_release(&self, request: &Request) -> Option<u64> {
        let is_plain =
            || self.form(request, QueueClock::Server, Queues::Declared) == Form::PlainRelease;
        match request.action {
            Action::Release { token, .. } if is_plain() => token,
            _ => None,
        }
    }

    /// Adds the two commands of a [bare release](super::bare_release).
    pub(super) fn add_bare_release(
        &self,
        commands: &mut impl Commands,
        request: &Request,
        token: u64,
    ) {
        let (name, mut text) = (&request.name, Vec::with_capacity(128));
        commands.add(|write| {
            write(b"HDEL");
            self.layout.write_key(&mut text, name);
            write(&text);
            text.clear();
            self.write_owner(&mut text, request);
            write_number(&mut text, token);
            write(&text);
        });
        commands.add(|write| {
            write(b"EXISTS");
            text.clear();
            (self.layout).write_queue(&mut text, self.layout.shard_of(name), name);
            write(&text);
        });
    }

    fn write_owner(&self, text: &mut Vec<u8>, request: &Request) {
        text.extend_from_slice(self.client.as_bytes());
        text.push(b':');
        write_number(text, request.owner.0);
        if request.claim.weight > 1 {
            text.push(b'*');
            write_number(text, request.claim.weight.into());
        }
        if let Some(note) = &request.claim.note {
            text.extend(format!("~{}", escape(note)).as_bytes());
        }
        text.push(b':');
    }

    fn form(&self, request: &Request, clock: QueueClock, queues: Queues) -> Form {
        // In a plain form, the owner's serial is the entry's id, and the server times its arrival.
        let is_plain = |id: EntryId| id.0 == request.owner.0 && matches!(clock, QueueClock::Server);
        match request.action {
            Action::Renew { ttl, tokens, .. } if tokens.is_none() => {
                Form::Renew(request.claim.kind, ttl)
            }
            action if action.is_chained() => Form::Chained,
            _ if request.claim.kind != Kind::Exclusive || request.claim.note.is_some() => {
                Form::Other
            }
            Action::Acquire {
                ttl,
                tokens,
                queueing,
                ..
            } => match queueing {
                Queueing::Queue {
                    entry,
                    floor,
                    secret,
                } if is_plain(entry.id) && is_plain(floor) => {
                    let secret = match secret {
                        Some(secret) if queues == Queues::PushedToSender => direct_secret(secret),
                        secret => stored_secret(secret, tokens),
                    };
                    Form::PlainAcquire {
                        ttl,
                        tokens,
                        secret,
                    }
                }
                Queueing::Skip if tokens == 1 => Form::Try(ttl),
                _ => Form::Other,
            },
            _ if self.others != NOBODY || queues != Queues::Declared => Form::Other,
            Action::Release { token, entry, keep }
                if token.is_some() && entry.is_some_and(is_plain) && keep.is_zero() =>
            {
                Form::PlainRelease
            }
            _ => Form::Other,
        }
    }

    /// The operation's name and its arguments.
    fn header(&self, request: &Request, clock: QueueClock, queues: Queues) -> String {
        match self.form(request, clock, queues) {
            Form::PlainAcquire {
                ttl,
                tokens,
                secret,
            } => return format!("plain-acquire {} {tokens} {secret}", millis(ttl)),
            Form::PlainRelease => return "plain-release".into(),
            _ => {}
        }
        let kind = request.claim.kind;
        let variant = match queues {
            Queues::Declared | Queues::PushedToSender | Queues::WithoutPushes => "",
            Queues::LeftOut => "-without-queue",
        };
        match request.action {
            Action::Acquire {
                ttl,
                tokens,
                queueing,
                ..
            } => {
                let ttl = millis(ttl);
                let (entry, oldest, arrival) = match queueing {
                    Queueing::Resume(hold) => {
                        return format!("resume {ttl} {kind} {} {}", hold.token, detached_id(hold));
                    }
                    Queueing::Skip | Queueing::Chained { gives_way: false } => (0, 0, 0),
                    Queueing::GiveWay | Queueing::Chained { gives_way: true } => (0, 1, 0),
                    Queueing::Queue { entry, floor, .. } => {
                        (entry.id.0, floor.0, clock.arrival(entry))
                    }
                };
                format!("acquire {ttl} {kind} {tokens} {entry} {oldest} {arrival}")
            }
            Action::Join { entry } => {
                format!("join {kind} {} {}", entry.id.0, clock.arrival(entry))
            }
            Action::Count { count, ttl } => format!("count {} {kind} {count}", millis(ttl)),
            Action::Downgrade { count, ttl } => {
                format!("downgrade{variant} {} {count}", millis(ttl))
            }
            Action::Renew { ttl, tokens, .. } => {
                let (first, last) = tokens.map_or((0, 0), |tokens| (tokens.first, tokens.last()));
                format!("renew {} {kind} {first} {last}", millis(ttl))
            }
            Action::Release { entry, keep, .. } => {
                let entry = entry.map_or(0, |entry| entry.0);
                format!(
                    "release{variant} {kind} {entry} {} {}",
                    millis(keep),
                    self.others
                )
            }
        }
    }
}

/// Neighbours of one form, unless it is `Other`, share a header.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    PlainAcquire {
        ttl: Duration,
        tokens: u32,
        secret: u64,
    },
    Try(Duration),
    /// A batch has those of one chain only, and they are all alike.
    Chained,
    PlainRelease,
    Renew(Kind, Duration),
    Other,
}

/// Which fast path may serve a call, and the form that needs no header right after that tag.
/// See `scripts/fast/tags.lua`.
fn tag(requests: &[Request], form: impl Fn(&Request) -> Form) -> (&'static str, Form) {
    use Form::{PlainAcquire, PlainRelease, Renew, Try};
    let first = requests.first().map_or(Form::Other, &form);
    let alike = || requests.iter().all(|request| form(request) == first);
    match (first, requests) {
        (_, [.., last]) if last.action.is_chained() => ("chain", PlainRelease),
        (PlainRelease, [_]) => ("single release", first),
        (PlainAcquire { tokens: 1, .. }, [_]) => ("single acquire", first),
        (Try(_), [_]) => ("single try", first),
        (PlainRelease, _) if alike() => ("batch release", first),
        (PlainAcquire { tokens: 1, .. }, _) if alike() => ("batch acquire", first),
        (Try(_), _) if alike() => ("batch try", first),
        (Renew(Kind::Exclusive, _), [_, _, ..]) if alike() => ("batch renew", PlainRelease),
        _ => ("general", PlainRelease),
    }
}

/// The part of its owner by which the scripts know it.
pub(super) fn detached_id(hold: DetachedHold) -> String {
    format!("{:016x}:{}", hold.client, hold.owner)
}

fn write_number(text: &mut Vec<u8>, number: u64) {
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Rounded up, so that Redis never keeps less than was asked.
pub(super) fn millis(duration: Duration) -> u64 {
    let rounded_up = duration.saturating_add(Duration::from_nanos(999_999));
    u64::try_from(rounded_up.as_millis()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_secs(30);

    fn request(name: &str, action: Action) -> Request {
        Request::plain(name, 7, action)
    }

    fn ask(name: &str, tokens: u32, queueing: Queueing) -> Request {
        request(
            name,
            Action::Acquire {
                ttl: TTL,
                lease: TTL,
                tokens,
                queueing,
            },
        )
    }

    fn acquire(name: &str, tokens: u32) -> Request {
        let entry = QueueEntry {
            id: EntryId(7),
            since: Timestamp::START,
        };
        ask(
            name,
            tokens,
            Queueing::Queue {
                entry,
                floor: EntryId(7),
                secret: None,
            },
        )
    }

    fn release(name: &str) -> Request {
        request(
            name,
            Action::Release {
                token: Some(99),
                entry: Some(EntryId(7)),
                keep: Duration::ZERO,
            },
        )
    }

    /// The call's keys and its arguments.
    fn encode(requests: &[Request], dialect: Dialect) -> (String, String) {
        let encoder = Encoder::new(Layout::new("", false).unwrap(), "c", dialect);
        let mut words = Vec::new();
        encoder.write_batch(
            &crate::store::redis::script::BATCH,
            requests,
            QueueClock::Server,
            Queues::Declared,
            |word| {
                words.push(String::from_utf8_lossy(word).replace('\u{FFFD}', ""));
            },
        );
        let (keys, arguments) = words[3..].split_at(words[2].parse().unwrap());
        (keys.join("|"), arguments.join("|"))
    }

    #[test]
    fn each_call_has_the_tag_of_its_fast_path() {
        let attempt = |name| ask(name, 1, Queueing::Skip);
        let renew = |name, ttl| {
            let (tokens, patience) = (None, TTL);
            request(
                name,
                Action::Renew {
                    ttl,
                    tokens,
                    patience,
                },
            )
        };
        for (requests, arguments) in [
            (vec![], "general"),
            (vec![release("a")], "single release|c:7:99"),
            (vec![acquire("a", 1)], "single acquire|30000|0|c:7:"),
            (vec![attempt("a")], "single try|30000|c:7:"),
            (
                vec![release("a"), release("b")],
                "batch release|c:7:99|c:7:99",
            ),
            (
                vec![acquire("a", 1), acquire("b", 1)],
                "batch acquire|30000|0|c:7:|c:7:",
            ),
            (
                vec![attempt("a"), attempt("b")],
                "batch try|30000|c:7:|c:7:",
            ),
            (
                vec![renew("a", TTL), renew("b", TTL)],
                "batch renew|renew 30000 exclusive 0 0|c:7:|c:7:",
            ),
            (
                vec![renew("a", TTL), renew("b", TTL / 2)],
                "general|renew 30000 exclusive 0 0|c:7:|renew 15000 exclusive 0 0|c:7:",
            ),
            (
                vec![acquire("a", 8)],
                "general|plain-acquire 30000 8 0|c:7:",
            ),
            (
                vec![release("a"), acquire("a", 1)],
                "general|c:7:99|plain-acquire 30000 1 0|c:7:",
            ),
            (
                vec![attempt("a"), release("b")],
                "general|acquire 30000 exclusive 1 0 0 0|c:7:|plain-release|c:7:99",
            ),
        ] {
            assert_eq!(encode(&requests, Dialect::Native).1, arguments);
        }
    }

    #[test]
    fn a_release_that_tells_redisson_takes_no_fast_path() {
        let (_, arguments) = encode(&[release("a")], Dialect::Redisson);
        assert_eq!(arguments, "general|release exclusive 7 0 redisson|c:7:");
    }

    #[test]
    fn each_lock_is_followed_by_its_queue_if_it_uses_one() {
        let count = request("b", Action::Count { count: 2, ttl: TTL });
        let (keys, _) = encode(&[release("a"), count, acquire("c", 1)], Dialect::Native);
        assert_eq!(keys, "a|queue:a|b|c|queue:c|token");
    }
}
