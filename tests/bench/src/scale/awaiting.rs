//! Whether an await in a body costs the same with few keys and with many.

use std::time::{Duration, Instant};

use anyhow::Result;
use lock_core::Client;
use lock_tests::Server;

use crate::Options;
use crate::figures::Spread;
use crate::report::Table;
use crate::stopwatch::Stopwatch;

const AWAITS_PER_BLOCK: u32 = 100;

pub async fn measure(server: &Server, options: &Options) -> Result<Table> {
    let _stopwatch = Stopwatch::start("an await in a body");
    let client = Client::connect(&server.bare_url()).await?;
    let length = options.duration / 8;
    let in_body = |keys: u32| {
        let lock = client.lock_all((0..keys).map(|number| format!("account:{number:04}")));
        tokio::spawn(async move { lock.run(|_| nanos_per_await(length)).await })
    };
    let mut rounds = Vec::new();
    for _ in 0..options.rounds {
        let bare = tokio::spawn(nanos_per_await(length)).await?;
        rounds.push([bare, in_body(2).await??, in_body(1_000).await??]);
    }
    let row = |(case, name): (usize, &str)| {
        let time = Spread::of(rounds.iter().map(|round| round[case]));
        vec![name.into(), time.to_string()]
    };
    let cases = ["No lock", "2 keys", "1,000 keys"].into_iter().enumerate();
    let header = ["Held", "ns per await"];
    Ok(Table::new(
        "An await under `lock_all`",
        &header,
        cases.map(row).collect(),
    ))
}

async fn nanos_per_await(length: Duration) -> f64 {
    let (start, mut awaits) = (Instant::now(), 0);
    while awaits == 0 || start.elapsed() < length {
        for _ in 0..AWAITS_PER_BLOCK {
            tokio::task::yield_now().await;
        }
        awaits += AWAITS_PER_BLOCK;
    }
    start.elapsed().as_secs_f64() * 1e9 / f64::from(awaits)
}
