//! The time from a restart or a failover to the next grant.
//!
//! The runs do little but wait, so all go on at once, each on servers of its own.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lock_core::Client;
use lock_tests::{PATIENCE, Replicated, Route, Server, wait_until};
use tokio::runtime::Runtime;

use crate::Options;
use crate::deployment::{lone_sentinel, outlast_grace};
use crate::figures::Spread;
use crate::protocol::SENTINEL_SERVICE;
use crate::report::Table;
use crate::stopwatch::Stopwatch;

/// A round has five servers, and all rounds share the machine.
const MOST_ROUNDS: u32 = 5;

pub fn measure(options: &Options) -> Result<Table> {
    let _stopwatch = Stopwatch::start("recovery");
    let events: [(_, fn() -> _); 3] = [
        ("A restart with no data", || restart(&[])),
        ("A restart with the append-only file", || {
            restart(&["--appendonly", "yes"])
        }),
        ("A promotion by Sentinel", failover),
    ];
    let rounds = 0..options.rounds.min(MOST_ROUNDS);
    let start = |run| Vec::from_iter(rounds.clone().map(|_| thread::spawn(run)));
    let mut rows = Vec::new();
    for (name, runs) in events.map(|(name, run)| (name, start(run))) {
        let mut seconds = Vec::new();
        for run in runs {
            seconds.push(run.join().ok().context("a run panicked")??.as_secs_f64());
        }
        rows.push(vec![name.into(), Spread::of(seconds).to_string()]);
    }
    let header = ["After", "Next grant, s"];
    Ok(Table::new("Recovery", &header, rows))
}

fn restart(args: &[&str]) -> Result<Duration> {
    let server = Server::start_with(args);
    time_to_grant(&server.bare_url(), &server, || server.restart_from_disk())
}

fn failover() -> Result<Duration> {
    let group = Replicated::start(Route::Direct, 1);
    let sentinel = lone_sentinel(group.primary());
    let down_after = ("down-after-milliseconds", 2_000);
    sentinel.run(("SENTINEL", "SET", SENTINEL_SERVICE, down_after));
    wait_until("the sentinel knows the replica", || {
        let state = sentinel.info("sentinel", "master0");
        state.is_some_and(|state| state.contains("slaves=1"))
    });
    let url = format!("redis+sentinel://{}/{SENTINEL_SERVICE}", sentinel.address());
    time_to_grant(&url, group.primary(), || {
        wait_until("the replica is promoted", || {
            group.replicas()[0].is_primary()
        });
    })
}

/// Kills the primary under a client, which then waits for a free key. Counts from the end of `mend`.
fn time_to_grant(url: &str, primary: &Server, mend: impl FnOnce()) -> Result<Duration> {
    let runtime = Runtime::new()?;
    outlast_grace(primary);
    let client = runtime.block_on(Client::connect(url))?;
    runtime.block_on(client.lock("before").run(async |_| ()))?;
    primary.kill();
    let lock = client.lock("after").wait(PATIENCE);
    let waiter = runtime.spawn(async move { lock.run(async |_| Instant::now()).await });
    mend();
    let mended = Instant::now();
    Ok(runtime.block_on(waiter)?? - mended)
}
