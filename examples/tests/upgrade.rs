//! The released red-packet program beside today's. `make upgrade` builds it and runs this.

// Most of it is for the other tests of the programs.
#[allow(dead_code, unused_imports)]
#[path = "programs/support/mod.rs"]
mod support;

use std::ops::RangeInclusive;
use std::thread;

use private_redis::PrivateRedis;
use rusqlite::types::Value as Cell;
use serde_json::{Value, json};

use crate::support::{Program, Service, TestDatabase, query, start_redis, wait_until};

const RELEASED: &str = "released-red-packet";
const CURRENT: &str = "red-packet";

/// Every table and column of the released ledger.
const CONTENTS: [&str; 4] = [
    "SELECT id, cents, shares FROM packets ORDER BY 1",
    "SELECT packet_id, position, cents FROM shares ORDER BY 1, 2",
    "SELECT packet_id, position, user_id, cents FROM claims ORDER BY 1, 2",
    "SELECT packet_id, position, user_id, cents FROM conflicting_claims ORDER BY 1, 2, 3",
];

struct Stores {
    redis: PrivateRedis,
    database: TestDatabase,
}

impl Stores {
    fn new() -> Self {
        Self {
            redis: start_redis(),
            database: TestDatabase::new(),
        }
    }

    fn program(&self, name: &str, arguments: &str) -> Program {
        let program = Program::new(&format!("{name} {arguments}"));
        program.on(&self.redis).storing_in(&self.database)
    }

    fn serve(&self, name: &str) -> Service {
        Service::start(self.program(name, "serve"))
    }

    fn contents(&self) -> [Vec<Vec<Cell>>; 4] {
        let connection = self.database.connect();
        CONTENTS.map(|select| {
            let mut select = connection.prepare(select).unwrap();
            let columns = select.column_count();
            let rows = select.query_map([], |row| (0..columns).map(|n| row.get(n)).collect());
            rows.unwrap().map(Result::unwrap).collect()
        })
    }
}

/// Sends 10.00, and gives the answer's status.
fn send(service: &Service, id: &str, shares: u32) -> u16 {
    service
        .post(
            "/packets",
            json!({ "id": id, "amount": "10", "shares": shares }),
        )
        .0
}

/// The cents that each user gets.
fn open(service: &Service, id: &str, users: RangeInclusive<u32>) -> Vec<i64> {
    let open = |user| {
        let (status, claim) =
            service.post(&format!("/packets/{id}/open"), json!({ "user_id": user }));
        assert_eq!(status, 200, "{claim}");
        claim["cents"].as_i64().unwrap()
    };
    users.map(open).collect()
}

/// The released parts of a packet's results.
#[track_caller]
fn results(service: &Service, id: &str) -> Value {
    let (status, packet) = service.get(&format!("/packets/{id}"));
    assert_eq!(status, 200, "{packet}");
    let claims = packet["claims"].as_array().unwrap().iter();
    let claims: Vec<_> = claims
        .map(|claim| [&claim["user_id"], &claim["cents"]])
        .collect();
    json!([packet["cents"], packet["shares"], claims])
}

#[test]
fn a_released_red_packet_database_opens_whole_and_takes_more_packets() {
    let stores = Stores::new();
    let crowd = "--amount 5 --shares 20 --users 30 --processes 2";
    let run = stores.program(RELEASED, crowd).run();
    run.assert_passed("sent=5.00 claimed=5.00 claims=20 duplicates=0");
    let released = stores.serve(RELEASED);
    assert_eq!(
        [send(&released, "gift", 3), send(&released, "unopened", 2)],
        [201; 2]
    );
    open(&released, "gift", 1..=3);
    let gift = results(&released, "gift");
    let totals = "sent=25.00 claimed=15.00 claims=23 duplicates=0";
    released.stop().assert_passed(totals);
    let contents = stores.contents();
    assert_eq!(contents.each_ref().map(Vec::len), [3, 25, 23, 0]);

    // So that every answer comes from the database.
    query::<()>(&stores.redis, &["FLUSHALL"]);
    let current = stores.serve(CURRENT);
    assert_eq!(results(&current, "gift"), gift);
    assert_eq!(send(&current, "gift", 3), 200);
    current.stop().assert_passed(totals);
    assert_eq!(stores.contents(), contents);

    let run = stores.program(CURRENT, crowd).run();
    run.assert_passed("sent=5.00 claimed=5.00 claims=20 duplicates=0");
    let totals = "sent=30.00 claimed=20.00 claims=43 duplicates=0";
    stores.serve(CURRENT).stop().assert_passed(totals);
}

#[test]
fn a_conflict_in_a_released_red_packet_database_still_fails_the_audit() {
    let stores = Stores::new();
    let released = stores.serve(RELEASED);
    send(&released, "gift", 2);
    open(&released, "gift", 1..=1);
    let packet = &support::keys(&stores.redis, "*:packet:gift")[0];
    query::<()>(&stores.redis, &["HDEL", packet, "owner:1", "claim:1"]);
    query::<()>(&stores.redis, &["HSET", packet, "taken", "0"]);
    open(&released, "gift", 2..=2);
    let conflict = "claims to another user's share: 1";
    released.stop().assert_failed_audit(conflict);
    let contents = stores.contents();

    stores.serve(CURRENT).stop().assert_failed_audit(conflict);
    assert_eq!(stores.contents(), contents);
}

#[test]
fn both_versions_serve_the_same_red_packets_at_once() {
    let stores = Stores::new();
    // The released one is running already when today's first opens the database.
    let services = [RELEASED, CURRENT].map(|name| stores.serve(name));
    for (id, sender) in ["from-released", "from-current"].into_iter().zip(&services) {
        assert_eq!(send(sender, id, 20), 201);
        let [by_released, by_current] = thread::scope(|scope| {
            let opening = services
                .each_ref()
                .map(|service| scope.spawn(move || open(service, id, 1..=20)));
            opening.map(|thread| thread.join().unwrap())
        });
        assert_eq!(by_released, by_current);
        assert_eq!(results(&services[0], id), results(&services[1], id));
    }
    for service in services {
        service
            .stop()
            .assert_passed("sent=20.00 claimed=20.00 claims=40 duplicates=0");
    }
}

/// `killed` leaves a half-claimed packet in Redis, and its last events in the outbox.
fn take_over(killed: &str, successor: &str) {
    let stores = Stores::new();
    let service = stores.serve(killed);
    send(&service, "gift", 4);
    let mut promised = open(&service, "gift", 1..=1);
    let recorded = || stores.database.number("SELECT count(*) FROM claims");
    wait_until("the first claim is recorded", || recorded() == 1);
    let blocker = stores.database.connect();
    blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
    promised.extend(open(&service, "gift", 2..=2));
    send(&service, "unopened", 2);
    drop(service);
    drop(blocker);
    assert_eq!(recorded(), 1);

    let service = stores.serve(successor);
    assert_eq!(open(&service, "gift", 1..=4)[..2], promised);
    let totals = "sent=20.00 claimed=10.00 claims=4 duplicates=0";
    service.stop().assert_passed(totals);
    stores.serve(killed).stop().assert_passed(totals);
}

#[test]
fn todays_program_finishes_the_red_packets_of_the_released_one() {
    take_over(RELEASED, CURRENT);
}

#[test]
fn the_released_program_finishes_the_red_packets_of_todays() {
    take_over(CURRENT, RELEASED);
}
