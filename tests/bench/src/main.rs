//! Measures lock-core against other Redis lock libraries. docs/performance.md gives the method.

mod chart;
mod contender;
mod exclusion;
mod figures;
mod outage;
mod protocol;
mod proxy;
mod race;
mod report;
mod scale;
mod server;
mod team;
mod worker;
mod workload;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum, value_parser};

use contender::Contender;
use race::Track;
use server::Server;
use workload::Workload;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// One task, a new key each cycle, on one core
    Single,
    /// 256 tasks on their own keys
    Parallel,
    /// 2,000 buyers in 4 processes
    Sale,
    /// One key, 4 processes of 500 tasks
    Hot,
    /// The hot key through a proxy that adds 1 ms
    Proxy,
    /// One key with 1, 4, 16 and 64 clients
    Clients,
    /// CPU spent on renewing held locks
    Renewal,
    /// Bytes per hold and per waiter, and what stays after many keys
    Memory,
    /// Cost per operation at two sizes
    Flat,
    /// The attribute against the direct call
    Attribute,
    /// A blocking cycle against an async one, through the proxy
    Blocking,
    /// Memory, waits and recovery when Redis fails under load
    Outage,
}

/// Measures lock-core against other Redis lock libraries, on a Redis server of its own.
#[derive(Parser)]
struct Options {
    /// What to measure, separated by commas [default: everything]
    #[arg(short, long, value_delimiter = ',')]
    workloads: Vec<Part>,
    /// Who takes part, separated by commas [default: all]
    #[arg(short, long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Runs per contender and workload; five times as many where the race is close
    #[arg(short, long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The length of a timed run
    #[arg(short, long, default_value = "800ms", value_parser = run_length)]
    duration: Duration,
    /// How long new JVMs work before anything is measured
    #[arg(long, default_value = "15s", value_parser = run_length)]
    jvm_warm_up: Duration,
    /// Holds and waiters in the scale measurements; ten times as many keys pass through
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(100..=1_000_000))]
    locks: u32,
    /// The lease in the renewal measurement, which lasts about as long
    #[arg(long, default_value = "30s", value_parser = run_length)]
    lease: Duration,
    /// The forms of outage, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    outages: Vec<outage::Form>,
    /// How long each outage lasts
    #[arg(long, default_value = "15s", value_parser = run_length)]
    outage_length: Duration,
    /// Write an SVG chart to this file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Serve jobs from standard input as this contender
    #[arg(long, hide = true)]
    worker: Option<Contender>,
    /// Be the client of an outage, on this URL
    #[arg(long, hide = true)]
    load_url: Option<String>,
    /// How many replicas that client requires
    #[arg(long, hide = true, default_value_t = 0)]
    load_replicas: u32,
}

impl Options {
    fn wants(&self, part: Part) -> bool {
        self.workloads.is_empty() || self.workloads.contains(&part)
    }

    fn enters(&self, contender: Contender) -> bool {
        self.contenders.is_empty() || self.contenders.contains(&contender)
    }
}

fn run_length(text: &str) -> Result<Duration> {
    let length = humantime::parse_duration(text)?;
    let allowed = Duration::from_millis(10)..=Duration::from_secs(600);
    ensure!(allowed.contains(&length), "give 10ms to 10m");
    Ok(length)
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(contender) = options.worker {
        return worker::serve(contender);
    }
    if let Some(url) = &options.load_url {
        return outage::load::run(url, options.load_replicas);
    }

    let server = Server::start()?;
    println!("{}\n", server.describe()?);
    let mut track = Track::new(&server, &options);
    let mut races = Vec::new();
    for workload in Workload::RACES {
        if options.wants(workload.part()) {
            let race = track.race(workload)?;
            report::print_race(&race);
            races.push(race);
        }
    }
    if let Some(path) = &options.chart {
        fs::write(path, chart::draw(&races))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if options.wants(Part::Clients) {
        let sweep = Workload::SWEEP.into_iter().map(|w| track.race(w));
        let sweep = sweep.collect::<Result<Vec<_>>>()?;
        report::print_sweep(&sweep);
        races.extend(sweep);
    }
    drop(track);

    if options.enters(Contender::Ours) {
        scale::measure(&server, &options)?;
        if options.wants(Part::Outage) {
            outage::measure(&options)?;
        }
    }
    ensure!(
        !races.iter().any(race::Race::has_failure),
        "a contender failed: see the tables"
    );
    Ok(())
}
