//! Measures lock-core against other Redis lock libraries. The README beside this package gives the method.

mod contender;
mod deployment;
mod figures;
mod link;
mod machine;
mod outage;
mod protocol;
mod race;
mod recovery;
mod report;
mod scale;
mod stopwatch;
mod worker;
mod workload;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use lock_tests::Server;

use contender::Contender;
use deployment::Servers;
use race::Track;
use report::Report;
use workload::Workload;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// One key and one task per client, through a proxy that adds 1 ms
    ClientsProxy,
    /// One key and a body with GET and SET, 4 processes of 4 tasks, through the proxy
    ReadWrite,
    /// 1,000 keys with a Zipf spread and that body, through the proxy
    Zipf,
    /// One task through the proxy
    SingleProxy,
    /// The hot key through the proxy
    Proxy,
    /// `parallel` on a Cluster of three primaries
    ClusterParallel,
    /// `parallel` with TLS
    TlsParallel,
    /// `parallel` with Sentinel
    SentinelParallel,
    /// 256 tasks on their own keys
    Parallel,
    /// The same for 150 cycles a task
    Burst,
    /// 2,000 buyers in 4 processes
    Sale,
    /// One key, 4 processes of 500 tasks
    Hot,
    /// One key and one task per client
    Clients,
    /// One task, a new key each cycle, on one core
    Single,
    /// `single` on a Cluster of three primaries
    ClusterSingle,
    /// `single` with TLS
    TlsSingle,
    /// `single` with Sentinel
    SentinelSingle,
    /// Round trips and calls for a lock to pass to another client
    HandOver,
    /// Round trips to acquire 40 and 1,000 keys
    LockAll,
    /// CPU spent on renewing held locks
    Renewal,
    /// Bytes per hold and per waiter, and what stays after many keys
    Memory,
    /// Cost per operation at two sizes
    Flat,
    /// An await in a body that holds 2 and 1,000 keys
    Await,
    /// The attribute against the direct call
    Attribute,
    /// A blocking cycle against an async one, through the proxy
    Blocking,
    /// The time from a restart or a failover to the next grant
    Recovery,
    /// Memory, waits and recovery when Redis fails under load; runs only if named
    Outage,
}

/// Measures lock-core against other Redis lock libraries, on Redis servers of its own.
#[derive(Parser)]
struct Options {
    /// What to measure, separated by commas [default: all but outage]
    #[arg(short, long, value_delimiter = ',')]
    workloads: Vec<Part>,
    /// Who takes part, separated by commas [default: all]
    #[arg(short, long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// The numbers of clients in `clients` and `clients-proxy`
    #[arg(long, value_delimiter = ',', default_value = "4,16,64", value_parser = value_parser!(u32).range(2..=256))]
    clients: Vec<u32>,
    /// Runs of the leading contenders; more where runs are short, and fewer where they are long
    #[arg(short, long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The length of a timed run; the other timed races keep their proportion to it
    #[arg(short, long, default_value = "600ms", value_parser = run_length)]
    duration: Duration,
    /// How long new JVMs work before anything is measured
    #[arg(long, default_value = "15s", value_parser = run_length)]
    jvm_warm_up: Duration,
    /// Holds and waiters in the scale measurements; ten times as many keys pass through
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(100..=1_000_000))]
    locks: u32,
    /// The lease in the renewal measurement, which lasts two thirds as long
    #[arg(long, default_value = "30s", value_parser = run_length)]
    lease: Duration,
    /// The forms of outage, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    outages: Vec<outage::Form>,
    /// How long each outage lasts
    #[arg(long, default_value = "15s", value_parser = run_length)]
    outage_length: Duration,
    /// Put the new tables into docs/performance.md and tests/bench/results.md, and redraw the chart
    #[arg(long, conflicts_with = "contenders")]
    write: bool,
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
        (self.workloads.is_empty() && part != Part::Outage) || self.workloads.contains(&part)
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

    let start = Instant::now();
    let server = Server::start();
    let mut report = Report::begin(options.write)?;
    let machine = machine::describe(&server)?;
    if options.workloads.is_empty() {
        report.add(machine)?;
    } else {
        // Most figures on the pages are still those of the last whole run.
        println!("{machine}");
    }
    // Servers start long before their turn, so that their graces pass together.
    let links = link::Sites::start(&options);
    let track = Track::new(&options)?;
    let mut races = Vec::new();
    for workload in workload::catalogue(&options.clients) {
        if options.wants(workload.part) {
            races.push((track.start_servers(&workload), workload));
        }
    }
    if options.enters(Contender::Ours) && options.wants(Part::Recovery) {
        report.add(recovery::measure(&options)?)?;
    }
    let failed = run_races(track, races, &mut report)?;
    if options.enters(Contender::Ours) {
        links.measure(&options, &mut report)?;
        scale::measure(&server, &options, &mut report)?;
        if options.wants(Part::Outage) {
            report.add(outage::measure(&options)?)?;
        }
    }
    report.end();
    eprintln!("In all: {} s", start.elapsed().as_secs());
    ensure!(!failed, "a contender failed: see the tables");
    Ok(())
}

/// Tells whether a contender failed.
fn run_races(
    mut track: Track,
    races: Vec<(Servers, Workload)>,
    report: &mut Report,
) -> Result<bool> {
    let mut failed = false;
    for (servers, workload) in races {
        let race = track.race(workload, servers)?;
        report.add(report::race::table(&race))?;
        failed |= race.has_failure();
    }
    Ok(failed)
}
