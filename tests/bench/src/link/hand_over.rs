//! What it takes for a contended lock to pass to another client.

use anyhow::{Context, Result};

use crate::Options;
use crate::contender::{Contender, Setting};
use crate::deployment::{Servers, round_trip};
use crate::figures::Spread;
use crate::protocol::FAIR;
use crate::race::{Run, Team};
use crate::report::Table;
use crate::stopwatch::Stopwatch;
use crate::workload::one_task_per_client;

const CLIENTS: u32 = 4;

pub fn measure(servers: Servers, options: &Options) -> Result<Table> {
    let _stopwatch = Stopwatch::start("hand-over");
    servers.settle()?;
    let mut team = Team::new(Contender::Ours.rust_worker()?);
    let mut rows = Vec::new();
    for (variant, name) in [("plain", "Plain"), (FAIR, "`fair`")] {
        let run = Run {
            workload: &one_task_per_client(CLIENTS),
            servers: &servers,
            contender: Contender::Ours,
            setting: Setting::of(variant),
            length: options.duration * 2,
        };
        let (mut round_trips, mut calls) = (Vec::new(), Vec::new());
        for _ in 0..options.rounds {
            let ping = round_trip(servers.address)?;
            let sample = run.measure(&mut team)?;
            let hand_over = sample.hand_over.context("the lock never changed clients")?;
            round_trips.push(hand_over.div_duration_f64(ping));
            calls.push(sample.calls_per_hold);
        }
        let [round_trips, calls] = [round_trips, calls].map(|all| Spread::of(all).to_string());
        rows.push(vec![name.into(), round_trips, calls]);
    }
    let header = ["Lock", "Round trips", "Calls per hold"];
    Ok(Table::new(
        "10 ms proxy: passing a lock to another client",
        &header,
        rows,
    ))
}
