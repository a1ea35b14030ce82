//! The CPU that it takes to keep many locks held.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bench::Holds;
use lock_core::Client;
use lock_tests::Server;
use redis::InfoDict;
use rustix::time::{ClockId, clock_gettime};

use crate::Options;
use crate::figures::{Spread, figure};
use crate::report::Row;
use crate::stopwatch::Stopwatch;

/// Seconds of CPU that this process and the server have used.
fn cpu_seconds(server: &Server) -> Result<[f64; 2]> {
    let client = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime))?;
    let info: InfoDict = server.query(("INFO", "cpu"));
    let used = |field| info.get::<f64>(field).context("no CPU time in INFO");
    Ok([
        client.as_secs_f64(),
        used("used_cpu_sys")? + used("used_cpu_user")?,
    ])
}

pub async fn measure(server: &Server, options: &Options) -> Result<Vec<Row>> {
    let _stopwatch = Stopwatch::start("renewal");
    let client = Client::builder()
        .lease(options.lease)
        .connect(&server.bare_url())
        .await?;
    let holds = Holds::take(&client, options.locks).await?;
    // Every lock is renewed once per period. The offset keeps a burst off a period's edge, and with the
    // default lease leaves out the first cards.
    let period = options.lease / 3;
    tokio::time::sleep(period / 3).await;
    let mut percentages = Vec::new();
    for _ in 0..3 {
        let (start, before) = (Instant::now(), cpu_seconds(server)?);
        tokio::time::sleep(period).await;
        let (elapsed, after) = (start.elapsed().as_secs_f64(), cpu_seconds(server)?);
        percentages.push([0, 1].map(|side| (after[side] - before[side]) / elapsed * 100.0));
    }
    ensure!(
        holds.all_held(),
        "a lock was lost while it should have been renewed"
    );
    holds.release().await?;

    let [client, redis] = [0, 1].map(|side| Spread::of(percentages.iter().map(|both| both[side])));
    let (locks, lease) = (
        figure(options.locks.into()),
        humantime::format_duration(options.lease),
    );
    Ok(vec![
        vec![
            format!("Renewing {locks} locks with a lease of {lease}"),
            format!("{client} % of a core"),
        ],
        vec!["The same, in Redis".into(), format!("{redis} % of a core")],
    ])
}
