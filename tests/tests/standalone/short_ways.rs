//! The script's short ways against its long way: the same calls must give the same replies, keys
//! and notices.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use lock_tests::Server;
use redis::{Connection, Value};

const SHORT_WAYS: [&str; 3] = [
    include_str!("../../../scripts/lone.lua"),
    include_str!("../../../scripts/uniform.lua"),
    include_str!("../../../scripts/turn.lua"),
];
const LONG_WAY: &str = include_str!("../../../scripts/batch.lua");

/// Both are so long that nothing expires while the test runs.
const LEASE_MS: i64 = 1_000_000_000;
const BEAT_MS: i64 = 2_500_000;

const LOCKS: [&str; 3] = ["lock:x", "lock:y", "lock:z"];
const COUNTER: &[u8] = b"lock:\xFFtoken";

/// The script in a database of its own, with a clock that the test sets and notices that stay.
struct Side {
    sha: String,
    connection: Connection,
}

impl Side {
    fn new(server: &Server, database: u32, edits: &[(&str, &str)]) -> Self {
        let beat = format!("BEAT_MS = {BEAT_MS}");
        let common = [
            ("redis.call('TIME')", "redis.call('LRANGE', 'clock', 0, 1)"),
            ("redis.pcall('PUBLISH'", "redis.pcall('RPUSH'"),
            ("BEAT_MS = 2500", &beat),
        ];
        let mut text = lock_scripts::BATCH.to_owned();
        for (old, new) in edits.iter().chain(&common) {
            assert!(text.contains(old), "the script has no {old}");
            text = text.replace(old, new);
        }
        let mut side = Self {
            sha: server.query(("SCRIPT", "LOAD", text)),
            connection: server.connection(),
        };
        side.query::<()>(("SELECT", database));
        side
    }

    fn query<T: redis::FromRedisValue>(&mut self, command: impl redis::ToRedisArgs) -> T {
        let mut call = redis::Cmd::new();
        call.arg(command).query(&mut self.connection).unwrap()
    }

    /// A status and a value for each request.
    fn run(&mut self, requests: &[Request]) -> Vec<(i64, i64)> {
        let locks = requests.iter().map(|request| request.lock.as_bytes());
        let queues = locks
            .clone()
            .map(|lock| [b"lock:\xFFqueue:", lock].concat());
        let mut keys = Vec::from_iter(locks.map(Vec::from).chain(queues));
        if requests.iter().any(Request::acquires) {
            keys.push(COUNTER.into());
        }
        let mut call = redis::cmd("EVALSHA");
        call.arg(&self.sha).arg(keys.len()).arg(keys);
        for alike in requests.chunk_by(|one, next| one.order == next.order) {
            call.arg(&alike[0].order);
            for request in alike {
                call.arg(&request.owner);
            }
        }
        let replies: Vec<(i64, i64)> = match call.query(&mut self.connection).unwrap() {
            Value::Int(0) => vec![(1, 0); requests.len()],
            Value::BulkString(first) => {
                let first: i64 = String::from_utf8(first).unwrap().parse().unwrap();
                Vec::from_iter((first..).map(|token| (1, token)).take(requests.len()))
            }
            pairs => redis::from_redis_value(pairs).unwrap(),
        };
        // A lock's own time to live runs on the real clock.
        let steady = |(status, value)| match status {
            0 => (0, BEAT_MS.min(value)),
            _ => (status, value),
        };
        replies.into_iter().map(steady).collect()
    }

    /// Every key with its value, and whether it expires. Notices are taken out as they are read.
    fn contents(&mut self) -> Vec<String> {
        let keys: BTreeSet<Vec<u8>> = self.query(("KEYS", "lock:*"));
        let describe = |key: Vec<u8>| {
            let expires = self.query::<i64>(("PTTL", &key)) > 0;
            let value: Vec<String> = match &*self.query::<String>(("TYPE", &key)) {
                "hash" => self.query(("HGETALL", &key)),
                "zset" => self.query(("ZRANGE", &key, 0, -1, "WITHSCORES")),
                "list" => self.query(("LPOP", &key, 100)),
                _ => vec![self.query(("GET", &key))],
            };
            format!("{} {expires} {value:?}", key.escape_ascii())
        };
        keys.into_iter().map(describe).collect()
    }
}

#[derive(Debug)]
struct Request {
    lock: &'static str,
    order: String,
    owner: String,
    serial: u32,
}

impl Request {
    fn acquires(&self) -> bool {
        self.order.starts_with("acquire")
    }
}

/// One client's attempt at one lock.
#[derive(Clone, Copy)]
struct Bid {
    serial: u32,
    kind: &'static str,
    queues: bool,
    token: Option<i64>,
}

/// Makes up requests by the rules that real clients keep.
struct Client {
    id: String,
    bids: BTreeMap<&'static str, Bid>,
    serials: u32,
}

impl Client {
    fn acquire(&mut self, rng: &mut Rng, lock: &'static str) -> Request {
        self.serials += 1;
        let bid = *self.bids.entry(lock).or_insert(Bid {
            serial: self.serials,
            kind: ["shared", "exclusive"][usize::from(rng.u8(..12) > 0)],
            queues: rng.u8(..12) > 0,
            token: None,
        });
        let Bid { serial, kind, .. } = bid;
        let order = match (bid.queues, kind, rng.u8(1..=3)) {
            (false, ..) => format!("acquire {LEASE_MS} {kind} 1 0 0 0"),
            (true, "exclusive", 1 | 2) => format!("acquire {LEASE_MS}"),
            (true, "exclusive", _) => format!("acquire {LEASE_MS} {kind} 50 {serial} {serial} 0"),
            (true, ..) => format!("acquire {LEASE_MS} {kind} 1 {serial} {serial} 0"),
        };
        let owner = format!("{}:{serial}:", self.id);
        Request {
            lock,
            order,
            owner,
            serial,
        }
    }

    fn release(&mut self, lock: &'static str) -> Option<Request> {
        let Bid {
            serial,
            kind,
            token,
            ..
        } = self.bids.remove(lock)?;
        let owner = format!("{}:{serial}:", self.id);
        let (order, owner) = match token.filter(|_| kind == "exclusive") {
            Some(token) => ("release plain".into(), format!("{owner}{token}")),
            None => (format!("release {kind} {serial} 0 nobody"), owner),
        };
        Some(Request {
            lock,
            order,
            owner,
            serial,
        })
    }

    fn next_batch(&mut self, rng: &mut Rng) -> Vec<Request> {
        let locks = &LOCKS[..[1, 1, 1, 2, 3][rng.usize(..5)]];
        let holds = self
            .bids
            .get(locks[0])
            .is_some_and(|bid| bid.token.is_some());
        let releases = rng.u8(..10) < if holds { 9 } else { 2 };
        let acquires = !releases || rng.u8(..3) == 0;
        let mut batch = Vec::new();
        for lock in locks {
            batch.extend(releases.then(|| self.release(lock)).flatten());
            batch.extend(acquires.then(|| self.acquire(rng, lock)));
        }
        batch
    }

    fn hear(&mut self, request: &Request, (status, token): (i64, i64)) {
        if let Some(bid) = self.bids.get_mut(request.lock)
            && bid.serial == request.serial
            && status > 0
        {
            bid.token = Some(token);
        }
    }
}

/// Sets the clock, and now and then does what others might to the keys.
fn disturb(sides: &mut [Side; 2], rng: &mut Rng, micros: &mut i64) {
    *micros += match rng.u8(..40) {
        0 => BEAT_MS * 1000,
        1..10 => rng.i64(0..30),
        _ => rng.i64(0..1_000_000),
    };
    let (event, lock) = (rng.u8(..60), LOCKS[rng.usize(..LOCKS.len())]);
    for side in sides {
        side.query::<()>(("DEL", "clock"));
        side.query::<()>(("RPUSH", "clock", *micros / 1_000_000, *micros % 1_000_000));
        match event {
            0 => side.query(("SET", lock, "foreign", "PX", LEASE_MS)),
            1..5 => side.query(("DEL", lock)),
            5 => side.query(("SET", COUNTER, *micros + 2_000_000)),
            6 => side.query(("DEL", COUNTER)),
            _ => {}
        }
    }
}

#[test]
fn each_short_way_does_what_the_long_way_would() {
    let server = Server::start();
    let marked = format!("redis.call('SET', 'long', 1)\n{LONG_WAY}");
    let mut sides = [
        Side::new(&server, 0, &[(LONG_WAY, &marked)]),
        Side::new(&server, 1, &SHORT_WAYS.map(|text| (text, ""))),
    ];
    let mut served_short = BTreeSet::new();
    for seed in 0..30 {
        server.run("FLUSHALL");
        let (mut rng, mut micros) = (Rng::with_seed(seed), 1_800_000_000_000_000);
        let mut clients = Vec::from_iter((0..=seed % 3).map(|number| Client {
            id: format!("host:{number}:ab"),
            bids: BTreeMap::new(),
            serials: 0,
        }));
        for _ in 0..60 {
            disturb(&mut sides, &mut rng, &mut micros);
            let client = rng.choice(&mut clients).unwrap();
            let batch = client.next_batch(&mut rng);
            if batch.is_empty() {
                continue;
            }
            let [short, long] = sides
                .each_mut()
                .map(|side| (side.run(&batch), side.contents()));
            assert_eq!(short, long, "seed {seed}: {batch:?}");
            for (request, reply) in batch.iter().zip(&short.0) {
                client.hear(request, *reply);
            }
            if !sides[0].query::<bool>(("DEL", "long")) {
                served_short.insert(shape(&batch, &short.0, &short.1));
            }
        }
    }
    for shape in [
        "granted",
        "released",
        "granted granted granted",
        "released released",
        "granted, with a queue",
        "busy, with a queue",
        "released, with a queue",
        "released busy, with a queue",
    ] {
        assert!(served_short.contains(shape), "{shape} in {served_short:?}");
    }
}

fn shape(batch: &[Request], replies: &[(i64, i64)], contents: &[String]) -> String {
    let word = |(request, (status, _)): (&Request, &(i64, i64))| match (request.acquires(), status)
    {
        (true, 1..) => "granted",
        (true, _) => "busy",
        (false, 1) => "released",
        (false, _) => "gone",
    };
    let words = Vec::from_iter(batch.iter().zip(replies).map(word)).join(" ");
    let queued = contents.iter().any(|key| key.contains("queue:lock:x"));
    words + if queued { ", with a queue" } else { "" }
}
