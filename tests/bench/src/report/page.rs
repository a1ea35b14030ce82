//! A Markdown page whose "Results" section the benchmark writes, and the chart beside it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::race::Scores;
use super::table::HEADING;
use super::{Table, chart, summary};

const SECTION: &str = "\n## Results\n";
const NEXT_SECTION: &str = "\n## ";

pub struct Page {
    path: PathBuf,
    before: String,
    after: String,
    tables: Vec<Table>,
}

impl Page {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path)?;
        let (before, rest) = text
            .split_once(SECTION)
            .context("it has no heading \"## Results\"")?;
        let (section, after) = rest.split_at(rest.find(NEXT_SECTION).unwrap_or(rest.len()));
        let tables = section.split(HEADING).skip(1).map(Table::parse);
        let mut tables: Vec<Table> = tables
            .collect::<Option<_>>()
            .context("its results have text beside the tables, which would be lost")?;
        tables.retain(|table| ![summary::TITLE, "The flash sale"].contains(&&*table.title));
        Ok(Self {
            path: path.into(),
            before: before.into(),
            after: after.into(),
            tables,
        })
    }

    /// Replaces the table with the same title, or else adds this one at the end.
    pub fn put(&mut self, table: Table) {
        match self.tables.iter_mut().find(|old| old.title == table.title) {
            Some(old) => *old = table,
            None => self.tables.push(table),
        }
    }

    pub fn write(&self, machine: &str) -> Result<()> {
        let races = Vec::from_iter(self.tables.iter().filter_map(Scores::read));
        let chart_path = self.path.with_extension("svg");
        fs::write(&chart_path, chart::draw(&races))?;
        let chart_name = chart_path.file_name().unwrap_or_default().display();
        let mut blocks = vec![
            format!("{}{SECTION}", self.before),
            format!("{machine} [A chart]({chart_name}) shows the races as bars.\n"),
        ];
        blocks.extend(summary::tables(&races).map(|table| table.to_string()));
        blocks.extend(self.tables.iter().map(Table::to_string));
        Ok(fs::write(&self.path, blocks.join("\n") + &self.after)?)
    }
}
