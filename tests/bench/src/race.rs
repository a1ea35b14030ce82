//! Runs one workload for all contenders: warm-up, choice of settings, then interleaved rounds.

use std::collections::HashMap;
use std::collections::hash_map;
use std::ffi::OsString;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use redis::Cmd;

use crate::contender::{Build, Contender, Setting};
use crate::figures::Spread;
use crate::protocol::{Job, Mode, Outcome, STOCK_KEY, monotonic_nanos};
use crate::server::Server;
use crate::team::Team;
use crate::workload::{BUYERS, Workload};
use crate::{Options, exclusion};

/// A sale that is not over by then counts with the rate that it had reached.
pub const SALE_LIMIT: Duration = Duration::from_secs(10);

/// The machine's speed drifts within a second, so close races are run in this many times more rounds.
const SLICES: u32 = 5;

/// The result of one run.
#[derive(Default)]
pub struct Sample {
    pub round: usize,
    pub per_second: f64,
    /// On the hot key, the smallest and the largest part of the holds that a process got.
    pub shares: [f64; 2],
    /// On the hot key, the lock requests that Redis served for each hold.
    pub calls_per_hold: f64,
    /// Whether a sale reached its time limit.
    pub cut_short: bool,
}

pub enum Standing {
    Running(Setting, Vec<Sample>),
    Missing(&'static str),
    Failed(anyhow::Error),
}

pub struct Entry {
    pub contender: Contender,
    pub standing: Standing,
}

impl Entry {
    fn samples(&self) -> Option<&[Sample]> {
        match &self.standing {
            Standing::Running(_, samples) => Some(samples),
            _ => None,
        }
    }

    pub fn spread(&self, of: impl Fn(&Sample) -> f64) -> Option<Spread> {
        Some(Spread::of(self.samples()?.iter().map(of)))
    }

    /// This speed as a multiple of another's in the same round, with its confidence interval.
    pub fn lead_over(&self, other: &Self) -> Option<Spread> {
        let ours = self.samples()?;
        let ratio = |theirs: &Sample| {
            let ours = ours.iter().find(|ours| ours.round == theirs.round)?;
            Some(ours.per_second / theirs.per_second)
        };
        let ratios = other.samples()?.iter().filter_map(ratio).collect();
        Some(Spread::confidence(ratios))
    }

    pub fn speed(&self) -> Option<Spread> {
        self.spread(|sample| sample.per_second)
    }
}

pub struct Race {
    pub workload: Workload,
    pub entries: Vec<Entry>,
}

impl Race {
    pub fn entry(&self, contender: Contender) -> Option<&Entry> {
        self.entries
            .iter()
            .find(|entry| entry.contender == contender)
    }

    pub fn has_failure(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| matches!(entry.standing, Standing::Failed(_)))
    }
}

pub struct Track<'a> {
    server: &'a Server,
    options: &'a Options,
    builds: HashMap<Contender, Build>,
    teams: HashMap<Contender, Team>,
    runs: u32,
}

impl<'a> Track<'a> {
    pub fn new(server: &'a Server, options: &'a Options) -> Self {
        Self {
            server,
            options,
            builds: HashMap::new(),
            teams: HashMap::new(),
            runs: 0,
        }
    }

    pub fn race(&mut self, workload: Workload) -> Result<Race> {
        eprintln!("Measuring: {}", workload.title());
        let pinned = workload == Workload::Single;
        if pinned {
            self.teams.clear();
            self.server.set_pinned(true)?;
        }
        let mut entries = Vec::new();
        for &contender in Contender::value_variants() {
            let enters = match contender {
                Contender::NoLock => workload == Workload::Sale,
                _ => self.options.enters(contender),
            };
            if enters {
                let standing = self.prepare(workload, contender);
                let standing = standing.unwrap_or_else(|error| self.fail(contender, error));
                entries.push(Entry {
                    contender,
                    standing,
                });
            }
        }

        let rounds = match workload {
            Workload::Single | Workload::Parallel | Workload::Sale => self.options.rounds * SLICES,
            Workload::Hot | Workload::Proxy => self.options.rounds,
            Workload::Clients(_) => self.options.rounds.div_ceil(2),
        };
        let length = self.run_length(workload);
        for round in 0..rounds as usize {
            for turn in 0..entries.len() {
                // Each round starts with another contender.
                let next = (round + turn) % entries.len();
                let Entry {
                    contender,
                    standing,
                } = &mut entries[next];
                // The others' sales take seconds each.
                let sits_out = workload == Workload::Sale
                    && !matches!(contender, Contender::Ours | Contender::NoLock)
                    && round % SLICES as usize != 0;
                if !sits_out && let Standing::Running(setting, samples) = standing {
                    match self.run(workload, *contender, *setting, length) {
                        Ok(sample) => samples.push(Sample { round, ..sample }),
                        Err(error) => *standing = self.fail(*contender, error),
                    }
                }
            }
        }
        if pinned {
            self.teams.clear();
            self.server.set_pinned(false)?;
        }
        Ok(Race { workload, entries })
    }

    fn run_length(&self, workload: Workload) -> Duration {
        match workload {
            Workload::Sale => SALE_LIMIT,
            Workload::Single | Workload::Parallel | Workload::Clients(_) => {
                self.options.duration / 2
            }
            Workload::Hot | Workload::Proxy => self.options.duration,
        }
    }

    fn fail(&mut self, contender: Contender, error: anyhow::Error) -> Standing {
        self.teams.remove(&contender);
        Standing::Failed(error)
    }

    fn prepare(&mut self, workload: Workload, contender: Contender) -> Result<Standing> {
        let build = match self.builds.entry(contender) {
            hash_map::Entry::Occupied(built) => built.into_mut(),
            hash_map::Entry::Vacant(slot) => slot.insert(contender.build()?),
        };
        let mut command = match build.clone() {
            Build::Ready(command) => command,
            Build::Missing(program) => return Ok(Standing::Missing(program)),
        };
        if workload == Workload::Single {
            // Pinned from the start, since every runtime sizes itself by the cores that it sees.
            let taskset = ["taskset", "--cpu-list", self.server.pinned_core()];
            command.splice(..0, taskset.map(OsString::from));
        }
        let team = self
            .teams
            .entry(contender)
            .or_insert_with(|| Team::new(command));
        if contender == Contender::Redisson && team.size() == 0 {
            self.warm_up_jvms(workload)?;
        }
        Ok(Standing::Running(
            self.best_setting(workload, contender)?,
            Vec::new(),
        ))
    }

    /// Uncontended cycles run the most code per second, so they get it compiled soonest.
    fn warm_up_jvms(&mut self, workload: Workload) -> Result<()> {
        let (workload, processes) = match workload {
            Workload::Single => (Workload::Single, 1),
            _ => (Workload::Parallel, 4),
        };
        let jvm = Contender::Redisson;
        let settings = jvm.settings(false);
        let length = self.options.jvm_warm_up / settings.len() as u32;
        for setting in settings {
            let jobs = (0..processes).flat_map(|_| self.jobs(workload, jvm, setting, length));
            let jobs: Vec<Job> = jobs.collect();
            self.team(jvm).run(&jobs, || Ok(()))?;
        }
        Ok(())
    }

    /// Tries each setting once, which also warms the contender up on this workload.
    fn best_setting(&mut self, workload: Workload, contender: Contender) -> Result<Setting> {
        let mut settings = contender.settings(workload.mode().is_contended());
        if matches!(workload, Workload::Clients(_)) {
            // With one task per client, the fastest setting would be for the others never to retry.
            settings.truncate(1);
        }
        let mut length = self.run_length(workload);
        let mut best = (0.0, settings[0]);
        for setting in settings {
            if contender == Contender::Redisson && !matches!(workload, Workload::Clients(_)) {
                self.run(workload, contender, setting, length)?;
            }
            let speed = self.run(workload, contender, setting, length)?.per_second;
            if speed > best.0 {
                best = (speed, setting);
                if workload == Workload::Sale && contender != Contender::Redisson {
                    // A slower setting need not finish to lose.
                    length = length.min(Duration::from_secs_f64(f64::from(BUYERS) / speed));
                }
            }
        }
        Ok(best.1)
    }

    fn team(&mut self, contender: Contender) -> &mut Team {
        self.teams
            .get_mut(&contender)
            .expect("`prepare` made the team")
    }

    /// A job for each process, on a key that no earlier run has used.
    fn jobs(
        &mut self,
        workload: Workload,
        contender: Contender,
        setting: Setting,
        limit: Duration,
    ) -> Vec<Job> {
        self.runs += 1;
        let shape = workload.shape(contender);
        let address = match workload {
            Workload::Proxy => self.server.proxy,
            _ => self.server.address,
        };
        let job = |_| Job {
            mode: workload.mode(),
            address: address.to_string(),
            clients: shape.clients,
            tasks: shape.tasks,
            cycles: shape.cycles,
            limit,
            retry: setting.retry(),
            variant: setting.variant.to_owned(),
            key: format!("run{}", self.runs),
        };
        (0..shape.processes).map(job).collect()
    }

    fn run(
        &mut self,
        workload: Workload,
        contender: Contender,
        setting: Setting,
        length: Duration,
    ) -> Result<Sample> {
        let server = self.server;
        server.clear()?;
        // The rush of first attempts on a hot key is over before the measurement starts.
        let rush = if workload.mode() == Mode::Hot {
            length / 4
        } else {
            Duration::ZERO
        };
        let jobs = self.jobs(workload, contender, setting, rush + length);
        let team = self.team(contender);
        let (outcomes, sample) = match workload.mode() {
            Mode::Fresh | Mode::Own => {
                let (outcomes, ()) = team.run(&jobs, || Ok(()))?;
                return Ok(Sample {
                    per_second: rate(&outcomes),
                    ..Sample::default()
                });
            }
            Mode::Sale => sale(server, team, &jobs)?,
            Mode::Hot => hot_key(server, team, &jobs, contender, rush)?,
        };
        exclusion::check(
            outcomes
                .into_iter()
                .flat_map(|outcome| outcome.holds)
                .collect(),
        )?;
        Ok(sample)
    }
}

/// Cycles per second, from the first process's start to the last one's end.
fn rate(outcomes: &[Outcome]) -> f64 {
    let started = outcomes
        .iter()
        .map(|outcome| outcome.started)
        .fold(u64::MAX, u64::min);
    let ended = outcomes
        .iter()
        .map(|outcome| outcome.ended)
        .fold(0, u64::max);
    completed(outcomes) as f64 * 1e9 / (ended - started) as f64
}

fn completed(outcomes: &[Outcome]) -> u64 {
    outcomes.iter().map(|outcome| outcome.completed).sum()
}

fn sale(server: &Server, team: &mut Team, jobs: &[Job]) -> Result<(Vec<Outcome>, Sample)> {
    server.query::<()>(&Cmd::set(STOCK_KEY, BUYERS))?;
    let (outcomes, ()) = team.run(jobs, || Ok(()))?;
    let cut_short = completed(&outcomes) < u64::from(BUYERS);
    let stock: Option<i64> = server.query(&Cmd::get(STOCK_KEY))?;
    let stock = stock.context("the stock is gone")?;
    ensure!(
        cut_short || stock == 0,
        "{stock} updates of the stock were lost"
    );
    let sample = Sample {
        per_second: rate(&outcomes),
        cut_short,
        ..Sample::default()
    };
    Ok((outcomes, sample))
}

fn hot_key(
    server: &Server,
    team: &mut Team,
    jobs: &[Job],
    contender: Contender,
    rush: Duration,
) -> Result<(Vec<Outcome>, Sample)> {
    let mut commands = vec!["eval", "evalsha"];
    commands.extend(contender.acquires_without_script().then_some("set"));
    let (outcomes, (window, calls)) = team.run(jobs, || {
        let end = monotonic_nanos() + jobs[0].limit.as_nanos() as u64;
        thread::sleep(rush);
        let (start, calls_before) = (monotonic_nanos(), server.calls(&commands)?);
        thread::sleep(Duration::from_nanos(end.saturating_sub(monotonic_nanos())));
        Ok((start..end, server.calls(&commands)? - calls_before))
    })?;
    ensure!(
        !window.is_empty(),
        "the run was over before it could be measured"
    );
    let holds_in_window = |outcome: &Outcome| {
        outcome
            .holds
            .iter()
            .filter(|hold| window.contains(&hold.entered))
            .count() as f64
    };
    let holds: Vec<f64> = outcomes.iter().map(holds_in_window).collect();
    let total: f64 = holds.iter().sum();
    let shares = Spread::of(holds.iter().map(|holds| holds / total.max(1.0)));
    let sample = Sample {
        per_second: total * 1e9 / (window.end - window.start) as f64,
        shares: [shares.low, shares.high],
        calls_per_hold: calls as f64 / total.max(1.0),
        ..Sample::default()
    };
    Ok((outcomes, sample))
}
