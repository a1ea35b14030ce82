//! `red-packet serve`.

use std::collections::HashSet;
use std::thread;

use private_redis::PrivateRedis;
use serde_json::{Value, json};

use crate::support::{Program, Service, TestDatabase};
use crate::support::{assert_refusal, keys, query, start_redis, wait_until};

pub fn serve(redis: &PrivateRedis, database: &TestDatabase) -> Service {
    let program = Program::new("red-packet serve --lease 1500ms");
    Service::start(program.on(redis).storing_in(database))
}

pub fn send(service: &Service, amount: &str, shares: u32) -> (u16, Value) {
    service.post(
        "/packets",
        json!({ "id": "gift", "amount": amount, "shares": shares }),
    )
}

pub fn open(service: &Service, user: i64) -> (u16, Value) {
    service.post("/packets/gift/open", json!({ "user_id": user }))
}

fn packet_key(redis: &PrivateRedis) -> String {
    keys(redis, "*:packet:gift").pop().unwrap()
}

#[test]
fn a_packet_is_sent_clicked_opened_and_shown() {
    let service = Service::start(Program::new("red-packet serve"));
    let (status, sent) = service.post("/packets", json!({ "amount": "8.88", "shares": 2 }));
    assert_eq!((status, &sent["cents"]), (201, &json!(888)));
    let packet = format!("/packets/{}", sent["id"].as_str().unwrap());
    let click = || service.get(&format!("{packet}/click"));
    let open = |user| service.post(&format!("{packet}/open"), json!({ "user_id": user }));

    assert_eq!(
        click(),
        (200, json!({ "any_left": true, "shares_left": 2 }))
    );
    let claims = [open(1).1, open(2).1];
    assert_eq!(
        click(),
        (200, json!({ "any_left": false, "shares_left": 0 }))
    );
    assert_refusal(&open(3), 410, "empty");
    assert_eq!(open(1), (200, claims[0].clone()));

    let [first, second] = claims
        .each_ref()
        .map(|claim| claim["cents"].as_i64().unwrap());
    assert_eq!(first + second, 888);
    let (_, results) = service.get(&packet);
    assert_eq!(results["claims"], json!(claims));
    assert_eq!(results["luckiest"], claims[usize::from(second > first)]);
    service
        .stop()
        .assert_passed("sent=8.88 claimed=8.88 claims=2 duplicates=0");
}

#[test]
fn opening_at_the_same_moment_on_two_servers_gives_one_share() {
    let (redis, database) = (start_redis(), TestDatabase::new());
    let services = thread::scope(|scope| {
        let starting = [(); 2].map(|()| scope.spawn(|| serve(&redis, &database)));
        starting.map(|service| service.join().unwrap())
    });
    send(&services[0], "1000", 100);
    for user in 1..=10 {
        let answers: HashSet<_> = thread::scope(|scope| {
            let taps = [0, 1, 0, 1, 0, 1].map(|n| {
                let service = &services[n];
                scope.spawn(move || open(service, user))
            });
            taps.map(|tap| tap.join().unwrap()).into()
        });
        assert_eq!(answers, HashSet::from([open(&services[1], user)]));
    }
    assert_eq!(services[1].get("/packets/gift/click").1["shares_left"], 90);
}

#[test]
fn the_lock_is_per_packet_and_user_and_is_not_the_record_of_a_claim() {
    let (redis, database) = (start_redis(), TestDatabase::new());
    let service = serve(&redis, &database);
    send(&service, "1000", 10);
    let claim = open(&service, 1);
    assert_eq!(keys(&redis, "*:lock:open:*"), [""; 0]);
    assert_eq!(open(&service, 1), claim);

    let lock = packet_key(&redis).replace("packet:gift", "lock:open:gift:2");
    query::<()>(&redis, &["SET", &lock, "somebody", "EX", "600"]);
    assert_refusal(&open(&service, 2), 429, "busy");
    assert_eq!(open(&service, 3).0, 200);
}

#[test]
fn a_holder_with_an_outdated_token_takes_no_share() {
    let (redis, database) = (start_redis(), TestDatabase::new());
    let service = serve(&redis, &database);
    send(&service, "1000", 10);
    let newer_token = (1_u64 << 53).to_string();
    query::<()>(
        &redis,
        &["HSET", &packet_key(&redis), "fence:1", &newer_token],
    );
    assert_refusal(&open(&service, 1), 429, "busy");
    assert_eq!(service.get("/packets/gift/click").1["shares_left"], 10);
}

#[test]
fn shares_are_cached_for_a_day_and_then_the_ledger_answers() {
    let (redis, database) = (start_redis(), TestDatabase::new());
    let service = serve(&redis, &database);
    send(&service, "10", 3);
    let claim = open(&service, 1);
    let results = service.get("/packets/gift");
    let seconds_left: u32 = query(&redis, &["TTL", &packet_key(&redis)]);
    assert!((86_000..=86_400).contains(&seconds_left));

    wait_until("the claim to be recorded", || {
        database.number("SELECT count(*) FROM claims") == 1
    });
    query::<()>(&redis, &["EXPIRE", &packet_key(&redis), "0"]);
    assert_eq!(open(&service, 1), claim);
    assert_eq!(service.get("/packets/gift"), results);
    assert_eq!(
        send(&service, "10", 3).0,
        200,
        "an old id is not a new packet"
    );
    assert_refusal(&open(&service, 2), 410, "expired");
    assert_refusal(&service.get("/packets/gift/click"), 410, "expired");
}

#[test]
fn sending_again_with_the_same_id_sends_no_more_money() {
    let service = Service::start(Program::new("red-packet serve"));
    assert_eq!(send(&service, "10", 3).0, 201);
    assert_eq!(send(&service, "10.00", 3).0, 200);
    assert_refusal(&send(&service, "11", 3), 409, "id_taken");
    service
        .stop()
        .assert_passed("sent=10.00 claimed=0.00 claims=0 duplicates=0");
}

#[test]
fn bad_packets_are_refused_with_the_reason() {
    let service = Service::start(Program::new("red-packet serve"));
    for (body, reason) in [
        (json!({ "amount": "0", "shares": 1 }), "is zero"),
        (json!({ "amount": "-1", "shares": 1 }), "is negative"),
        (
            json!({ "amount": "1.001", "shares": 1 }),
            "finer than a cent",
        ),
        (
            json!({ "amount": "0.02", "shares": 3 }),
            "too small for 3 shares",
        ),
        (
            json!({ "amount": "1", "shares": 0 }),
            "from 1 to 10000 shares",
        ),
        (
            json!({ "amount": "1000000", "shares": 10_001 }),
            "from 1 to 10000 shares",
        ),
        (json!({ "amount": 1.5, "shares": 1 }), "expected a string"),
        (
            json!({ "amount": "1", "shares": 1, "id": "a/b" }),
            "letters, digits",
        ),
        (
            json!({ "amount": "1", "shares": 1, "ID": "a" }),
            "unknown field",
        ),
    ] {
        let (status, answer) = service.post("/packets", &body);
        assert_eq!(status, 422, "{body}: {answer}");
        assert!(
            answer["message"].to_string().contains(reason),
            "{body}: {answer}"
        );
    }
    assert_refusal(&open(&service, 1), 404, "not_found");
    assert_refusal(&service.get("/packets/gift/click"), 404, "not_found");
    assert_refusal(&service.get("/packets/%FF"), 404, "not_found");
    assert_refusal(&service.get("/packets/it's%20*"), 404, "not_found");
    service
        .stop()
        .assert_passed("sent=0.00 claimed=0.00 claims=0 duplicates=0");
}

#[test]
fn while_redis_is_down_the_service_says_so() {
    let (mut redis, database) = (start_redis(), TestDatabase::new());
    let service = serve(&redis, &database);
    send(&service, "10", 3);
    redis.kill();
    assert_refusal(&open(&service, 1), 503, "unavailable");
}
