//! Random histories of plain commands, sent directly and through `redis.call` and `redis.pcall`.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use redis::Value;

use crate::twins::Twins;
use crate::{Words, pick, words};

/// Lowercase words stand for a random choice. Each type has its usual key, so that values grow.
const FORMS: &[&str] = &[
    "EXISTS key key",
    "TYPE key",
    "DEL key key",
    "UNLINK key",
    "GET string",
    "SET string integer",
    "SET string integer set-option",
    "SET string member GET set-option",
    "HSET hash member integer",
    "HSET hash member integer member member",
    "HSET hash member integer member",
    "HGET hash member",
    "HMGET hash member member",
    "HGETALL hash",
    "HDEL hash member member",
    "HEXISTS hash member",
    "HLEN hash",
    "HINCRBY hash member integer",
    "ZADD zset score member",
    "ZADD zset score member score member score member",
    "ZADD zset zadd-option score member",
    "ZADD zset zadd-option score member score member",
    "ZADD zset zadd-option zadd-option score member",
    "ZADD zset score member score",
    "ZREM zset member member",
    "ZSCORE zset member",
    "ZCOUNT zset bound bound",
    "ZRANGE zset integer integer",
    "ZRANGE zset integer integer WITHSCORES",
    "ZRANGEBYSCORE zset bound bound",
    "ZRANGEBYSCORE zset bound +inf LIMIT integer integer",
    "ZRANGEBYSCORE zset -inf bound WITHSCORES LIMIT integer integer",
    "ZRANGEBYSCORE zset bound bound LIMIT 0",
    "ZREMRANGEBYSCORE zset bound bound",
    "GET",
    "HLEN hash member",
    "ZADD zset score",
    "TIME",
    "PTTL key",
    "PEXPIRE key integer",
    "PEXPIRE key 1",
    "PEXPIRE key 5",
];

const THROUGH_LUA: [&str; 3] = [
    "return redis.call(unpack(ARGV))",
    "return redis.pcall(unpack(ARGV))",
    "local reply = redis.pcall(unpack(ARGV)) return { type(reply), reply == false, type(reply) == 'table' and #reply }",
];

fn fill(word: &'static str, rng: &mut Rng) -> String {
    let choices: &[&str] = match word {
        "string" | "hash" | "zset" if rng.u8(..10) > 0 => &[word],
        "key" | "string" | "hash" | "zset" => &["string", "hash", "zset", "other"],
        "member" => &["", "a", "ab", "b", "B", "10", "9", "é"],
        "integer" if rng.u8(..8) > 0 => &["0", "0", "1", "2", "3", "-1", "-1", "-2", "-9", "9"],
        "integer" => &[
            "",
            "x",
            "+1",
            "01",
            "-0",
            "1.0",
            "9000000000000000000",
            "9223372036854775808",
        ],
        "score" if rng.u8(..8) > 0 => &[
            "0",
            "1",
            "1",
            "2",
            "-1",
            "2.5",
            "4102444800000001",
            "-4102444800001",
        ],
        "score" => &["inf", "-inf", "+inf", "nan", "x", "1e3", "+2"],
        "bound" => return format!("{}{}", pick(rng, &["", "("]), fill("score", rng)),
        "set-option" => &["NX", "XX", "xx", "GET"],
        "zadd-option" => &["NX", "XX", "GT", "gt", "LT"],
        _ => &[word],
    };
    pick(rng, choices).into()
}

#[test]
fn random_commands_have_the_same_results() {
    let (mut twins, mut served, mut expired) = (Twins::start(), BTreeSet::new(), 0);
    for seed in 0..10 {
        let rng = &mut Rng::with_seed(seed);
        twins.begin_history(seed);
        for _ in 0..300 {
            let form = pick(rng, FORMS);
            let command: Words = form.split(' ').map(|word| fill(word, rng).into()).collect();
            // Redis 6.2 refuses the two together.
            if !twins.real.is_modelled_version && command.ends_with(&words("GET NX")) {
                continue;
            }
            let reads_clock = form.starts_with(['T', 'P']);
            let reply = match reads_clock || rng.bool() {
                true => twins.script(pick(rng, &THROUGH_LUA), &vec![], &command),
                false => twins.command(&command),
            };
            if !matches!(reply, Value::ServerError(_)) {
                served.insert(command[0].clone());
            }
            if rng.u8(..6) == 0 {
                let (ahead, back) = (rng.u64(..4000), Duration::from_millis(1));
                expired += twins.set_time(twins.now + Duration::from_micros(ahead) - back);
            }
        }
    }
    let names = FORMS.iter().map(|form| words(form).remove(0));
    assert_eq!(served, names.collect());
    assert!(expired >= 5, "only {expired} keys expired");
}
