//! What the contenders achieved on one workload.

use super::{Sample, Wait};
use crate::contender::{Contender, Setting};
use crate::figures::Spread;
use crate::workload::Workload;

pub enum Standing {
    Running(Runner),
    Missing(&'static str),
    Unsupported,
    Failed(anyhow::Error),
}

/// A contender with one of its settings.
pub struct Runner {
    pub setting: Setting,
    pub trial: Sample,
    pub samples: Vec<Sample>,
}

pub struct Entry {
    pub contender: Contender,
    pub standing: Standing,
}

impl Entry {
    fn samples(&self) -> Option<&[Sample]> {
        match &self.standing {
            Standing::Running(runner) => Some(&runner.samples),
            _ => None,
        }
    }

    pub fn spread(&self, of: impl Fn(&Sample) -> f64) -> Option<Spread> {
        Some(Spread::of(self.samples()?.iter().map(of)))
    }

    /// This speed as a multiple of another's in the same round.
    pub fn lead_over(&self, other: &Self) -> Option<Spread> {
        let ours = self.samples()?;
        let ratio = |theirs: &Sample| {
            let ours = ours.iter().find(|ours| ours.round == theirs.round)?;
            Some(ours.per_second / theirs.per_second)
        };
        Some(Spread::of(other.samples()?.iter().filter_map(ratio)))
    }

    /// The mean rate of the trial and of the runs so far.
    pub fn pace(&self) -> Option<f64> {
        let Standing::Running(Runner { trial, samples, .. }) = &self.standing else {
            return None;
        };
        let sum: f64 = samples.iter().map(|sample| sample.per_second).sum();
        Some((trial.per_second + sum) / (samples.len() + 1) as f64)
    }

    /// The median of each run's longest.
    pub fn longest_wait(&self) -> Option<Wait> {
        let mut waits = Vec::from_iter(self.samples()?.iter().map(|run| run.waits.longest));
        waits.sort();
        waits.get(waits.len() / 2).copied()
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
