//! How a busy client comes through an outage: its memory, its waits, and its return to service.

pub mod load;
mod site;

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

use crate::Options;
use crate::figures::figure;
use crate::report::Table;
use crate::stopwatch::Stopwatch;
use load::{CALLS_PER_SECOND, CALLS_PER_SLICE, SLICE, Slice, WAIT};
pub use site::Form;
use site::Site;

const BEFORE: Duration = Duration::from_secs(2);
/// A restarted server spends up to 6 s of this in its grace.
const AFTER: Duration = Duration::from_secs(10);
/// How much longer than its outage a run may take.
const PATIENCE: Duration = Duration::from_secs(150);

/// Service is back at the start of the first such span in which this share of calls is served.
const STEADY: Duration = Duration::from_secs(1);
const STEADY_SHARE: f64 = 0.99;

struct Run {
    /// The peak so far: before the outage, halfway through it, and at the end of the run.
    megabytes: [f64; 3],
    slices: Vec<Slice>,
    began: Duration,
    ended: Duration,
}

pub fn measure(options: &Options) -> Result<Table> {
    // All start now, so that their graces pass together.
    let mut sites = Vec::new();
    for &form in Form::value_variants() {
        if options.outages.is_empty() || options.outages.contains(&form) {
            sites.push((form, Site::start(form)));
        }
    }
    let mut rows = Vec::new();
    let runtime = Runtime::new()?;
    for (form, site) in sites {
        let value = form.to_possible_value().context("a form has no name")?;
        let _stopwatch = Stopwatch::start(&format!("outage, {}", value.get_name()));
        let length = options.outage_length;
        let run = runtime
            .block_on(async { timeout(length + PATIENCE, Run::through(site, length)).await })
            .context("the run did not finish")??;
        rows.push(run.row(value.get_name()));
    }
    let title = format!(
        "An outage of {} under {} calls/s that wait {WAIT:?}",
        humantime::format_duration(options.outage_length),
        figure(CALLS_PER_SECOND.into()),
    );
    let header = [
        "Outage",
        "Served: before, meanwhile",
        "Peak MB: before, halfway, overall",
        "Longest wait, ms",
        "Back in service after, s",
    ];
    Ok(Table::new(&title, &header, rows))
}

impl Run {
    async fn through(site: Site, length: Duration) -> Result<Self> {
        site.outlast_grace();
        let mut client = Command::new(env::current_exe()?)
            .args(["--load-url", &site.url()])
            .args(["--load-replicas", &site.replicas().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let pid = client.id().context("the client has no process")?;
        let output = client.stdout.take().context("the client has no output")?;
        let mut lines = BufReader::new(output).lines();
        lines
            .next_line()
            .await?
            .context("the client did not start")?;
        let start = Instant::now();

        sleep(BEFORE).await;
        let before = peak_megabytes(pid)?;
        site.begin_outage();
        let began = start.elapsed();
        sleep(length / 2).await;
        let halfway = peak_megabytes(pid)?;
        sleep(length / 2).await;
        site.end_outage();
        let ended = start.elapsed();
        sleep(AFTER).await;
        let megabytes = [before, halfway, peak_megabytes(pid)?];

        drop(client.stdin.take());
        let mut slices = Vec::new();
        while let Some(line) = lines.next_line().await? {
            slices.push(Slice::parse(&line)?);
        }
        ensure!(client.wait().await?.success(), "the client failed");
        ensure!(
            served(&slices[..slices_in(began)]) > 0.0,
            "no call was served before the outage"
        );
        Ok(Self {
            megabytes,
            slices,
            began,
            ended,
        })
    }

    fn recovery(&self) -> Option<Duration> {
        let mut spans = self.slices[slices_in(self.ended)..].windows(slices_in(STEADY));
        let first = spans.position(|span| served(span) >= STEADY_SHARE)?;
        Some(SLICE * first as u32)
    }

    fn row(&self, name: &str) -> Vec<String> {
        let (before, meanwhile) =
            self.slices[..slices_in(self.ended)].split_at(slices_in(self.began));
        let percent = |slices| format!("{:.0}%", served(slices) * 100.0);
        let waits = self.slices.iter().map(|slice| slice.longest_wait);
        vec![
            format!("`{name}`"),
            [before, meanwhile].map(percent).join(", "),
            self.megabytes.map(|peak| format!("{peak:.1}")).join(", "),
            figure(waits.max().unwrap_or_default().as_secs_f64() * 1e3),
            match self.recovery() {
                Some(time) => format!("{:.2}", time.as_secs_f64()),
                None => format!("over {}", (AFTER - STEADY).as_secs()),
            },
        ]
    }
}

fn slices_in(time: Duration) -> usize {
    time.div_duration_f64(SLICE).round() as usize
}

/// The share of these slices' calls that were served.
fn served(slices: &[Slice]) -> f64 {
    let served: u32 = slices.iter().map(|slice| slice.served).sum();
    f64::from(served) / (f64::from(CALLS_PER_SLICE) * slices.len() as f64)
}

/// The most memory that the process has had resident.
fn peak_megabytes(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = peak.context("the client has ended")?.trim_end_matches("kB");
    Ok(kibibytes.trim().parse::<f64>()? * 1024.0 / 1e6)
}
