//! Random histories of the library's scripts, called as three clients would call them.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use lock_scripts::{BATCH, CARDS, COUNT_DOWN, FORCE_RELEASE, HEALTH, HOLDERS, INSPECT, PROBE};
use redis::Value;

use crate::twins::Twins;
use crate::{Words, pick, words};

const REGISTER: &str = include_str!("../../../chaos/src/register.lua");
const CLIENTS: [&str; 3] = [
    "a:1:00000000000000aa",
    "b:2:00000000000000bb",
    "c:3:00000000000000cc",
];
const KINDS: [&str; 6] = [
    "exclusive",
    "exclusive",
    "shared",
    "shared",
    "permits:2",
    "permits:3",
];
const TTLS: [u32; 4] = [5, 900, 3000, 30_000];
const COUNTER: &[u8] = b"lock:\xfftoken";

/// One owner's attempt at one lock.
#[derive(Clone, Copy)]
struct Attempt {
    client: &'static str,
    serial: u32,
    name: char,
    kind: &'static str,
    token: i64,
}

impl Attempt {
    fn owner(self) -> String {
        let weight = if self.kind == "permits:3" && self.serial.is_multiple_of(2) {
            "*2~a%20note"
        } else {
            ""
        };
        format!("{}:{}{weight}:", self.client, self.serial)
    }

    fn field(self) -> String {
        format!("{}{}", self.owner(), self.token)
    }

    /// The lock and its queue.
    fn keys(self) -> Words {
        let name = &[self.name as u8];
        vec![
            [b"lock:", &name[..]].concat(),
            [b"lock:\xffqueue:", &name[..]].concat(),
        ]
    }
}

struct History<'a> {
    twins: &'a mut Twins,
    rng: Rng,
    /// They stay after their release, as a late or repeated request would.
    attempts: Vec<Attempt>,
    serial: u32,
    /// How often each thing worth comparing happened.
    seen: &'a mut BTreeMap<&'static str, usize>,
}

impl History<'_> {
    fn note(&mut self, what: &'static str, times: usize) {
        *self.seen.entry(what).or_default() += times;
    }

    /// An earlier attempt that fits, or a new one.
    fn attempt(&mut self, client: &'static str, name: char, kind: &'static str) -> Attempt {
        let fits = |attempt: &&Attempt| {
            (attempt.client, attempt.name, attempt.kind) == (client, name, kind)
        };
        let earlier = self.attempts.iter().rev().find(fits).copied();
        earlier.filter(|_| self.rng.u8(..5) > 0).unwrap_or_else(|| {
            self.serial += 1;
            let attempt = Attempt {
                client,
                serial: self.serial,
                name,
                kind,
                token: 0,
            };
            self.attempts.push(attempt);
            attempt
        })
    }

    fn step(&mut self, kinds: &[&'static str]) {
        let rng = &mut self.rng;
        let (client, name, kind) = (
            pick(rng, &CLIENTS),
            pick(rng, &['x', 'x', 'y']),
            pick(rng, kinds),
        );
        // Left to chance, a holder would seldom get to renew or release.
        let holder = self.attempts.iter().max_by_key(|attempt| attempt.token);
        let (client, name, kind) = match holder.filter(|_| self.rng.u8(..3) == 0) {
            Some(holder) => (holder.client, holder.name, holder.kind),
            None => (client, name, kind),
        };
        match self.rng.u8(..100) {
            0..45 if kind == "exclusive" => self.fast_path(client, name),
            0..72 => {
                let names = [name, name, 'y'].into_iter().take(self.rng.usize(1..=3));
                let attempts = Vec::from_iter(names.map(|name| self.attempt(client, name, kind)));
                self.general(&attempts);
            }
            72..80 => {
                let attempt = self.attempt(client, name, kind);
                self.inspect(attempt);
            }
            80..93 => self.move_clock(),
            _ => {
                let attempt = self.attempt(client, name, kind);
                self.disturb(attempt);
            }
        }
    }

    fn fast_path(&mut self, client: &'static str, name: char) {
        let [one, other] = [name, 'z'].map(|name| self.attempt(client, name, "exclusive"));
        let ttl = pick(&mut self.rng, &TTLS).to_string();
        let secret = pick(&mut self.rng, &[0u64, 1 << 52, (1 << 53) - 1]);
        let tokens = pick(&mut self.rng, &[1, 8, 2048]);
        let header = format!("plain-acquire {ttl} {tokens} {secret}");
        let way = pick(&mut self.rng, &["acquire", "acquire", "try"]);
        let mut terms = vec![ttl];
        terms.extend((way == "acquire").then(|| secret.to_string()));
        let (attempts, tag, arguments) = match self.rng.u8(..11) {
            0..3 => (
                vec![one],
                format!("single {way}"),
                [terms, vec![one.owner()]].concat(),
            ),
            3..5 => (vec![one], "single release".into(), vec![one.field()]),
            5 => (
                vec![one, other],
                format!("batch {way}"),
                [terms, vec![one.owner(), other.owner()]].concat(),
            ),
            6 => (
                vec![one, other],
                "batch release".into(),
                vec![one.field(), other.field()],
            ),
            7 => (vec![one], "general".into(), vec![header, one.owner()]),
            8 => {
                let chained = format!("acquire {} exclusive 1 0 1 0", terms[0]);
                let arguments = vec![header, one.owner(), chained, other.owner()];
                (vec![one, other], "chain".into(), arguments)
            }
            9 => {
                let header = format!("renew {} exclusive 0 0", terms[0]);
                let keys = Vec::from_iter([one, other].map(|attempt| attempt.keys().remove(0)));
                let arguments = vec!["batch renew".into(), header, one.owner(), other.owner()];
                return self.batch(&[one, other], &keys, arguments);
            }
            _ => {
                let next = self.attempt(client, name, "exclusive");
                (
                    vec![one, next],
                    "general".into(),
                    vec![one.field(), header, next.owner()],
                )
            }
        };
        let mut keys: Words = attempts.iter().flat_map(|attempt| attempt.keys()).collect();
        keys.push(COUNTER.into());
        self.batch(&attempts, &keys, [vec![tag], arguments].concat());
    }

    fn general(&mut self, attempts: &[Attempt]) {
        let (mut keys, mut arguments) = (Words::new(), vec!["general".to_owned()]);
        for attempt in attempts {
            let header = self.header(*attempt);
            let has_queue = ["acquire ", "join ", "release ", "resume ", "downgrade "]
                .iter()
                .any(|name| header.starts_with(name));
            keys.extend(attempt.keys().into_iter().take(1 + usize::from(has_queue)));
            arguments.extend([header, attempt.owner()]);
        }
        keys.push(COUNTER.into());
        self.batch(attempts, &keys, arguments);
    }

    fn header(
        &mut self,
        Attempt {
            serial,
            kind,
            token,
            ..
        }: Attempt,
    ) -> String {
        let holder = *self
            .attempts
            .iter()
            .max_by_key(|attempt| attempt.token)
            .unwrap();
        let rng = &mut self.rng;
        let (ttl, tokens, keep) = (
            pick(rng, &TTLS),
            pick(rng, &[1, 1, 3]),
            pick(rng, &[0, 0, 700]),
        );
        // A few entries arrive in the same microsecond.
        let arrival = pick(
            rng,
            &[0, 0, u128::from(self.twins.now.as_secs()) * 1_000_000],
        );
        let others = pick(rng, &["nobody", "nobody", "redisson"]);
        match rng.u8(..18) {
            0..6 => format!(
                "acquire {ttl} {kind} {tokens} {serial} {} {arrival}",
                pick(rng, &[1, serial])
            ),
            6 => format!("acquire {ttl} {kind} 1 0 {} 0", rng.u8(..2)),
            7 => format!("join {kind} {serial} {arrival}"),
            8 => format!("count {ttl} {kind} {}", rng.u8(1..4)),
            9 => format!("renew {ttl} {kind} 0 0"),
            10 if token > 0 => format!("renew {ttl} {kind} {} {}", token + 5, token + 9),
            11 => format!("release-without-queue {kind} {serial} {keep} {others}"),
            12 if kind == "exclusive" => format!("downgrade {ttl} 1"),
            13 => format!(
                "resume {ttl} {kind} {} {}:{}",
                holder.token,
                &holder.client[4..],
                holder.serial
            ),
            _ => format!("release {kind} {serial} {keep} {others}"),
        }
    }

    fn batch(&mut self, attempts: &[Attempt], keys: &Words, arguments: Vec<String>) {
        let arguments = arguments.into_iter().map(Vec::from).collect();
        let reply = self.twins.script(BATCH, keys, &arguments);
        for (index, attempt) in attempts.iter().enumerate() {
            let (what, token) = match &reply {
                Value::Int(0) => ("fast release", None),
                Value::BulkString(first) => {
                    let first: i64 = str::from_utf8(first).unwrap().parse().unwrap();
                    ("fast grant", Some(first + index as i64))
                }
                Value::Array(values) => match values[2 * index..][..2] {
                    [Value::Int(1..), Value::Int(token @ 1..)] => ("grant", Some(token)),
                    [Value::Int(1), _] => ("done", None),
                    [Value::Int(0), Value::Int(0)] => ("gone", None),
                    [Value::Int(0), _] => ("busy", None),
                    [Value::Int(-1), _] => ("busy for good", None),
                    _ => ("failed", None),
                },
                other => panic!("the whole call failed: {other:?}"),
            };
            self.note(what, 1);
            let known = self
                .attempts
                .iter_mut()
                .find(|known| known.serial == attempt.serial);
            known.unwrap().token = token.unwrap_or(attempt.token);
        }
    }

    fn inspect(&mut self, attempt: Attempt) {
        let owner = Vec::from(attempt.owner());
        let cards = [b"lock:\xffcards:", &[attempt.name as u8][..]].concat();
        let with_cards = vec![attempt.keys().remove(0), cards.clone()];
        // One at a time, since a new card clears away others at random.
        self.twins.command(&vec![b"DEL".into(), cards.clone()]);
        let card = words(&format!("{} 1 300000", attempt.token));
        self.twins.script(CARDS, &with_cards, &card);
        self.twins.script(HOLDERS, &with_cards, &words("100"));
        let keys = [attempt.keys(), vec![cards]].concat();
        let seen = self.twins.script(INSPECT, &keys, &vec![owner.clone()]);
        if let Some([seen]) = seen.as_sequence()
            && let Some([_, _, Value::BulkString(holder), ..]) = seen.as_sequence()
            && self.rng.bool()
        {
            let step = self.rng.choice(["remove", "replace", "40"]).unwrap();
            let arguments = vec![b"redisson".into(), step.into(), holder.clone(), owner];
            let removed = self
                .twins
                .script(FORCE_RELEASE, &attempt.keys(), &arguments);
            self.note("forced release", usize::from(removed != Value::Nil));
        }
    }

    /// Often to the very millisecond in which a lease or a heartbeat ends, or the next.
    fn move_clock(&mut self) {
        let millis = pick(&mut self.rng, &[0, 0, 1, 5, 6, 700, 900, 901, 2500, 2501]);
        let step = Duration::from_micros(millis * 1000 + self.rng.u64(..100));
        let now = match self.rng.u8(..8) {
            0 => self.twins.now - step,
            _ => self.twins.now + step,
        };
        let expired = self.twins.set_time(now);
        self.note("expiry", expired);
    }

    /// What others do to a server.
    fn disturb(&mut self, attempt: Attempt) {
        let [lock, queue] = <[_; 2]>::try_from(attempt.keys()).unwrap();
        let key = pick(&mut self.rng, &[&lock[..], &queue, COUNTER]);
        let probe = vec![b"lock:\xffprobe".to_vec()];
        match self.rng.u8(..10) {
            0 => {
                let value = pick(&mut self.rng, &["foreign", "9007199254740991"]);
                self.twins
                    .command(&vec![b"SET".into(), key.into(), value.into()]);
            }
            1 => _ = self.twins.script(HEALTH, &probe, &vec![]),
            2 if self.twins.real.is_modelled_version => {
                _ = self.twins.script(PROBE, &probe, &vec![])
            }
            3 => {
                let arguments = words(&format!("2 {} 900 latches x", attempt.client));
                self.twins.script(COUNT_DOWN, &words("latch"), &arguments);
            }
            4..7 => {
                let write = pick(&mut self.rng, &["", " 7"]);
                let arguments = words(&format!("{} {}{write}", attempt.token, attempt.owner()));
                self.twins.script(REGISTER, &words("register"), &arguments);
            }
            _ => self.twins.evict(key),
        }
    }
}

#[test]
fn random_calls_of_the_lock_scripts_have_the_same_results() {
    let (mut twins, mut seen) = (Twins::start(), BTreeMap::new());
    for seed in 0..48 {
        twins.begin_history(seed);
        let mut history = History {
            twins: &mut twins,
            rng: Rng::with_seed(seed),
            attempts: Vec::new(),
            serial: 0,
            seen: &mut seen,
        };
        let kinds = [&KINDS[..1], &KINDS[1..4], &KINDS[4..], &KINDS][seed as usize % 4];
        // While there is no queue, which the fastest paths need.
        (0..seed % 8).for_each(|_| history.fast_path(CLIENTS[0], 'x'));
        (0..50).for_each(|_| history.step(kinds));
    }
    seen.insert("message", twins.messages);
    let all_were_seen = seen.len() == 11 && seen.values().all(|times| *times >= 10);
    assert!(all_were_seen, "the histories miss something: {seen:#?}");
}
