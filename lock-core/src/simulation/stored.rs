//! Reading what a server has stored, in the format of `scripts/README.md`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use redis::{Arg, Cmd, FromRedisValue, Value};
use redis_model::{Scripts, Server};

use crate::protocol::{OwnerId, TakenLock};
use crate::store::redis::inspect;
use crate::store::redis::wire::Wire;

pub(super) fn key(name: &str) -> Vec<u8> {
    [b"lock:", name.as_bytes()].concat()
}

pub(super) fn is_marker(key: &[u8]) -> bool {
    key.starts_with(b"lock:\xffmarker")
}

pub(super) fn is_counter(key: &[u8]) -> bool {
    key.starts_with(b"lock:\xfftoken")
}

pub(super) fn is_cards(key: &[u8]) -> bool {
    key.starts_with(b"lock:\xffcards:")
}

pub(super) fn is_latch(key: &[u8]) -> bool {
    key.starts_with(b"lock:\xfflatch")
}

thread_local! {
    static SCRIPTS: Scripts = {
        let loaded = Scripts::new();
        Wire::scripts().for_each(|text| drop(loaded.load(text)));
        loaded
    };
}

pub(super) fn words(call: &Cmd) -> Vec<&[u8]> {
    let word = |argument| match argument {
        Arg::Simple(word) => Some(word),
        _ => None,
    };
    call.args_iter().filter_map(word).collect()
}

pub(super) fn execute(server: &mut Server, command: &[&[u8]]) -> Value {
    SCRIPTS.with(|scripts| server.execute(scripts, command))
}

fn query<T: FromRedisValue>(server: &mut Server, command: &[&[u8]]) -> T {
    redis::from_redis_value(execute(server, command)).unwrap()
}

pub(super) fn inspect(server: &mut Server, wire: &Wire, name: &str) -> Option<TakenLock> {
    let Value::Array(mut replies) = execute(server, &words(&wire.inspect(name))) else {
        panic!("inspecting {name:?} fails");
    };
    inspect::read(name, replies.remove(0)).unwrap()
}

/// An owner id, with the process whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Owner(pub(super) usize, pub(super) OwnerId);

pub(super) fn client_id(process: usize) -> String {
    format!("p:{process}:{process:016x}")
}

/// The process whose client id `text` starts with, after any prefix.
pub(super) fn process_in(text: &str) -> Option<usize> {
    text.split_once("p:")?.1.split(':').next()?.parse().ok()
}

/// A hold or a placeholder.
#[derive(Debug)]
pub(super) struct Lease {
    pub(super) owner: Owner,
    pub(super) is_placeholder: bool,
    /// It stands in for a holder that was forced out, until that has stopped.
    pub(super) is_forced: bool,
    pub(super) millis_left: i64,
}

pub(super) fn leases(server: &mut Server) -> Vec<Lease> {
    let keys = server.keys();
    let locks = keys.iter().filter(|key| !key.contains(&0xff));
    locks.flat_map(|key| leases_at(server, key)).collect()
}

/// For how long `owner` still holds the lock `name`, if it does.
pub(super) fn millis_left(server: &mut Server, name: &str, owner: Owner) -> Option<i64> {
    let leases = leases_at(server, &key(name));
    let own = leases
        .iter()
        .filter(|lease| lease.owner == owner && !lease.is_placeholder);
    own.map(|lease| lease.millis_left).max()
}

pub(super) fn leases_at(server: &mut Server, key: &[u8]) -> Vec<Lease> {
    let now = now_in_millis(server);
    let left: i64 = query(server, &[b"PTTL", key]);
    let mut holders: Vec<(String, i64)>;
    if query::<String>(server, &[b"TYPE", key]) == "hash" {
        holders = query(server, &[b"HGETALL", key]);
        holders.iter_mut().for_each(|(_, end)| *end = now + left);
    } else {
        holders = query(server, &[b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"]);
    }
    let lease = |(holder, end): (String, i64)| {
        let serial = holder.split([':', '*', '~']).nth(3).unwrap();
        Lease {
            owner: Owner(
                process_in(&holder).unwrap(),
                OwnerId(serial.parse().unwrap()),
            ),
            is_placeholder: holder.contains("kept "),
            is_forced: holder.contains("forced "),
            millis_left: left.min(end - now),
        }
    };
    let running = holders.into_iter().filter(|(_, end)| *end >= now);
    running.map(lease).collect()
}

/// Those whose leases are gone or shorter `after` a fault.
pub(super) fn cut_short(before: &mut Server, after: &mut Server) -> Vec<Owner> {
    let (kept, mut victims) = (leases(after), Vec::new());
    for lease in leases(before) {
        let mut same = kept.iter().filter(|kept| kept.owner == lease.owner);
        if !same.any(|kept| kept.millis_left >= lease.millis_left) {
            victims.push(lease.owner);
        }
    }
    // A pushed grant lasts as long as its waiter's heartbeat.
    let kept = offers(after);
    for (owner, left) in offers(before) {
        if kept.iter().any(|kept| kept.0 == owner && kept.1 < left) {
            victims.push(owner);
        }
    }
    victims
}

/// The addresses of the replicas in the marker, if it is that of the run `run_id`.
pub(super) fn known_replicas(server: &mut Server, run_id: u64) -> Vec<String> {
    let marker: Option<String> = query(server, &[b"GET", b"lock:\xffmarker"]);
    let marker = marker.filter(|marker| marker.contains(&format!(" run=r{run_id} ")));
    let words = marker.iter().flat_map(|marker| marker.split(' '));
    let lists = words.filter_map(|word| word.strip_prefix("replicas="));
    lists
        .flat_map(|list| list.split(','))
        .map(Into::into)
        .collect()
}

/// The owners that would take a pushed grant, and the milliseconds that it would last.
fn offers(server: &mut Server) -> Vec<(Owner, i64)> {
    let (mut offers, now) = (Vec::new(), now_in_millis(server));
    for queue in server
        .keys()
        .iter()
        .filter(|key| key.starts_with(b"lock:\xffqueue:"))
    {
        let members: BTreeMap<String, i64> =
            query(server, &[b"ZRANGE", queue, b"0", b"-1", b"WITHSCORES"]);
        for member in members.keys() {
            if let ["secret", client, serial, _] = Vec::from_iter(member.split(' '))[..] {
                let owner = Owner(
                    process_in(client).unwrap(),
                    OwnerId(serial.parse().unwrap()),
                );
                let beat = members.get(&format!("beat {client}"));
                offers.extend(beat.map(|beat| (owner, -beat - now)));
            }
        }
    }
    offers
}

fn now_in_millis(server: &mut Server) -> i64 {
    let (seconds, micros): (i64, i64) = query(server, &[b"TIME"]);
    seconds * 1000 + micros / 1000
}

pub(super) fn last_token(server: &mut Server, counter: &[u8]) -> u64 {
    query::<Option<u64>>(server, &[b"GET", counter]).unwrap_or(0)
}

/// The tokens that a notice grants, if it is a grant.
pub(super) fn tokens_in(notice: &[u8]) -> Option<RangeInclusive<u64>> {
    let grant = notice.split(|byte| *byte == 0xff).nth(1)?;
    (!grant.starts_with(b"forced ")).then_some(())?;
    let mut numbers = str::from_utf8(grant).unwrap().split(' ').skip(1);
    let mut next = || numbers.next().unwrap().parse::<u64>().unwrap();
    let (count, first) = (next(), next());
    Some(first..=first + count - 1)
}

/// For how long the lock that a notice grants is stored, if it is a grant.
pub(super) fn time_left_of_grant(server: &mut Server, notice: &[u8]) -> Option<Duration> {
    tokens_in(notice)?;
    let key = &notice[..notice.iter().position(|byte| *byte == 0xff)?];
    let millis: i64 = query(server, &[b"PTTL", key]);
    millis.try_into().ok().map(Duration::from_millis)
}
