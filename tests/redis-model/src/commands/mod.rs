//! The commands that the model knows. Each takes its arguments without the command's name.

mod hashes;
mod keys;
mod sorted_sets;
mod strings;

use std::ops::RangeInclusive;

use redis::Value;

use crate::Server;
use crate::reply::{Error, Reply, lacks};

type Command = fn(&mut Server, &[&[u8]]) -> Reply;

const MANY: usize = usize::MAX;

/// Each one's name, and how many arguments it takes. The commonest come first.
const COMMANDS: &[(&str, RangeInclusive<usize>, Command)] = &[
    ("exists", 1..=MANY, keys::exists),
    ("time", 0..=0, time),
    ("pexpire", 2..=MANY, keys::pexpire),
    ("pttl", 1..=1, keys::pttl),
    ("type", 1..=1, keys::type_of),
    ("del", 1..=MANY, keys::del),
    ("unlink", 1..=MANY, keys::del),
    ("set", 2..=MANY, strings::set),
    ("get", 1..=1, strings::get),
    ("hset", 3..=MANY, hashes::hset),
    ("hdel", 2..=MANY, hashes::hdel),
    ("hrandfield", 1..=MANY, hashes::hrandfield),
    ("zadd", 3..=MANY, sorted_sets::zadd),
    ("zrem", 2..=MANY, sorted_sets::zrem),
    ("zscore", 2..=2, sorted_sets::zscore),
    ("zcount", 3..=3, sorted_sets::zcount),
    ("zrange", 3..=MANY, sorted_sets::zrange),
    ("zrangebyscore", 3..=MANY, sorted_sets::zrangebyscore),
    ("zremrangebyscore", 3..=3, sorted_sets::zremrangebyscore),
    ("publish", 2..=2, publish),
    ("hget", 2..=2, hashes::hget),
    ("hmget", 2..=MANY, hashes::hmget),
    ("hgetall", 1..=1, hashes::hgetall),
    ("hexists", 2..=2, hashes::hexists),
    ("hlen", 1..=1, hashes::hlen),
    ("hincrby", 3..=3, hashes::hincrby),
];

pub(crate) fn run(server: &mut Server, words: &[&[u8]]) -> Reply {
    let (name, arguments) = words.split_first().expect("a command");
    let known = COMMANDS.iter().find(|(known, ..)| is(name, known));
    let (name, arity, command) = known.unwrap_or_else(|| lacks(name));
    if !arity.contains(&arguments.len()) {
        return Err(Error::Arity((*name).into()));
    }
    command(server, arguments)
}

fn is(word: &[u8], name: &str) -> bool {
    word.eq_ignore_ascii_case(name.as_bytes())
}

fn time(server: &mut Server, _: &[&[u8]]) -> Reply {
    let now = server.keyspace.now();
    let parts = [now.as_secs(), now.subsec_micros().into()];
    let texts = parts.map(|part| Value::BulkString(part.to_string().into()));
    Ok(Value::Array(texts.into()))
}

fn publish(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    let (channel, message) = (arguments[0].to_vec(), arguments[1].to_vec());
    server.published.push((channel, message));
    Ok(Value::Int(0))
}
