//! On a quorum, a waiter tells the servers when it arrived, and works that out anew for each request.

use lock_tests::Server;

const KEYS: [&[u8]; 3] = [b"lock:a", b"lock:\xFFqueue:a", b"lock:\xFFtoken"];

/// Two waiters whose wall clocks gain would otherwise keep stepping behind each other, and leave a
/// free lock unused.
#[test]
fn a_waiter_never_loses_its_place_by_asking_again() {
    let server = Server::start();
    let is_granted = |client: &str, arrival: u32| {
        let header = format!("acquire 60000 exclusive 1 1 1 {arrival}");
        let script = ("EVAL", lock_scripts::BATCH, KEYS.len(), &KEYS[..]);
        let owner = format!("host:1:{client}:1:");
        server
            .query::<(i64, i64)>((script, "general", header, owner))
            .0
            == 1
    };
    server.run(("SET", KEYS[0], "taken"));
    assert!(!is_granted("a", 100) && !is_granted("b", 101));
    server.run(("DEL", KEYS[0]));
    assert!(is_granted("a", 102));
}
