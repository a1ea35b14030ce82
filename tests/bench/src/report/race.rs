//! A race as a table, and the scores that can be read back from it.

use clap::ValueEnum;

use super::{Row, Table};
use crate::contender::Contender;
use crate::figures::{Spread, figure};
use crate::race::{Entry, Race, Runner, Standing, Wait};
use crate::workload::TIME_LIMIT;

const LEAD: &str = "lock-core's speed";
const LONGEST_WAIT: &str = "Longest wait, ms";
const OVER_NO_LOCK: &str = "Time over no lock";

pub fn table(race: &Race) -> Table {
    let workload = &race.workload;
    let mut header = vec!["Contender", "Setting", workload.unit(), LEAD];
    if workload.all_cycles().is_some() {
        header.push("Time, ms");
        header.extend(workload.is_sale().then_some(OVER_NO_LOCK));
    } else if workload.shares_keys() {
        header.extend([LONGEST_WAIT, "Calls per hold", "Share per client"]);
    }
    let rows = race.entries.iter().map(|entry| row(race, entry));
    Table::new(&workload.title(), &header, rows.collect())
}

fn row(race: &Race, entry: &Entry) -> Row {
    let name = entry.contender.to_string();
    let Runner {
        setting, samples, ..
    } = match &entry.standing {
        Standing::Running(runner) => runner,
        Standing::Missing(program) => return vec![name, format!("not run: no `{program}`")],
        Standing::Unsupported => return vec![name, "not supported".into()],
        Standing::Failed(error) => {
            let reason = format!("{error:#}").replace(['|', '\n'], " ");
            return vec![name, format!("**failed**: {reason}")];
        }
    };
    let mut row = vec![name, setting.to_string()];
    row.extend(entry.speed().map(|speed| speed.to_string()));
    let ours = race.entry(Contender::Ours);
    let ours = ours.filter(|ours| ours.contender != entry.contender);
    let lead = ours.and_then(|ours| ours.lead_over(entry));
    row.push(lead.map(Spread::times).unwrap_or_default());
    if samples.iter().any(|sample| sample.cut_short) {
        row.push(format!("not always over in {TIME_LIMIT:?}"));
    } else if let Some(cycles) = race.workload.all_cycles() {
        let time = entry.spread(|sample| f64::from(cycles) * 1e3 / sample.per_second);
        row.extend(time.map(|time| time.to_string()));
        let no_lock = race.entry(Contender::NoLock);
        let no_lock = no_lock.filter(|no_lock| no_lock.contender != entry.contender);
        row.extend(no_lock.and_then(|no_lock| no_lock.lead_over(entry).map(Spread::times)));
    } else if race.workload.shares_keys() {
        row.extend(entry.longest_wait().map(milliseconds));
        let calls = entry.spread(|sample| sample.calls_per_hold);
        row.extend(calls.map(|calls| figure(calls.median)));
        row.extend(shares(entry));
    }
    row
}

fn milliseconds(wait: Wait) -> String {
    let mark = if wait.unfinished { "+" } else { "" };
    figure(wait.length.as_secs_f64() * 1e3) + mark
}

fn shares(entry: &Entry) -> Option<String> {
    let median = |end: usize| Some(entry.spread(|sample| sample.shares[end])?.median * 100.0);
    Some(format!("{:.1}–{:.1}%", median(0)?, median(1)?))
}

pub struct Score<'a> {
    pub contender: Contender,
    pub speed: Spread,
    /// lock-core's speed as a multiple of this one.
    pub lead: Option<Spread>,
    pub longest_wait: Option<&'a str>,
    pub over_no_lock: Option<Spread>,
}

/// The summary and the chart are made from these, so that they include the races of earlier runs.
pub struct Scores<'a> {
    pub title: &'a str,
    pub unit: &'a str,
    pub all: Vec<Score<'a>>,
}

impl<'a> Scores<'a> {
    /// Gives nothing for a table that is not a race's.
    pub fn read(table: &'a Table) -> Option<Self> {
        let score = |row: &'a Row| {
            let cell = |column| table.cell(row, column);
            let mut contenders = Contender::value_variants().iter();
            Some(Score {
                contender: *contenders.find(|contender| contender.to_string() == row[0])?,
                speed: Spread::parse(row.get(2)?)?,
                lead: cell(LEAD).and_then(Spread::parse),
                longest_wait: cell(LONGEST_WAIT),
                over_no_lock: cell(OVER_NO_LOCK).and_then(Spread::parse),
            })
        };
        let all = Vec::from_iter(table.rows.iter().filter_map(score));
        (!all.is_empty()).then_some(Self {
            title: &table.title,
            unit: table.header.get(2)?,
            all,
        })
    }
}
