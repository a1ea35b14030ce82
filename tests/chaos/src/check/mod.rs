//! Judges a run by its evidence. No I/O.

mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::faults::Fault;
use crate::history::{Hold, Incident, Key, Mode, Moment, WorkerId};
use crate::register::Totals;

/// How long after a fault a waiter may still be out of the queue: a request's timeout and a retry.
const REQUEUE: Duration = Duration::from_secs(3);

pub struct Evidence {
    pub holds: Vec<Hold>,
    pub lease: Duration,
    pub incidents: Vec<Incident>,
    /// The fault after which work did not resume in time, which ended the schedule.
    pub stalled_after: Option<Fault>,
    pub registers: Vec<(Key, Totals)>,
    /// The keys in Redis after all workers fell idle.
    pub leftovers: Vec<String>,
    /// When the faults were over, and the workers had stopped for their last round.
    pub healed: Moment,
    /// The locks that each surviving worker must have got since then.
    pub owed: BTreeSet<(WorkerId, Key, Mode)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// Two holders, where each should be alone.
    Exclusion,
    ReadersOrWriter,
    PermitLimit,
    /// Another holder on one of the keys of a `lock_all`.
    AllKeys,
    ArrivalOrder,
    TokenOrder,
    NoLostUpdate,
    NoKeyLeft,
    Progress,
}

/// A hold that breaks a rule, given one that began earlier.
#[derive(Clone, Copy, Debug)]
struct Clash<'a> {
    rule: Rule,
    earlier: &'a Hold,
    later: &'a Hold,
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// Broken promises, each with a description.
    pub failures: BTreeMap<Rule, Vec<String>>,
    /// What is not promised, by the index of the incident that lost the data.
    pub excused: BTreeMap<usize, Excused>,
    /// Fair waits that no fault disturbed, so that their order could be judged.
    pub fair_waits: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Excused {
    pub overlaps: usize,
    pub tokens: usize,
}

impl Verdict {
    fn fail(&mut self, rule: Rule, description: String) {
        self.failures.entry(rule).or_default().push(description);
    }
}

pub fn check(evidence: &Evidence) -> Verdict {
    let mut verdict = Verdict::default();
    let mut by_key: BTreeMap<Key, Vec<&Hold>> = BTreeMap::new();
    for hold in &evidence.holds {
        by_key.entry(hold.key).or_default().push(hold);
    }
    for holds in by_key.values_mut() {
        holds.sort_by_key(|hold| hold.from);
        for clash in rules::overlaps(holds)
            .into_iter()
            .chain(rules::token_disorder(holds, evidence.lease))
        {
            match evidence.data_loss_at(clash.later.from) {
                Some(incident) => {
                    let excused = verdict.excused.entry(incident).or_default();
                    match clash.rule {
                        Rule::TokenOrder => excused.tokens += 1,
                        _ => excused.overlaps += 1,
                    }
                }
                None => verdict.fail(clash.rule, evidence.describe(clash)),
            }
        }

        let judged = |hold: &Hold| hold.mode == Mode::Fair && !evidence.disturbed(hold);
        verdict.fair_waits += holds.iter().filter(|hold| judged(hold)).count();
        for clash in rules::overtaken(holds, judged) {
            verdict.fail(clash.rule, evidence.describe(clash));
        }
    }

    for (key, Totals { value, writes, .. }) in &evidence.registers {
        if value != writes {
            verdict.fail(
                Rule::NoLostUpdate,
                format!("{key:?} is {value} after {writes} increments"),
            );
        }
    }
    for key in &evidence.leftovers {
        verdict.fail(Rule::NoKeyLeft, key.clone());
    }
    if let Some(fault) = evidence.stalled_after {
        verdict.fail(
            Rule::Progress,
            format!("work did not resume after {fault:?}"),
        );
    }
    let mut owed = evidence.owed.clone();
    for hold in evidence
        .holds
        .iter()
        .filter(|hold| hold.asked >= evidence.healed)
    {
        owed.remove(&(hold.worker, hold.key, hold.mode));
    }
    for (worker, key, mode) in owed {
        verdict.fail(
            Rule::Progress,
            format!("worker {worker} never got {key:?} ({mode:?}) after healing"),
        );
    }
    verdict
}

impl Evidence {
    /// The incident whose loss of data can explain a clash that starts at `moment`. A displaced
    /// holder gets no further renewal, so the excuse ends one lease after the fault.
    fn data_loss_at(&self, moment: Moment) -> Option<usize> {
        self.incidents.iter().position(|incident| {
            incident.fault.loses_data()
                && (incident.from..=incident.to + self.lease).contains(&moment)
        })
    }

    /// Whether a fault may have kept the waiter from joining the queue, or cost it its place.
    fn disturbed(&self, waiter: &Hold) -> bool {
        self.incidents.iter().any(|incident| {
            incident.victim.is_none_or(|victim| victim == waiter.worker)
                && incident.from <= waiter.from
                && waiter.asked <= incident.to + REQUEUE
        })
    }

    fn describe(&self, Clash { earlier, later, .. }: Clash) -> String {
        let recent = self
            .incidents
            .iter()
            .filter(|incident| incident.from <= later.from && later.asked <= incident.to + REQUEUE);
        let recent: Vec<(Fault, Duration)> = recent
            .map(|incident| (incident.fault, later.from.since(incident.from)))
            .collect();
        format!("{earlier:?}\n    then {later:?}\n    faults begun this long before: {recent:?}")
    }
}
