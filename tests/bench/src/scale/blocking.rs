//! A blocking cycle against an async one, through the proxy.
//!
//! The two alternate in short blocks, and the result is the median ratio of neighbouring blocks.

use std::time::{Duration, Instant};

use anyhow::Result;
use lock_core::{Client, Lock};
use tokio::runtime::Handle;

use super::{Row, judged};
use crate::Options;
use crate::figures::Spread;
use crate::server::Server;

const CYCLES_PER_BLOCK: u32 = 16;
const TARGET: f64 = 0.8;

pub async fn measure(server: &Server, options: &Options) -> Result<Row> {
    eprintln!("Measuring: blocking calls");
    let client = Client::connect(&format!("redis://{}", server.proxy)).await?;
    let (runtime, length) = (Handle::current(), options.duration * options.rounds);
    let (sender, result) = tokio::sync::oneshot::channel();
    // A plain thread, as a program without a runtime has.
    std::thread::spawn(move || sender.send(compare(&client.lock("report"), &runtime, length)));
    let Spread { low, median, high } = result.await??;
    Ok(judged(
        "A blocking cycle's speed over an async one's, through the proxy".into(),
        format!("{median:.2}× (95% confidence: {low:.2} to {high:.2})"),
        &format!("at least {TARGET}×"),
        low >= TARGET,
    ))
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
