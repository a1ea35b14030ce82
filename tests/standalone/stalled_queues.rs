//! Queues that the simulation has seen stand still in front of a free lock.

use lock_tests::Server;

const KEYS: [&[u8]; 3] = [b"lock:a", b"lock:\xFFqueue:a", b"lock:\xFFtoken"];

/// On a quorum, a waiter works out its arrival anew for each request. Two whose wall clocks gain
/// would otherwise keep stepping behind each other.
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

/// After a failover, the queue can have many entries that their clients have long left.
#[test]
fn a_client_that_drops_its_left_over_entry_wakes_the_next() {
    let server = Server::start();
    let ask = |client: &str, entry: u32| {
        let header = format!("plain-acquire 60000 1 {}", 1u64 << 52);
        let script = ("EVAL", lock_scripts::BATCH, KEYS.len(), &KEYS[..]);
        server.run((
            script,
            "general",
            header,
            format!("host:1:{client}:{entry}:"),
        ));
    };
    server.run(("SET", KEYS[0], "taken"));
    ask("a", 1);
    ask("b", 1);
    server.run(("DEL", KEYS[0]));
    ask("a", 2);
    assert_eq!(server.command_count("publish"), 1);
    // That entry may be a left-over too, and nobody would release a grant that was pushed to it.
    assert!(!server.exists("lock:a"));
}
