//! A line for each race: lock-core against the fastest other library, and against the recipe.

use super::race::Scores;
use super::{Row, Table};
use crate::contender::Contender;
use crate::figures::Spread;

pub const TITLE: &str = "Summary";

pub fn table(races: &[Scores]) -> Table {
    let header = [
        "Workload",
        "Fastest other library",
        "lock-core's speed",
        "Against the bare recipe",
    ];
    Table::new(TITLE, &header, races.iter().map(row).collect())
}

fn row(race: &Scores) -> Row {
    let leads = || {
        let scores = race.all.iter();
        scores.filter_map(|score| Some((score.contender, score.lead?)))
    };
    let fastest = leads()
        .filter(|(contender, _)| contender.is_peer())
        .min_by(|a, b| a.1.median.total_cmp(&b.1.median));
    let recipe = leads().find(|&(contender, _)| contender == Contender::Recipe);
    let cells = [
        Some(race.title.into()),
        fastest.map(|(peer, _)| peer.to_string()),
        fastest.map(|(_, lead)| Spread::times(lead)),
        recipe.map(|(_, lead)| Spread::times(lead)),
    ];
    cells.map(Option::unwrap_or_default).into()
}
