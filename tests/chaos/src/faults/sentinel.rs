//! Failovers under Sentinel.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lock_tests::{Route, Sentinel, Server, wait_until};

const QUICK_DETECTION: Duration = Duration::from_millis(700);
const SLOW_DETECTION: Duration = Duration::from_secs(120);

pub fn start() -> Sentinel {
    let set = Sentinel::start(Route::Proxied);
    set.fail_over_after(SLOW_DETECTION);
    set
}

/// Leaves the old primary taking writes for `overlap` more.
pub fn switch_over(set: &Sentinel, overlap: Duration) {
    set.fail_over();
    sleep(overlap);
}

/// `kill` gets the replicas, and ends `primary`.
pub fn replace(set: &Sentinel, primary: &Server, kill: impl FnOnce(Vec<&Server>)) {
    kill(others(set, primary).collect());
    let killed = Instant::now();
    wait_until("a replica takes over", || {
        // Sentinels pass over a replica that was cut off ten detection times before they noticed.
        // Should a busy machine make them late, a fixed time would leave them none for good.
        set.fail_over_after(QUICK_DETECTION.max(killed.elapsed() / 4));
        sleep(QUICK_DETECTION);
        set.primary().port() != primary.port()
    });
    set.fail_over_after(SLOW_DETECTION);
    primary.restart_empty();
}

/// Waits for one primary that all the others follow. It points strays there itself, since the
/// sentinels would take ten seconds to.
pub fn settle(set: &Sentinel) {
    wait_until("the servers follow the sentinels' primary", || {
        if set.sentinels().iter().any(is_failing_over) {
            return false;
        }
        let primary = set.primary();
        let port = primary.public_port();
        for server in others(set, primary) {
            if server.info("replication", "master_port") != Some(port.to_string()) {
                server.run(("REPLICAOF", "127.0.0.1", port));
                server.run(("CONFIG", "REWRITE"));
            }
        }
        primary.is_primary() && others(set, primary).all(Server::is_replicating)
    });
}

pub fn others<'a>(set: &'a Sentinel, primary: &Server) -> impl Iterator<Item = &'a Server> {
    let port = primary.port();
    set.servers()
        .iter()
        .filter(move |server| server.port() != port)
}

fn is_failing_over(sentinel: &Server) -> bool {
    let state: HashMap<String, String> = sentinel.query(("SENTINEL", "MASTER", Sentinel::SERVICE));
    state["flags"].contains("failover_in_progress")
}
