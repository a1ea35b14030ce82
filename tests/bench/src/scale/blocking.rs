//! A blocking cycle against an async one, through the proxy.
//!
//! The two alternate in short blocks, and the result is the median ratio of neighbouring blocks.

use std::time::{Duration, Instant};

use anyhow::Result;
use lock_core::{Client, Lock};
use lock_tests::{Server, delay_line};
use tokio::runtime::Handle;

use crate::Options;
use crate::deployment::NEAR;
use crate::figures::Spread;
use crate::report::Table;
use crate::stopwatch::Stopwatch;

const CYCLES_PER_BLOCK: u32 = 16;

pub async fn measure(server: &Server, options: &Options) -> Result<Table> {
    let _stopwatch = Stopwatch::start("blocking calls");
    let proxy = delay_line(server, NEAR);
    let client = Client::connect(&format!("redis://{proxy}")).await?;
    let (runtime, length) = (Handle::current(), options.duration * options.rounds);
    let (sender, result) = tokio::sync::oneshot::channel();
    // A plain thread, as a program without a runtime has.
    std::thread::spawn(move || sender.send(compare(&client.lock("report"), &runtime, length)));
    let Spread { low, median, high } = result.await??;
    let row = vec![
        "A blocking cycle's speed over an async one's".into(),
        format!("{median:.2}× (95% confidence: {low:.2} to {high:.2})"),
    ];
    Ok(Table::of_lock_core("1 ms proxy: blocking calls", vec![row]))
}

fn compare(lock: &Lock, runtime: &Handle, length: Duration) -> Result<Spread> {
    let end = Instant::now() + length;
    let mut ratios = Vec::new();
    loop {
        let awaited = runtime.block_on(runtime.spawn(async_block(lock.clone())))??;
        ratios.push(awaited.div_duration_f64(blocking_block(lock)?));
        if Instant::now() >= end {
            return Ok(Spread::confidence(ratios));
        }
    }
}

async fn async_block(lock: Lock) -> Result<Duration> {
    let start = Instant::now();
    for _ in 0..CYCLES_PER_BLOCK {
        lock.run(async |_| ()).await?;
    }
    Ok(start.elapsed())
}

fn blocking_block(lock: &Lock) -> Result<Duration> {
    let start = Instant::now();
    for _ in 0..CYCLES_PER_BLOCK {
        lock.blocking_run(|_| ())?;
    }
    Ok(start.elapsed())
}
