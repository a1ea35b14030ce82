//! Counts the heap bytes that lock-core uses. It is a program of its own, so that the counting
//! allocator slows no timed run.
//!
//! Prints four numbers: bytes per hold, per waiter and per bare task, and the bytes by which the
//! heap grew while ten times `LOCKS` keys were taken and released.

use std::alloc::System;
use std::time::Duration;

use anyhow::Result;
use bench::{Holds, Waiters, pass_keys};
use clap::Parser;
use lock_core::Client;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Lets the client's own thread catch up with what the tasks did.
const SETTLE: Duration = Duration::from_millis(300);

#[derive(Parser)]
struct Options {
    url: String,
    locks: u32,
}

async fn live_bytes() -> f64 {
    tokio::time::sleep(SETTLE).await;
    let stats = HEAP.stats();
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

/// Each measurement has a new client, which has no spare capacity from the one before.
#[tokio::main]
async fn main() -> Result<()> {
    let Options { url, locks } = Options::parse();

    let client = Client::connect(&url).await?;
    let before = live_bytes().await;
    let holds = Holds::take(&client, locks).await?;
    let per_hold = (live_bytes().await - before) / f64::from(locks);
    holds.release().await?;
    client.close(Duration::ZERO).await;

    let before = live_bytes().await;
    let tasks = Waiters::idle(locks).await;
    let per_task = (live_bytes().await - before) / f64::from(locks);
    tasks.cancel().await;

    let holder = Client::connect(&url).await?;
    let guard = holder.lock("awaited").acquire().await?;
    let client = Client::connect(&url).await?;
    let before = live_bytes().await;
    let waiters = Waiters::on(&client, "awaited", locks).await;
    let per_waiter = (live_bytes().await - before) / f64::from(locks) - per_task;
    guard.release().await?;
    waiters.finish().await?;
    client.close(Duration::ZERO).await;

    let client = Client::connect(&url).await?;
    // The first keys bring the buffers to their working size.
    pass_keys(&client, 0, locks).await?;
    let before = live_bytes().await;
    pass_keys(&client, locks, 10 * locks).await?;
    let growth = live_bytes().await - before;

    println!("{per_hold} {per_waiter} {per_task} {growth}");
    Ok(())
}
