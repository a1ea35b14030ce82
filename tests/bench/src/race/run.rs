//! One run of one contender, and what it measures.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use lock_tests::Server;
use redis::Connection;

use super::exclusion;
use super::team::Team;
use super::waits::Waits;
use crate::contender::{Contender, Setting};
use crate::deployment::{self, Servers};
use crate::figures::Spread;
use crate::protocol::{Body, Hold, Job, Outcome, monotonic_nanos, stock_key};
use crate::workload::{Length, Pattern, Workload};

/// The most that a Go `int` is sure to hold. The job's time limit comes first.
const ENDLESS: u32 = i32::MAX as u32;
const LONGEST_RUSH: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct Sample {
    pub round: u32,
    pub per_second: f64,
    /// Whether a fixed number of cycles reached the time limit.
    pub cut_short: bool,
    /// In a timed run on shared keys, the smallest and the largest part that a client got.
    pub shares: [f64; 2],
    /// In such a run, the lock requests that Redis served for each hold.
    pub calls_per_hold: f64,
    pub waits: Waits,
    /// In such a run, the mean time from a hold's end to the start of the next in another client.
    pub hand_over: Option<Duration>,
}

pub struct Run<'a> {
    pub workload: &'a Workload,
    pub servers: &'a Servers,
    pub contender: Contender,
    pub setting: Setting,
    pub length: Duration,
}

impl Run<'_> {
    pub fn measure(&self, team: &mut Team) -> Result<Sample> {
        self.servers.primaries().iter().for_each(deployment::clear);
        let Workload { body, pattern, .. } = self.workload;
        if let (Body::Buy, &Pattern::Zipf(keys)) = (body, pattern) {
            let stocks = Vec::from_iter((0..keys).map(|key| (stock_key(key), 0)));
            self.servers.primaries()[0].run(("MSET", stocks));
        }
        if self.workload.shares_keys() && self.workload.all_cycles().is_none() {
            self.in_window(team)
        } else {
            self.start_to_end(team)
        }
    }

    /// A job for each process, on keys that no earlier run has used.
    pub fn jobs(&self, limit: Duration) -> Vec<Job> {
        static RUNS: AtomicU32 = AtomicU32::new(0);
        let run = RUNS.fetch_add(1, Ordering::Relaxed);
        let Workload { shape, .. } = self.workload;
        let job = |process| Job {
            topology: self.servers.topology,
            address: self.servers.address.to_string(),
            first_client: process * shape.clients,
            clients: shape.clients,
            tasks: shape.tasks,
            cycles: match self.workload.length {
                Length::Cycles(cycles) => cycles,
                _ => ENDLESS,
            },
            limit,
            retry: self.setting.retry(),
            variant: self.setting.variant.to_owned(),
            body: self.workload.body,
            prefix: format!("run{run}"),
            keys: self.workload.pattern.keys(process),
        };
        (0..shape.processes).map(job).collect()
    }

    /// Counts the cycles from the first process's start to the last one's end.
    fn start_to_end(&self, team: &mut Team) -> Result<Sample> {
        let (outcomes, ()) = team.run(&self.jobs(self.length), || Ok(()))?;
        let started = outcomes.iter().map(|o| o.started).fold(u64::MAX, u64::min);
        let ended = outcomes.iter().map(|o| o.ended).fold(0, u64::max);
        let completed: u64 = outcomes.iter().map(|o| o.completed).sum();
        let all_cycles = self.workload.all_cycles();
        let cut_short = all_cycles.is_some_and(|all| completed < all.into());
        exclusive_holds(outcomes)?;
        if self.workload.is_sale() && !cut_short {
            let stock: i64 = self.servers.primaries()[0].query(("GET", stock_key(0)));
            let lost = completed as i64 + stock;
            ensure!(lost == 0, "{lost} updates of the stock were lost");
        }
        Ok(Sample {
            per_second: completed as f64 * 1e9 / (ended - started) as f64,
            cut_short,
            ..Sample::default()
        })
    }

    /// Counts the holds that begin once the rush of first attempts is over.
    fn in_window(&self, team: &mut Team) -> Result<Sample> {
        let rush = LONGEST_RUSH.min(self.length / 4);
        let limit = rush + self.length;
        let mut primaries = Vec::from_iter(self.servers.primaries().iter().map(Server::connection));
        let (outcomes, (mut window, calls)) = team.run(&self.jobs(limit), || {
            let end = monotonic_nanos() + limit.as_nanos() as u64;
            thread::sleep(rush);
            let (start, calls_before) = (monotonic_nanos(), self.lock_calls(&mut primaries)?);
            thread::sleep(Duration::from_nanos(end.saturating_sub(monotonic_nanos())));
            Ok((start..end, self.lock_calls(&mut primaries)? - calls_before))
        })?;
        // Once a process has stopped, its tasks no longer wait.
        window.end = outcomes.iter().map(|o| o.ended).fold(window.end, u64::min);
        ensure!(
            !window.is_empty(),
            "the run was over before it could be measured"
        );
        let shape = self.workload.shape;
        Ok(Sample {
            waits: Waits::of(&outcomes, shape.clients * shape.tasks, &window),
            ..self.summarize(exclusive_holds(outcomes)?, window, calls)
        })
    }

    fn lock_calls(&self, primaries: &mut [Connection]) -> Result<u64> {
        let mut commands = vec!["eval", "evalsha"];
        commands.extend(self.contender.acquires_without_script().then_some("set"));
        let calls = |primary| deployment::calls(primary, &commands);
        primaries.iter_mut().map(calls).sum()
    }

    fn summarize(&self, mut holds: Vec<Hold>, window: Range<u64>, calls: u64) -> Sample {
        holds.retain(|hold| window.contains(&hold.entered));
        let client = |hold: &Hold| hold.task / self.workload.shape.tasks;
        let mut per_client = vec![0.0; self.workload.shape.all_clients() as usize];
        for hold in &holds {
            per_client[client(hold) as usize] += 1.0;
        }
        let count = holds.len() as f64;
        let shares = Spread::of(per_client.iter().map(|holds| holds / count.max(1.0)));
        let gaps: Vec<u64> = exclusion::successions(&mut holds)
            .filter(|(first, second)| client(first) != client(second))
            .map(|(first, second)| second.entered - first.left)
            .collect();
        let counted_bodies =
            self.workload.body == Body::Buy && self.contender.acquires_without_script();
        let body_calls = if counted_bodies { count } else { 0.0 };
        let mean_gap = gaps.iter().sum::<u64>().checked_div(gaps.len() as u64);
        Sample {
            per_second: count * 1e9 / (window.end - window.start) as f64,
            shares: [shares.low, shares.high],
            calls_per_hold: (calls as f64 - body_calls) / count.max(1.0),
            hand_over: mean_gap.map(Duration::from_nanos),
            ..Sample::default()
        }
    }
}

fn exclusive_holds(outcomes: Vec<Outcome>) -> Result<Vec<Hold>> {
    let mut holds = Vec::from_iter(outcomes.into_iter().flat_map(|outcome| outcome.holds));
    exclusion::check(&mut holds)?;
    Ok(holds)
}
