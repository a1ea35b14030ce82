//! Runs one workload for all contenders: warm-up, choice of settings, then interleaved rounds.

mod exclusion;
mod jvm;
mod results;
mod rounds;
mod run;
mod team;
mod waits;

use std::collections::HashMap;
use std::collections::hash_map;
use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use lock_tests::Authority;
use tempfile::NamedTempFile;

use crate::contender::{Build, Contender, Setting};
use crate::deployment::{self, Servers};
use crate::stopwatch::Stopwatch;
use crate::workload::{Length, Workload};
use crate::{Options, machine};
pub use results::{Entry, Race, Runner, Standing};
pub use run::{Run, Sample};
pub use team::Team;
pub use waits::Wait;

/// A slower setting is shown too, if its trial had less than this part of the fastest one's burden of waits.
const FAIRER: f64 = 0.5;

pub struct Track<'a> {
    options: &'a Options,
    authority: Authority,
    /// Its certificate, for the workers to trust.
    authority_file: NamedTempFile,
    builds: HashMap<Contender, Build>,
    teams: HashMap<Contender, Team>,
    /// The core to which those teams are pinned.
    core: Option<usize>,
}

impl<'a> Track<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let (authority, authority_file) = (Authority::generate(), NamedTempFile::new()?);
        fs::write(&authority_file, authority.pem())?;
        Ok(Self {
            options,
            authority,
            authority_file,
            builds: HashMap::new(),
            teams: HashMap::new(),
            core: None,
        })
    }

    pub fn start_servers(&self, workload: &Workload) -> Servers {
        Servers::start(workload.deployment, &self.authority)
    }

    pub fn race(&mut self, workload: Workload, servers: Servers) -> Result<Race> {
        let _stopwatch = Stopwatch::start(&workload.title());
        servers.settle()?;
        self.pin(&workload, &servers)?;
        let mut entries = Vec::new();
        for &contender in Contender::value_variants() {
            let enters = match contender {
                Contender::NoLock => workload.is_sale(),
                _ => self.options.enters(contender),
            };
            if enters {
                let standings = self.prepare(&workload, &servers, contender);
                let standings = standings.unwrap_or_else(|error| vec![self.fail(contender, error)]);
                entries.extend(standings.into_iter().map(|standing| Entry {
                    contender,
                    standing,
                }));
            }
        }
        self.run_rounds(&workload, &servers, &mut entries);
        Ok(Race { workload, entries })
    }

    fn run_rounds(&mut self, workload: &Workload, servers: &Servers, entries: &mut [Entry]) {
        let usual = self.options.rounds;
        let length = workload.run_length(self.options.duration);
        for round in 0..rounds::count(workload.rounds, usual) {
            for index in rounds::line_up(entries, round, usual) {
                let entry = &mut entries[index];
                if let Standing::Running(runner) = &mut entry.standing {
                    match self.run(workload, servers, entry.contender, runner.setting, length) {
                        Ok(sample) => runner.samples.push(Sample { round, ..sample }),
                        Err(error) => entry.standing = self.fail(entry.contender, error),
                    }
                }
            }
        }
    }

    fn pin(&mut self, workload: &Workload, servers: &Servers) -> Result<()> {
        let core = workload
            .shape
            .pinned
            .then(machine::pinned_core)
            .transpose()?;
        if core != self.core {
            // Workers are pinned from their start: each runtime sizes itself by the cores it sees.
            self.teams.clear();
            self.core = core;
        }
        if let Some(core) = core {
            for primary in servers.primaries() {
                deployment::pin(primary, core)?;
            }
        }
        Ok(())
    }

    fn fail(&mut self, contender: Contender, error: anyhow::Error) -> Standing {
        // Its other setting may still run, on new workers.
        if let Some(team) = self.teams.get_mut(&contender) {
            team.dismiss();
        }
        Standing::Failed(error)
    }

    fn prepare(
        &mut self,
        workload: &Workload,
        servers: &Servers,
        contender: Contender,
    ) -> Result<Vec<Standing>> {
        if !contender.supports(servers.topology) {
            return Ok(vec![Standing::Unsupported]);
        }
        let build = match self.builds.entry(contender) {
            hash_map::Entry::Occupied(built) => built.into_mut(),
            hash_map::Entry::Vacant(slot) => slot.insert(contender.build()?),
        };
        let command = match build.clone() {
            Build::Ready(command) => self.in_environment(command),
            Build::Missing(program) => return Ok(vec![Standing::Missing(program)]),
        };
        let team = self.teams.entry(contender);
        let team = team.or_insert_with(|| Team::new(command));
        if contender == Contender::Redisson {
            jvm::warm_up(team, workload, servers, self.options.jvm_warm_up)?;
        }
        let trials = self.try_settings(workload, servers, contender)?;
        let chosen = choose(trials, workload.length == Length::Long);
        Ok(chosen.map(Standing::Running).collect())
    }

    fn in_environment(&self, command: Vec<OsString>) -> Vec<OsString> {
        let trust = format!("SSL_CERT_FILE={}", self.authority_file.path().display());
        let mut words = vec!["env".to_owned(), trust];
        if let Some(core) = self.core {
            words.extend(["taskset".into(), "--cpu-list".into(), core.to_string()]);
        }
        words
            .into_iter()
            .map(OsString::from)
            .chain(command)
            .collect()
    }

    /// Tries each setting once, which also warms the contender up on this workload.
    fn try_settings(
        &mut self,
        workload: &Workload,
        servers: &Servers,
        contender: Contender,
    ) -> Result<Vec<Runner>> {
        let length = workload.trial_length(self.options.duration);
        let mut trials = Vec::new();
        for setting in contender.settings(workload.competitors()) {
            if contender == Contender::Redisson && workload.shape.tasks > 1 {
                self.run(workload, servers, contender, setting, length)?;
            }
            trials.push(Runner {
                setting,
                trial: self.run(workload, servers, contender, setting, length)?,
                samples: Vec::new(),
            });
        }
        Ok(trials)
    }

    fn run(
        &mut self,
        workload: &Workload,
        servers: &Servers,
        contender: Contender,
        setting: Setting,
        length: Duration,
    ) -> Result<Sample> {
        let workload = match contender {
            Contender::NoLock => &workload.in_sequence(),
            _ => workload,
        };
        let run = Run {
            workload,
            servers,
            contender,
            setting,
            length,
        };
        run.measure(self.teams.get_mut(&contender).expect("`prepare` made it"))
    }
}

/// The fastest setting. A library can buy its rate with long waits, so its waits are fairly judged
/// only beside the setting that keeps them shortest.
fn choose(mut trials: Vec<Runner>, with_fairest: bool) -> impl Iterator<Item = Runner> {
    let burden = |runner: &Runner| runner.trial.waits.burden;
    trials.sort_by(|a, b| a.trial.per_second.total_cmp(&b.trial.per_second));
    let fastest = trials.pop();
    let bound = FAIRER * fastest.as_ref().map_or(0.0, burden);
    trials.retain(|runner| with_fairest && burden(runner) < bound);
    trials.sort_by(|a, b| burden(b).total_cmp(&burden(a)));
    fastest.into_iter().chain(trials.pop())
}
