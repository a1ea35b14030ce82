//! The script's fast paths against its general path: the same calls must give the same replies, keys
//! and notices.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use lock_tests::Server;
use redis::{Connection, Value};

const GENERAL_PATH: &str = include_str!("../../scripts/batch.lua");

/// Both are so long that nothing expires while the test runs.
const LEASE_MS: i64 = 1_000_000_000;
const BEAT_MS: i64 = 2_500_000;

const LOCKS: [&str; 3] = ["lock:x", "lock:y", "lock:z"];
const COUNTER: &[u8] = b"lock:\xFFtoken";
const PLAIN_RELEASE: &str = "plain-release";

/// The script in a database of its own, with a clock that the test sets and notices that stay.
struct Side {
    sha: String,
    connection: Connection,
}

impl Side {
    fn new(server: &Server, database: u32, edits: &[(&str, &str)]) -> Self {
        let beat = format!("HEARTBEAT_MS = {BEAT_MS}");
        let common = [
            ("redis.call('TIME')", "redis.call('LRANGE', 'clock', 0, 1)"),
            ("redis.pcall('PUBLISH'", "redis.pcall('RPUSH'"),
            ("HEARTBEAT_MS = 2500", &beat),
            // A lock's own time to live runs on the real clock.
            (
                "redis.call('PTTL', key)",
                "math.min(redis.call('PTTL', key), 5000)",
            ),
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
    fn run(&mut self, tag: &str, requests: &[Request]) -> Vec<(i64, i64)> {
        let locks = requests.iter().map(|request| request.lock.as_bytes());
        let with_queue = |lock: &[u8]| [lock.to_vec(), [b"lock:\xFFqueue:", lock].concat()];
        let mut keys = Vec::from_iter(locks.flat_map(with_queue));
        keys.push(COUNTER.into());
        let mut call = redis::cmd("EVALSHA");
        call.arg(&self.sha).arg(keys.len()).arg(keys).arg(tag);
        let mut header = PLAIN_RELEASE;
        if tag.starts_with("single") || tag.starts_with("batch") {
            header = &requests[0].header;
            call.arg(requests[0].acquires().then_some(LEASE_MS));
            call.arg(
                tag.ends_with("acquire")
                    .then(|| header.rsplit(' ').next())
                    .flatten(),
            );
        }
        for request in requests {
            call.arg((request.header != header).then_some(&request.header));
            call.arg(&request.owner);
            header = &request.header;
        }
        match call.query(&mut self.connection).unwrap() {
            Value::Int(0) => vec![(1, 0); requests.len()],
            Value::BulkString(first) => {
                let first: i64 = String::from_utf8(first).unwrap().parse().unwrap();
                Vec::from_iter((first..).map(|token| (1, token)).take(requests.len()))
            }
            pairs => redis::from_redis_value(pairs).unwrap(),
        }
    }

    /// Every key with its value, and whether it expires. Notices are taken out as they are read.
    fn contents(&mut self) -> Vec<String> {
        let keys: BTreeSet<Vec<u8>> = self.query(("KEYS", "lock:*"));
        let describe = |key: Vec<u8>| {
            let expires = self.query::<i64>(("PTTL", &key)) > 0;
            let value: Vec<String> = match &*self.query::<String>(("TYPE", &key)) {
                "hash" => self.query(("HGETALL", &key)),
                "zset" => self.query(("ZRANGE", &key, 0, -1, "WITHSCORES")),
                "list" => {
                    let notices: Vec<Vec<u8>> = self.query(("LPOP", &key, 100));
                    Vec::from_iter(notices.iter().map(|text| text.escape_ascii().to_string()))
                }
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
    header: String,
    owner: String,
    serial: u32,
}

impl Request {
    fn acquires(&self) -> bool {
        self.header.contains("acquire")
    }
}

/// The tag that a client would give the batch.
fn tag(batch: &[Request]) -> String {
    let headers = Vec::from_iter(batch.iter().map(|request| request.header.as_str()));
    let size = if batch.len() == 1 { "single" } else { "batch" };
    let all = |header: &str| headers.iter().all(|other| *other == header);
    match headers[..] {
        _ if all(PLAIN_RELEASE) => format!("{size} release"),
        [first, ..] if all(first) && first.starts_with(&format!("plain-acquire {LEASE_MS} 1 ")) => {
            format!("{size} acquire")
        }
        _ if all(&format!("acquire {LEASE_MS} exclusive 1 0 0 0")) => format!("{size} try"),
        _ => "general".into(),
    }
}

/// One client's attempt at one lock.
#[derive(Clone, Copy)]
struct Attempt {
    serial: u32,
    kind: &'static str,
    queues: bool,
    token: Option<i64>,
}

/// Makes up requests by the rules that real clients keep.
struct Client {
    id: String,
    attempts: BTreeMap<&'static str, Attempt>,
    serials: u32,
    tries_in_twelve: u8,
    /// For the batch at hand, or 0.
    secret: u64,
}

impl Client {
    fn acquire(&mut self, rng: &mut Rng, lock: &'static str) -> Request {
        self.serials += 1;
        let attempt = *self.attempts.entry(lock).or_insert(Attempt {
            serial: self.serials,
            kind: ["shared", "exclusive"][usize::from(rng.u8(..12) > 0)],
            queues: rng.u8(..12) >= self.tries_in_twelve,
            token: None,
        });
        let Attempt { serial, kind, .. } = attempt;
        let header = match (attempt.queues, kind, rng.u8(1..=3)) {
            (false, ..) => format!("acquire {LEASE_MS} {kind} 1 0 0 0"),
            (true, "exclusive", 1) if self.secret > 0 => {
                let for_the_direct_socket = self.secret + (1 << 52);
                format!("plain-acquire {LEASE_MS} 1 {for_the_direct_socket}")
            }
            (true, "exclusive", 1 | 2) => format!("plain-acquire {LEASE_MS} 1 {}", self.secret),
            (true, "exclusive", _) => format!(
                "plain-acquire {LEASE_MS} 50 {}",
                if self.secret > 0 { self.secret + 49 } else { 0 }
            ),
            (true, ..) => format!("acquire {LEASE_MS} {kind} 1 {serial} {serial} 0"),
        };
        let owner = format!("{}:{serial}:", self.id);
        Request {
            lock,
            header,
            owner,
            serial,
        }
    }

    fn release(&mut self, lock: &'static str) -> Option<Request> {
        let Attempt {
            serial,
            kind,
            token,
            ..
        } = self.attempts.remove(lock)?;
        let owner = format!("{}:{serial}:", self.id);
        let (header, owner) = match token.filter(|_| kind == "exclusive") {
            Some(token) => (PLAIN_RELEASE.into(), format!("{owner}{token}")),
            None => (format!("release {kind} {serial} 0 nobody"), owner),
        };
        Some(Request {
            lock,
            header,
            owner,
            serial,
        })
    }

    fn next_batch(&mut self, rng: &mut Rng) -> Vec<Request> {
        let locks = &LOCKS[..[1, 1, 1, 2, 3][rng.usize(..5)]];
        let holds = self
            .attempts
            .get(locks[0])
            .is_some_and(|attempt| attempt.token.is_some());
        let releases = rng.u8(..10) < if holds { 9 } else { 2 };
        let acquires = !releases || rng.u8(..3) == 0;
        self.secret = u64::from(rng.u8(..4) > 0) * (rng.u64(1 << 41..1 << 42) << 11);
        let mut batch = Vec::new();
        for lock in locks {
            batch.extend(releases.then(|| self.release(lock)).flatten());
            batch.extend(acquires.then(|| self.acquire(rng, lock)));
        }
        batch
    }

    fn hear(&mut self, request: &Request, (status, token): (i64, i64)) {
        if let Some(attempt) = self.attempts.get_mut(request.lock)
            && attempt.serial == request.serial
            && status > 0
        {
            attempt.token = Some(token);
        }
    }
}

/// Sets the clock, and now and then does what others might to the keys.
fn disturb(sides: &mut [Side; 2], rng: &mut Rng, micros: &mut i64) {
    *micros += match rng.u8(..40) {
        0 => BEAT_MS * 1000,
        // No call is quicker than the microsecond that it counts for each entry it adds.
        1..10 => rng.i64(LOCKS.len() as i64..30),
        _ => rng.i64(0..1_000_000),
    };
    let (event, lock) = (rng.u8(..60), LOCKS[rng.usize(..LOCKS.len())]);
    for side in sides {
        side.query::<()>(("DEL", "clock"));
        side.query::<()>(("RPUSH", "clock", *micros / 1_000_000, *micros % 1_000_000));
        match event {
            0 => side.query(("SET", lock, "foreign", "PX", LEASE_MS)),
            1..5 => side.query(("DEL", lock)),
            // With a notice there already, RPUSH does not answer 1: as if nobody listened.
            7..20 => side.query((
                "RPUSH",
                format!("lock:wake:host:{}:ab:direct", event % 3),
                "",
            )),
            5 => side.query(("SET", COUNTER, *micros + 2_000_000)),
            6 => side.query(("DEL", COUNTER)),
            _ => {}
        }
    }
}

#[test]
fn each_fast_path_does_what_the_general_path_would() {
    let server = Server::start();
    let marked = format!("redis.call('SET', 'general', 1)\n{GENERAL_PATH}");
    let mut sides = [
        Side::new(&server, 0, &[(GENERAL_PATH, &marked)]),
        Side::new(&server, 1, &[]),
    ];
    let mut served_fast = BTreeSet::new();
    for seed in 0..45 {
        server.run("FLUSHALL");
        let (mut rng, mut micros) = (Rng::with_seed(seed), 1_800_000_000_000_000);
        let mut clients = Vec::from_iter((0..=seed % 3).map(|number| Client {
            id: format!("host:{number}:ab"),
            attempts: BTreeMap::new(),
            serials: 0,
            tries_in_twelve: if seed % 5 == 0 { 10 } else { 1 },
            secret: 0,
        }));
        for _ in 0..60 {
            disturb(&mut sides, &mut rng, &mut micros);
            let client = rng.choice(&mut clients).unwrap();
            let batch = client.next_batch(&mut rng);
            if batch.is_empty() {
                continue;
            }
            let tag = tag(&batch);
            let fast = (sides[0].run(&tag, &batch), sides[0].contents());
            let general = (sides[1].run("general", &batch), sides[1].contents());
            assert_eq!(fast, general, "seed {seed}: {batch:?}");
            for (request, reply) in batch.iter().zip(&fast.0) {
                client.hear(request, *reply);
            }
            if !sides[0].query::<bool>(("DEL", "general")) {
                served_fast.extend([shape(&batch, &fast.0, &fast.1), tag]);
            }
        }
    }
    for shape in [
        "granted",
        "released",
        "granted granted granted",
        "released released",
        "busy, with a queue",
        "released and pushed",
        "released and pushed, with a queue",
        "single acquire",
        "single try",
        "single release",
        "batch acquire",
        "batch try",
        "batch release",
    ] {
        assert!(served_fast.contains(shape), "{shape} in {served_fast:?}");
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
    let is_pushed = |key: &String| key.starts_with("lock:wake:") && key.contains("xff");
    let pushed = if contents.iter().any(is_pushed) {
        " and pushed"
    } else {
        ""
    };
    words + pushed + if queued { ", with a queue" } else { "" }
}

#[test]
fn the_fast_renewal_does_what_the_general_path_would() {
    const OWNERS: [&str; 2] = ["host:1:ab:1:", "host:1:ab:2:"];
    let server = Server::start();
    // How the second of two locks stands, the lease asked for, and whether the fast path serves it.
    let own = "redis.call('HSET', key, owner .. 7, 1)";
    let expiring = |ms: i64| format!("{own} redis.call('PEXPIRE', key, '{ms}')");
    for (state, ttl, is_fast) in [
        (&*expiring(LEASE_MS / 2), LEASE_MS, true),
        (own, LEASE_MS, true),
        (&expiring(2 * LEASE_MS), LEASE_MS, false),
        // The expiry passes while it is being set.
        (own, 0, false),
        ("", LEASE_MS, false),
        ("redis.call('SET', key, 'foreign')", LEASE_MS, false),
        (
            "redis.call('HSET', key, 'host:1:ab:22:7', 1)",
            LEASE_MS,
            false,
        ),
        (
            "redis.call('HSET', key, 'forced ' .. owner .. 7, 1)",
            LEASE_MS,
            false,
        ),
        // It was downgraded.
        (
            "redis.call('ZADD', key, 0, 'lock shared', '1e15', owner)",
            LEASE_MS,
            false,
        ),
    ] {
        let [fast, general] = ["batch renew", "general"].map(|tag| {
            server.run("FLUSHALL");
            for (lock, owner, state) in [(LOCKS[0], OWNERS[0], own), (LOCKS[1], OWNERS[1], state)] {
                let script = format!("local key, owner = KEYS[1], ARGV[1] {state}");
                server.run(("EVAL", script, 1, lock, owner));
            }
            let script = ("EVAL", lock_scripts::BATCH, 2, &LOCKS[..2]);
            let header = format!("renew {ttl} exclusive 0 0");
            let reply: Value = server.query((script, tag, header, &OWNERS[..]));
            let left = |lock| server.query::<i64>(("PTTL", lock));
            let quarters = |ms: i64| if ms < 0 { ms } else { ms / (LEASE_MS / 4 + 1) };
            (reply, [LOCKS[0], LOCKS[1]].map(left).map(quarters))
        });
        assert_eq!(fast.1, general.1, "{state}");
        if is_fast {
            let all_renewed = Value::Array([1, 0, 1, 0].map(Value::Int).into());
            assert_eq!((fast.0, general.0), (Value::Int(0), all_renewed), "{state}");
        } else {
            assert_eq!(fast.0, general.0, "{state}");
        }
    }
}
