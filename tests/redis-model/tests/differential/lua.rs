//! What scripts see of Redis, and what Redis makes of their results.

use redis::Value;
use redis_model::{Scripts, Server};

use crate::real::Real;
use crate::{slices, words};

/// Each runs with a string at `KEYS[1]` and nothing at `KEYS[2]`.
const IN_EVERY_VERSION: &[&str] = &[
    "return",
    "return false",
    "return true",
    "return { 1.9, -1.9, true, false, 'a\\0\\255', { 2, {} }, nil, 3 }",
    "return 2 ^ 53 - 1, 'dropped'",
    "return { ok = 'a\\r\\nb' }",
    "return { ok = 'OK' }",
    "return { { ok = 'inner' }, { ok = 1 }, { err = 1, 2 } }",
    "return { KEYS, ARGV, type(ARGV[1]) }",
    "return { redis.call('TYPE', KEYS[1]).ok, redis.call('SET', KEYS[1], 1).ok }",
    "return redis.call('GET', KEYS[2]) == false",
    "return redis.call('HMGET', KEYS[2], 'a', 'b')[2] == false",
    "return redis.pcall('HGET', KEYS[1], 'a')",
    "return { redis.pcall('HGET', KEYS[1], 'a').err, 'goes on' }",
    "return redis.call('SET', KEYS[2], 4102444800000001) and redis.call('GET', KEYS[2])",
    "return { 4102444800000001 .. '', string.format('%d', -4102444800000001), '7' + 1 }",
    "return { pcall(error, 'text', 0) }",
    "return { pcall(function() return 1, false, 3 end) }",
    "return { '10' < '9', 'B' < 'a', tonumber('0x10'), tonumber('inf') == math.huge }",
];

const IN_THE_MODELLED_VERSION: &[&str] = &[
    "return { err = 'CODE text' }",
    "return { 1, { err = 'ERR inner' } }",
    "redis.call('SET', KEYS[2], 'stays')\nredis.call('HGET', KEYS[1], 'a')\nredis.call('DEL', KEYS[1])",
    "return { pcall(redis.call, 'HGET', KEYS[1], 'a') }",
    "return { pcall(error, { err = 'CODE text' }) }",
    "error('LOCKCORE text', 0)",
    "\nerror('text')",
    "error({ err = 'CODE text' })",
    "local function add(a)\nreturn a + 1\nend\nadd()",
    "leaked = 1",
    "return redis.pcall()",
    "return redis.pcall('GET')",
    "return redis.pcall('GET', {})",
    "return redis.pcall('SET', KEYS[1], nil)",
    "return redis.pcall('SET', KEYS[1], true)",
    "return redis.pcall('PEXPIRE', KEYS[1], 1.5)",
    "local texts = {}
     for index, number in ipairs { 0, 0.1, -2.5, 1e8, 1e16, 1e17, 2 ^ 63, 1e-4, 1e-5, 1 / 3, 1e300, -1 / 0 } do
       redis.call('SET', KEYS[1], number)
       redis.call('ZADD', KEYS[2], number, 'a')
       texts[index] = { redis.call('GET', KEYS[1]), redis.call('ZSCORE', KEYS[2], 'a') }
     end
     return texts",
    "redis.call('ZADD', KEYS[2], '-0', 'a') return redis.call('ZSCORE', KEYS[2], 'a')",
];

#[test]
fn scripts_see_and_return_the_same_values() {
    let (mut real, scripts) = (Real::start(), Scripts::new());
    let more = real.is_modelled_version.then_some(IN_THE_MODELLED_VERSION);
    for source in [IN_EVERY_VERSION, more.unwrap_or_default()].concat() {
        let (mut model, sha) = (Server::default(), scripts.load(source));
        assert_eq!(sha, real.load(source));
        real.flush();
        for command in [
            "SET a 1",
            &format!("EVALSHA {sha} 2 a b 7"),
            "GET a",
            "TYPE b",
        ]
        .map(words)
        {
            let modelled = model.execute(&scripts, &slices(&command));
            assert_eq!([modelled], real.run([&command]), "{source}");
        }
    }
}

#[test]
fn a_bad_script_call_gets_the_same_error() {
    let (mut real, scripts) = (Real::start(), Scripts::new());
    let code = |reply| match reply {
        Value::ServerError(error) => error.code().to_owned(),
        other => panic!("{other:?}"),
    };
    for key_count in ["0", "1", "-1", "x"] {
        let call = words(&format!("EVALSHA {} {key_count}", "0".repeat(40)));
        let [reply] = real.run([&call]);
        let modelled = Server::default().execute(&scripts, &slices(&call));
        assert_eq!(code(modelled), code(reply), "{key_count}");
    }
}
