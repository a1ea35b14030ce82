//! The attribute against the call that a user would write instead.
//!
//! Noise over whole runs is far above the difference. So the two alternate in blocks of a few calls,
//! and the result is the median of thousands of ratios between neighbouring blocks.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use lock_core::{Client, distributed_lock};
use lock_tests::Server;

use crate::Options;
use crate::figures::Spread;
use crate::report::Table;
use crate::stopwatch::Stopwatch;

const CALLS_PER_BLOCK: u64 = 8;

#[distributed_lock(key = "order:{id}")]
async fn annotated(id: u64) -> lock_core::Result<u64> {
    Ok(black_box(id))
}

async fn direct(client: &Client, id: u64) -> lock_core::Result<u64> {
    let lock = client.lock(format!("order:{id}"));
    lock.try_run(|_| async move { Ok(black_box(id)) }).await
}

pub async fn measure(server: &Server, options: &Options) -> Result<Table> {
    let _stopwatch = Stopwatch::start("the attribute");
    let length = options.duration * options.rounds;
    let on_redis = extra_percent(&server.bare_url(), length).await?;
    let in_memory = extra_percent("memory://", length / 4).await?;
    let describe = |Spread { low, median, high }| {
        format!("{median:+.2}% (95% confidence: {low:+.2} to {high:+.2})")
    };
    let rows = vec![
        vec!["Extra time over the direct call".into(), describe(on_redis)],
        vec![
            "The same on `memory://`, with no network".into(),
            describe(in_memory),
        ],
    ];
    Ok(Table::of_lock_core("The attribute", rows))
}

async fn extra_percent(url: &str, length: Duration) -> Result<Spread> {
    let client = Client::connect(url).await?;
    let task = async move { client.with_default(compare(&client, length)).await };
    tokio::spawn(task).await?
}

async fn compare(client: &Client, length: Duration) -> Result<Spread> {
    let end = Instant::now() + length;
    let mut percentages = Vec::new();
    loop {
        // In random order, so that nothing periodic favours either.
        let (with, without) = if fastrand::bool() {
            (
                block(annotated).await?,
                block(|id| direct(client, id)).await?,
            )
        } else {
            let without = block(|id| direct(client, id)).await?;
            (block(annotated).await?, without)
        };
        percentages.push((with.div_duration_f64(without) - 1.0) * 100.0);
        if Instant::now() >= end {
            return Ok(Spread::confidence(percentages));
        }
    }
}

async fn block<F>(call: impl Fn(u64) -> F) -> Result<Duration>
where
    F: Future<Output = lock_core::Result<u64>>,
{
    let start = Instant::now();
    for id in 0..CALLS_PER_BLOCK {
        call(id).await?;
    }
    Ok(start.elapsed())
}
