//! A line for each race: lock-core against the fastest other library, and against the recipe.

use super::race::{Score, Scores};
use super::{Row, Table};
use crate::contender::Contender;
use crate::figures::figure;

/// The table of the races, and that of the flash sale if it is among them.
pub fn tables(races: &[Scores]) -> impl Iterator<Item = Table> {
    let header = [
        "Workload",
        "Fastest other library",
        "Speed against it",
        "Longest wait, ms: ours / theirs",
        "Speed against the bare recipe",
    ];
    let summary = Table::new("Summary", &header, races.iter().map(row).collect());
    let sale = races.iter().find_map(|race| ours(race)?.over_no_lock);
    let sale = sale.map(|time| {
        let row = vec!["Time over the time with no lock".into(), time.times()];
        Table::of_lock_core("The flash sale", vec![row])
    });
    [summary].into_iter().chain(sale)
}

fn ours<'a>(race: &'a Scores) -> Option<&'a Score<'a>> {
    let mut scores = race.all.iter();
    scores.find(|score| score.contender == Contender::Ours)
}

fn row(race: &Scores) -> Row {
    let fastest = |among: fn(Contender) -> bool| {
        let scores = race.all.iter().filter(|score| among(score.contender));
        let leads = scores.filter_map(|score| Some((score, score.lead?.median)));
        leads.min_by(|a, b| a.1.total_cmp(&b.1))
    };
    let peer = fastest(Contender::is_peer);
    let recipe = fastest(|contender| contender == Contender::Recipe);
    let times = |(_, lead)| figure(lead) + "×";
    let waits = || {
        let (ours, theirs) = (ours(race)?.longest_wait?, peer?.0.longest_wait?);
        Some(format!("{ours} / {theirs}"))
    };
    let cells = [
        Some(race.title.into()),
        peer.map(|(score, _)| score.contender.to_string()),
        peer.map(times),
        waits(),
        recipe.map(times),
    ];
    cells.map(Option::unwrap_or_default).into()
}
