//! The races as Markdown tables, each with the targets that apply to it.

use crate::contender::Contender;
use crate::figures::{Spread, figure, print_table, verdict};
use crate::protocol::Mode;
use crate::race::{Entry, Race, SALE_LIMIT, Standing};
use crate::workload::{BUYERS, Workload};

const TARGET_HEADER: [&str; 3] = ["Target", "Measured", "Verdict"];
/// How far calls per hand-over may rise from 4 clients on, and still count as level.
const LEVEL: f64 = 1.1;

pub fn print_race(race: &Race) {
    let workload = race.workload;
    println!("### {}\n", workload.title());
    let mut header = vec!["Contender", "Setting", workload.unit(), "lock-core's speed"];
    match workload.mode() {
        Mode::Sale => header.extend(["Time, ms", "Exclusion"]),
        Mode::Hot => header.extend(["Share per process", "Calls per hold", "Exclusion"]),
        Mode::Fresh | Mode::Own => {}
    }
    let rows: Vec<_> = race.entries.iter().map(|entry| row(race, entry)).collect();
    print_table(&header, &rows);
    if race.entry(Contender::Ours).and_then(Entry::speed).is_some() {
        print_table(&TARGET_HEADER, &targets(race));
    }
}

fn row(race: &Race, entry: &Entry) -> Vec<String> {
    let mut row = vec![entry.contender.to_string()];
    let Standing::Running(setting, samples) = &entry.standing else {
        row.push(absence(entry));
        return row;
    };
    row.push(setting.to_string());
    row.extend(entry.speed().map(|speed| speed.to_string()));
    let lead = lead(race, entry.contender).map(|lead| times(lead.median));
    row.push(lead.unwrap_or_default());
    match race.workload.mode() {
        Mode::Fresh | Mode::Own => return row,
        Mode::Sale if samples.iter().any(|sample| sample.cut_short) => {
            row.push(format!("not always over in {SALE_LIMIT:?}"));
        }
        Mode::Sale => {
            let time = entry.spread(|sample| f64::from(BUYERS) * 1e3 / sample.per_second);
            row.extend(time.map(|time| time.to_string()));
        }
        Mode::Hot => {
            row.extend(shares(entry).map(percentages));
            row.extend(calls_per_hold(entry).map(figure));
        }
    }
    // A run that breaks exclusion makes its contender fail.
    row.push("held".into());
    row
}

fn absence(entry: &Entry) -> String {
    match &entry.standing {
        Standing::Missing(program) => format!("not run: {program} is not installed"),
        Standing::Failed(error) => format!("**failed**: {error:#}"),
        Standing::Running(..) => String::new(),
    }
}

/// Our speed as a multiple of another's.
fn lead(race: &Race, over: Contender) -> Option<Spread> {
    race.entry(Contender::Ours)?.lead_over(race.entry(over)?)
}

fn shares(entry: &Entry) -> Option<[f64; 2]> {
    let median = |end: usize| Some(entry.spread(|sample| sample.shares[end])?.median * 100.0);
    Some([median(0)?, median(1)?])
}

fn calls_per_hold(entry: &Entry) -> Option<f64> {
    Some(entry.spread(|sample| sample.calls_per_hold)?.median)
}

fn times(ratio: f64) -> String {
    format!("{}×", figure(ratio))
}

fn times_within(ratio: Spread) -> String {
    let [low, high] = [ratio.low, ratio.high].map(figure);
    format!("{} ({low}–{high})", times(ratio.median))
}

fn percentages([low, high]: [f64; 2]) -> String {
    format!("{low:.1}–{high:.1}%")
}

fn target(name: &str, result: Option<(String, bool)>) -> Vec<String> {
    match result {
        Some((measured, met)) => vec![name.into(), measured, verdict(met).into()],
        None => vec![name.into(), String::new(), "not run".into()],
    }
}

fn targets(race: &Race) -> Vec<Vec<String>> {
    let against = |other, least: f64| {
        lead(race, other).map(|lead| (times_within(lead), lead.median >= least))
    };
    let against_best = |least: f64| {
        let peers = race
            .entries
            .iter()
            .map(|entry| entry.contender)
            .filter(|c| c.is_peer());
        let leads: Vec<_> = peers
            .filter_map(|peer| Some((lead(race, peer)?, peer)))
            .collect();
        let &(lead, best) = leads
            .iter()
            .min_by(|a, b| a.0.median.total_cmp(&b.0.median))?;
        let measured = format!(
            "{} {best}, the best of {} run",
            times_within(lead),
            leads.len()
        );
        Some((measured, lead.median >= least))
    };
    match race.workload {
        Workload::Single => vec![
            target(
                "At least 0.8× the recipe's speed",
                against(Contender::Recipe, 0.8),
            ),
            target("Ahead of Redisson", against(Contender::Redisson, 1.0)),
        ],
        Workload::Parallel => vec![
            target(
                "At least 1.0× the recipe's speed",
                against(Contender::Recipe, 1.0),
            ),
            target("Ahead of every library", against_best(1.0)),
        ],
        Workload::Sale => {
            let both = race
                .entry(Contender::NoLock)
                .zip(race.entry(Contender::Ours));
            let time = both.and_then(|(baseline, ours)| baseline.lead_over(ours));
            let time = time.map(|time| (times_within(time), time.median <= 1.15));
            vec![
                target("At most 1.15× the time with no lock", time),
                target("Ahead of every library", against_best(1.0)),
            ]
        }
        Workload::Hot => {
            let shares = race.entry(Contender::Ours).and_then(shares);
            let shares = shares.map(|s| (percentages(s), s[0] >= 20.0 && s[1] <= 30.0));
            vec![
                target("At least 25× the best library", against_best(25.0)),
                target("Each process gets 20–30%", shares),
            ]
        }
        Workload::Proxy | Workload::Clients(_) => Vec::new(),
    }
}

/// One table for the races of [`Workload::SWEEP`], which all have the same contenders.
pub fn print_sweep(races: &[Race]) {
    println!("### One key, one task per client: holds/s; calls per hand-over\n");
    let mut header = vec!["Contender".to_owned()];
    header.extend(races.iter().map(|race| race.workload.title()));
    let cell = |entry: &Entry| match entry.speed().zip(calls_per_hold(entry)) {
        Some((speed, calls)) => format!("{speed}; {}", figure(calls)),
        None => absence(entry),
    };
    let row = |(index, entry): (usize, &Entry)| {
        let mut row = vec![entry.contender.to_string()];
        row.extend(races.iter().map(|race| cell(&race.entries[index])));
        row
    };
    let rows: Vec<_> = races[0].entries.iter().enumerate().map(row).collect();
    print_table(&header, &rows);

    // A single client has nobody to hand over to, so the comparison starts with the second race.
    let ours = |race: &Race| calls_per_hold(race.entry(Contender::Ours)?);
    if let Some(calls) = races[1..].iter().map(ours).collect::<Option<Vec<f64>>>() {
        let growth = calls[1..].iter().copied().fold(0.0, f64::max) / calls[0];
        let name = format!("Calls per hand-over with more clients: at most {LEVEL}× those with 4");
        print_table(
            &TARGET_HEADER,
            &[target(&name, Some((times(growth), growth <= LEVEL)))],
        );
    }
}
