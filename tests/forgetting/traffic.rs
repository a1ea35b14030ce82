//! What the grace costs a lock that meets no fault.

use crate::prelude::*;

const CYCLES: usize = 9;

/// How many requests most cycles of acquire and release send, and the words in each call of the last one.
async fn cycle_traffic(server: &Server, query: &str) -> (u64, Vec<usize>) {
    let proxy = Proxy::start(server);
    let client = connect(&(proxy.bare_url() + query)).await;
    let mut counts = Vec::new();
    for _ in 0..CYCLES {
        server.run(("SLOWLOG", "RESET"));
        let before = proxy.requests();
        hold(&client, "job").await.release().await.unwrap();
        counts.push(proxy.requests() - before);
    }
    // A beat may fall into a cycle.
    counts.sort_unstable();

    type Entry = (u64, u64, u64, Vec<Vec<u8>>, String, String);
    let log: Vec<Entry> = server.query(("SLOWLOG", "GET", 128));
    let calls = log.into_iter().map(|entry| entry.3).filter(|words| {
        words[0].eq_ignore_ascii_case(b"EVALSHA") && words.contains(&key("job").into_bytes())
    });
    (counts[CYCLES / 2], calls.map(|words| words.len()).collect())
}

#[tokio::test]
async fn an_uncontended_acquire_and_release_sends_the_same_two_calls_as_with_no_grace() {
    let server = Server::start_with(&["--slowlog-log-slower-than", "0"]);
    let with_grace = cycle_traffic(&server, "").await;
    assert_eq!((with_grace.0, with_grace.1.len()), (2, 2));
    assert_eq!(with_grace, cycle_traffic(&server, "?grace=0").await);
}

#[tokio::test]
async fn a_client_has_redis_cache_only_its_own_form_of_the_batch_script() {
    let texts = [
        &lock_scripts::guarded_batch(),
        lock_scripts::BATCH,
        lock_scripts::INSPECT,
        lock_scripts::FORCE_RELEASE,
    ];
    let server = Server::start();
    let hashes = texts.map(|text| server.query::<String>(("SCRIPT", "LOAD", text)));
    for (query, expected) in [("", [1, 0, 0, 0]), ("?grace=0", [0, 1, 0, 0])] {
        server.run(("SCRIPT", "FLUSH"));
        let _client = connect(&(server.bare_url() + query)).await;
        let cached: [i64; 4] = server.query(("SCRIPT", "EXISTS", &hashes));
        assert_eq!(cached, expected, "{query}");
    }
}
