//! The pages that the benchmark writes. A table goes into the manual if that has a place for it,
//! and otherwise into the results beside the benchmark.

use std::fs;
use std::ops::Range;

use anyhow::{Context, Result};

use super::race::Scores;
use super::table::HEADING;
use super::{Table, chart, summary};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/performance.md");
const RESULTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/results.md");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/results.svg");

pub struct Pages {
    manual: String,
    /// What the results page says before its first table.
    preface: String,
    results: Vec<Table>,
}

impl Pages {
    pub fn read() -> Result<Self> {
        let read = |path| fs::read_to_string(path).with_context(|| format!("cannot read {path}"));
        let results = read(RESULTS)?;
        let mut sections = results.split(HEADING);
        Ok(Self {
            manual: read(MANUAL)?,
            preface: sections.next().unwrap_or_default().into(),
            results: Option::from_iter(sections.map(Table::parse))
                .context("results.md has text between its tables, which would be lost")?,
        })
    }

    /// Replaces the table with the same title, or else adds this one to the results.
    pub fn put(&mut self, table: Table) {
        let mut results = self.results.iter_mut();
        if let Some(place) = place_of(&table, &self.manual) {
            self.manual.replace_range(place, &table.grid());
        } else if let Some(old) = results.find(|old| old.title == table.title) {
            *old = table;
        } else {
            self.results.push(table);
        }
    }

    pub fn write(&mut self) -> Result<()> {
        let races = Vec::from_iter(self.results.iter().filter_map(Scores::read));
        fs::write(CHART, chart::draw(&races))?;
        for table in Vec::from_iter(summary::tables(&races)) {
            self.put(table);
        }
        let tables = Vec::from_iter(self.results.iter().map(Table::to_string));
        fs::write(RESULTS, self.preface.clone() + &tables.join("\n"))?;
        Ok(fs::write(MANUAL, &self.manual)?)
    }
}

/// The rows that follow the comment with this table's title.
fn place_of(table: &Table, page: &str) -> Option<Range<usize>> {
    let comment = format!("<!-- make bench: {} -->\n\n", table.title);
    let start = page.find(&comment)? + comment.len();
    let lines = page[start..].split_inclusive('\n');
    let rows = lines.take_while(|line| line.starts_with('|'));
    Some(start..start + rows.map(str::len).sum::<usize>())
}
