//! The client process. It starts calls at a fixed rate, however earlier ones fare.
//!
//! It prints an empty line as it begins, and stops when its standard input closes. Then it prints
//! a line for each slice of time: the calls served, and the longest wait in microseconds.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lock_core::{Client, Lock};
use tokio::task::JoinSet;

pub const CALLS_PER_SECOND: u32 = 10_000;
pub const WAIT: Duration = Duration::from_millis(100);
pub const SLICE: Duration = Duration::from_millis(10);
pub const CALLS_PER_SLICE: u32 = CALLS_PER_SECOND * SLICE.subsec_millis() / 1000;
const LAST_CALLS: Duration = Duration::from_secs(60);

/// What became of the calls that were due in one [`SLICE`].
#[derive(Clone, Copy, Default)]
pub struct Slice {
    /// Granted within [`WAIT`].
    pub served: u32,
    pub longest_wait: Duration,
}

impl Slice {
    pub fn parse(line: &str) -> Result<Self> {
        let (served, micros) = line.split_once(' ').context("a slice has two numbers")?;
        Ok(Self {
            served: served.parse()?,
            longest_wait: Duration::from_micros(micros.parse()?),
        })
    }
}

struct Call {
    number: u32,
    granted: bool,
    waited: Duration,
}

#[tokio::main]
pub async fn run(url: &str, replicas: u32) -> Result<()> {
    let client = Client::builder().wait(WAIT).replicas(replicas);
    let client = client.connect(url).await?;
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let (mut calls, mut slices) = (JoinSet::new(), Vec::new());
    let mut ticks = tokio::time::interval(Duration::from_millis(1));
    let (start, mut started) = (Instant::now(), 0);
    println!();

    while !input.is_finished() {
        ticks.tick().await;
        let due = (start.elapsed().as_secs_f64() * f64::from(CALLS_PER_SECOND)) as u32;
        for number in started..due {
            calls.spawn(call(number, client.lock(format!("order:{number:010}"))));
        }
        started = due;
        while let Some(call) = calls.try_join_next() {
            tally(&mut slices, call?);
        }
    }
    let last_calls = tokio::time::timeout(LAST_CALLS, calls.join_all()).await;
    for call in last_calls.context("some calls never ended")? {
        tally(&mut slices, call);
    }
    for slice in slices {
        println!("{} {}", slice.served, slice.longest_wait.as_micros());
    }
    Ok(())
}

async fn call(number: u32, lock: Lock) -> Call {
    let start = Instant::now();
    let guard = lock.acquire().await;
    let (granted, waited) = (guard.is_ok(), start.elapsed());
    if let Ok(guard) = guard {
        // The outage may have begun since the grant.
        let _ = guard.release().await;
    }
    Call {
        number,
        granted,
        waited,
    }
}

fn tally(slices: &mut Vec<Slice>, call: Call) {
    let index = (call.number / CALLS_PER_SLICE) as usize;
    slices.resize(slices.len().max(index + 1), Slice::default());
    let slice = &mut slices[index];
    slice.served += u32::from(call.granted && call.waited <= WAIT);
    slice.longest_wait = slice.longest_wait.max(call.waited);
}
