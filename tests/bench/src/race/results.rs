//! What the contenders achieved on one workload.

use super::Sample;
use crate::contender::{Contender, Setting};
use crate::figures::Spread;
use crate::workload::Workload;

pub enum Standing {
    Running(Setting, Vec<Sample>),
    Missing(&'static str),
    Unsupported,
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

    /// This speed as a multiple of another's in the same round.
    pub fn lead_over(&self, other: &Self) -> Option<Spread> {
        let ours = self.samples()?;
        let ratio = |theirs: &Sample| {
            let ours = ours.iter().find(|ours| ours.round == theirs.round)?;
            Some(ours.per_second / theirs.per_second)
        };
        Some(Spread::of(other.samples()?.iter().filter_map(ratio)))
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
