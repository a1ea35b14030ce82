//! Commands on sorted sets.

use std::ops::{Bound, RangeBounds};

use redis::Value;

use super::is;
use crate::Server;
use crate::keyspace::SortedSet;
use crate::numbers::{float, format_float, integer};
use crate::reply::{Error, Reply, SYNTAX, count, lacks};

/// Which of its members `ZADD` stores.
#[derive(Default)]
struct Conditions {
    only_new: bool,
    only_old: bool,
    only_greater: bool,
    only_less: bool,
}

pub(super) fn zadd(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    let (mut conditions, mut rest) = (Conditions::default(), &arguments[1..]);
    while let [option, others @ ..] = rest {
        match option {
            _ if is(option, "nx") => conditions.only_new = true,
            _ if is(option, "xx") => conditions.only_old = true,
            _ if is(option, "gt") => conditions.only_greater = true,
            _ if is(option, "lt") => conditions.only_less = true,
            _ if ["ch", "incr"].iter().any(|name| is(option, name)) => {
                lacks(&[b"ZADD with ", *option].concat())
            }
            _ => break,
        }
        rest = others;
    }
    let (pairs @ [_, ..], []) = rest.as_chunks() else {
        return Err(SYNTAX);
    };
    if conditions.only_new && conditions.only_old {
        return Err(Error::new(
            "ERR XX and NX options at the same time are not compatible",
        ));
    }
    let Conditions {
        only_new,
        only_greater,
        only_less,
        ..
    } = conditions;
    if only_new && (only_greater || only_less) || only_greater && only_less {
        return Err(Error::new(
            "ERR GT, LT, and/or NX options at the same time are not compatible",
        ));
    }
    let scored = pairs
        .iter()
        .map(|[score, member]| Some((float(score)?, *member)));
    let scored: Option<Vec<_>> = scored.collect();
    let scored = scored.ok_or(Error::new("ERR value is not a valid float"))?;
    server.keyspace.with(arguments[0], |set| {
        let before = set.len();
        for (score, member) in scored {
            put(set, score, member, &conditions);
        }
        count(set.len() - before)
    })
}

fn put(set: &mut SortedSet, score: f64, member: &[u8], conditions: &Conditions) {
    let member = match set.iter().position(|(_, name)| name == member) {
        None if conditions.only_old => return,
        None => member.to_vec(),
        Some(_) if conditions.only_new => return,
        Some(old) if conditions.only_greater && score <= set[old].0 => return,
        Some(old) if conditions.only_less && score >= set[old].0 => return,
        Some(old) => set.remove(old).1,
    };
    // Adding zero turns minus zero into zero, as storing it in a small set does.
    let element = (score + 0.0, member);
    set.insert(set.partition_point(|other| *other < element), element);
}

pub(super) fn zrem(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    server.keyspace.with(arguments[0], |set: &mut SortedSet| {
        let before = set.len();
        set.retain(|(_, member)| !arguments[1..].contains(&member.as_slice()));
        count(before - set.len())
    })
}

pub(super) fn zremrangebyscore(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    let scores = score_range(arguments[1], arguments[2])?;
    server.keyspace.with(arguments[0], |set: &mut SortedSet| {
        let before = set.len();
        set.retain(|(score, _)| !scores.contains(score));
        count(before - set.len())
    })
}

pub(super) fn zscore(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    server.keyspace.with(arguments[0], |set: &mut SortedSet| {
        let found = set.iter().find(|(_, member)| member == arguments[1]);
        found.map_or(Value::Nil, |(score, _)| score_value(*score))
    })
}

pub(super) fn zcount(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    let scores = score_range(arguments[1], arguments[2])?;
    server.keyspace.with(arguments[0], |set: &mut SortedSet| {
        count(
            set.iter()
                .filter(|(score, _)| scores.contains(score))
                .count(),
        )
    })
}

pub(super) fn zrange(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    let with_scores = match arguments[3..] {
        [] => false,
        [option] if is(option, "withscores") => true,
        _ => lacks(b"the options of ZRANGE, but for WITHSCORES"),
    };
    let (first, last) = (integer(arguments[1])?, integer(arguments[2])?);
    server.keyspace.with(arguments[0], |set: &mut SortedSet| {
        let rank = |index: i64| index + if index < 0 { set.len() as i64 } else { 0 };
        let ranks = rank(first)..=rank(last);
        let chosen = (0..).zip(&*set).filter(|(rank, _)| ranks.contains(rank));
        list(chosen.map(|(_, element)| element), with_scores)
    })
}

pub(super) fn zrangebyscore(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    let (mut with_scores, mut offset, mut limit) = (false, 0, -1);
    let mut options = &arguments[3..];
    loop {
        options = match options {
            [] => break,
            [option, rest @ ..] if is(option, "withscores") => {
                with_scores = true;
                rest
            }
            [option, skipped, taken, rest @ ..] if is(option, "limit") => {
                (offset, limit) = (integer(skipped)?, integer(taken)?);
                rest
            }
            _ => return Err(SYNTAX),
        };
    }
    let scores = score_range(arguments[1], arguments[2])?;
    // A negative offset skips everything, and a negative limit is none.
    let [offset, limit] = [offset, limit].map(|n| usize::try_from(n).unwrap_or(usize::MAX));
    server.keyspace.with(arguments[0], |set: &mut SortedSet| {
        let chosen = set.iter().filter(|(score, _)| scores.contains(score));
        list(chosen.skip(offset).take(limit), with_scores)
    })
}

fn score_range(min: &[u8], max: &[u8]) -> Result<(Bound<f64>, Bound<f64>), Error> {
    let bound = |text: &[u8]| match text {
        [b'(', number @ ..] => float(number).map(Bound::Excluded),
        number => float(number).map(Bound::Included),
    };
    let range = bound(min).zip(bound(max));
    range.ok_or(Error::new("ERR min or max is not a float"))
}

fn score_value(score: f64) -> Value {
    Value::BulkString(format_float(score).into())
}

fn list<'a>(elements: impl Iterator<Item = &'a (f64, Vec<u8>)>, with_scores: bool) -> Value {
    let mut values = Vec::new();
    for (score, member) in elements {
        values.push(Value::BulkString(member.clone()));
        values.extend(with_scores.then(|| score_value(*score)));
    }
    Value::Array(values)
}
