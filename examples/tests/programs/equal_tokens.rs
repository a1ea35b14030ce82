//! Two holders with one token, as when two primaries serve at once.

use std::thread;

use lock_tests::{Aftermath, Proxy, Server};
use serde_json::{Value, json};

use crate::red_packet_http::{open, send};
use crate::support::{Program, Service, TestDatabase, assert_refusal, wait_until};

/// Far ahead of the clock, so that the counter alone decides the next token.
const TOKEN: u64 = 1 << 52;
const SALE: &str = "seckill:v1:main:sale";
const SALE_LOCKS: &str = "seckill:v1:main:lock:";

/// Leaves the locks under `prefix` as a primary has them that never heard of a grant of `TOKEN`.
fn forget_grant(redis: &Server, prefix: &str) {
    for key in redis.keys(prefix) {
        redis.run(("DEL", key));
    }
    let counter = [prefix.as_bytes(), b"\xFFtoken"].concat();
    redis.run(("SET", counter, TOKEN - 1));
}

fn shop(url: &str) -> Service {
    Service::start(Program::new("seckill serve --stock 778").args(["--redis-url", url]))
}

fn order(shop: &Service, user: i64) -> (u16, Value) {
    shop.post("/orders", json!({ "user_id": user }))
}

fn packets(url: &str, database: &TestDatabase) -> Service {
    let program = Program::new("red-packet serve").args(["--redis-url", url]);
    Service::start(program.storing_in(database))
}

/// Sends a packet, and gives its key and the prefix of its locks.
fn send_packet(service: &Service, redis: &Server) -> (String, String) {
    assert_eq!(send(service, "0.10", 10).0, 201);
    let [packet]: [String; 1] = redis.query(("KEYS", "*:packet:gift"));
    let locks = packet.replace("packet:gift", "lock:");
    (packet, locks)
}

#[test]
fn of_two_buyers_with_one_token_only_the_first_to_read_gets_the_item() {
    let redis = Server::start();
    let proxy = Proxy::start(&redis);
    let (first, second) = (shop(&proxy.url()), shop(&redis.url()));
    forget_grant(&redis, SALE_LOCKS);
    // Only the write names the stock that is left.
    let write = proxy.swallow_request("777", Aftermath::Silence);
    let (first_answer, second_answer) = thread::scope(|scope| {
        let under_way = scope.spawn(|| order(&first, 71));
        wait_until("the first write to be held up", || write.has_sprung());
        forget_grant(&redis, SALE_LOCKS);
        let second_answer = order(&second, 72);
        proxy.heal();
        (under_way.join().unwrap(), second_answer)
    });
    assert_eq!(redis.query::<u64>(("HGET", SALE, "fence")), TOKEN);
    second.stop().assert_passed("sold=1 duplicates=0 left=777");
    assert_eq!(first_answer.0, 201);
    assert_refusal(&second_answer, 429, "overtaken");
}

#[test]
fn of_a_users_two_requests_with_one_token_only_the_first_to_look_takes_a_share() {
    let (redis, database) = (Server::start(), TestDatabase::new());
    let proxy = Proxy::start(&redis);
    let first = packets(&proxy.url(), &database);
    let second = packets(&redis.url(), &database);
    let (packet, locks) = send_packet(&second, &redis);
    forget_grant(&redis, &locks);
    // Only taking a share names the packet's id by itself.
    let take = proxy.swallow_request("gift", Aftermath::Silence);
    let (first_answer, second_answer) = thread::scope(|scope| {
        let under_way = scope.spawn(|| open(&first, 1));
        wait_until("the first take to be held up", || take.has_sprung());
        forget_grant(&redis, &locks);
        let second_answer = open(&second, 1);
        proxy.heal();
        (under_way.join().unwrap(), second_answer)
    });
    assert_eq!(redis.query::<u64>(("HGET", packet, "fence:1")), TOKEN);
    second
        .stop()
        .assert_passed("sent=0.10 claimed=0.01 claims=1 duplicates=0");
    assert_eq!(first_answer.0, 200);
    assert_refusal(&second_answer, 429, "busy");
}

#[test]
fn a_sale_fenced_by_an_older_version_refuses_that_token_and_admits_the_next() {
    let redis = Server::start();
    let fields = [
        ("stock", 778),
        ("left", 778),
        ("opens_at", 0),
        ("fence", TOKEN),
    ];
    redis.run(("HSET", SALE, &fields));
    let shop = shop(&redis.url());
    forget_grant(&redis, SALE_LOCKS);
    assert_refusal(&order(&shop, 1), 429, "overtaken");
    assert_eq!(order(&shop, 1).0, 201);
    // An older version compares its own token with this field.
    assert_eq!(redis.query::<u64>(("HGET", SALE, "fence")), TOKEN + 1);
    shop.stop().assert_passed("sold=1 duplicates=0 left=777");
}

#[test]
fn a_packet_fenced_by_an_older_version_refuses_that_token_and_stays_readable_to_it() {
    let (redis, database) = (Server::start(), TestDatabase::new());
    let service = packets(&redis.url(), &database);
    let (packet, locks) = send_packet(&service, &redis);
    redis.run(("HSET", &packet, "fence:1", TOKEN));
    forget_grant(&redis, &locks);
    assert_refusal(&open(&service, 1), 429, "busy");
    assert_eq!(open(&service, 1).0, 200);
    assert_eq!(redis.query::<u64>(("HGET", &packet, "fence:1")), TOKEN + 1);
    // An older version fails on a packet with any value that is no integer.
    redis.try_query::<Vec<i64>>(("HVALS", &packet)).unwrap();
}
