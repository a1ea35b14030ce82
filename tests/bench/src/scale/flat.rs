//! Whether an operation costs the same among ten times as many holds or waiters.

use std::time::{Duration, Instant};

use anyhow::Result;
use bench::{Holds, Waiters};
use lock_core::Client;
use lock_tests::Server;

use crate::Options;
use crate::figures::{Spread, figure};
use crate::report::Row;
use crate::stopwatch::Stopwatch;

const OPERATIONS: [&str; 5] = [
    "Acquire",
    "Release",
    "Start of a wait",
    "Hand-over to a waiter",
    "Cancelled wait",
];

pub async fn measure(server: &Server, options: &Options) -> Result<Vec<Row>> {
    let _stopwatch = Stopwatch::start("cost per operation");
    let sizes = [options.locks / 10, options.locks];
    let mut rounds = Vec::new();
    for _ in 0..options.rounds {
        rounds.push([
            costs(server, sizes[0]).await?,
            costs(server, sizes[1]).await?,
        ]);
    }
    let row = |(operation, name)| {
        let cost = |size: usize| Spread::of(rounds.iter().map(|round| round[size][operation]));
        let (few, many): (Spread, Spread) = (cost(0), cost(1));
        let growth = many.median / few.median;
        vec![
            format!(
                "{name}, among {} and {}",
                figure(sizes[0].into()),
                figure(sizes[1].into())
            ),
            format!("{few} and {many} µs: {}×", figure(growth)),
        ]
    };
    Ok(OPERATIONS.into_iter().enumerate().map(row).collect())
}

/// Microseconds for each of the [`OPERATIONS`], when it is done `count` times.
async fn costs(server: &Server, count: u32) -> Result<[f64; 5]> {
    let client = Client::connect(&server.bare_url()).await?;
    let holder = Client::connect(&server.bare_url()).await?;
    let since = |start: Instant| start.elapsed().as_secs_f64() * 1e6 / f64::from(count);

    let start = Instant::now();
    let holds = Holds::take(&client, count).await?;
    let acquire = since(start);

    let start = Instant::now();
    holds.release().await?;
    let release = since(start);

    let guard = holder.lock("awaited").acquire().await?;
    let start = Instant::now();
    let waiters = Waiters::on(&client, "awaited", count).await;
    let wait = since(start);

    let start = Instant::now();
    guard.release().await?;
    waiters.finish().await?;
    let hand_over = since(start);

    let guard = holder.lock("awaited").acquire().await?;
    let waiters = Waiters::on(&client, "awaited", count).await;
    let start = Instant::now();
    waiters.cancel().await;
    let cancel = since(start);

    guard.release().await?;
    client.close(Duration::ZERO).await;
    Ok([acquire, release, wait, hand_over, cancel])
}
