//! Where the results go: to standard output, and perhaps into a page of the manual.

mod chart;
mod page;
pub mod race;
mod summary;
mod table;

use std::path::Path;

use anyhow::{Context, Result};

use page::Page;
use race::Scores;
pub use table::{Row, Table};

pub struct Report {
    machine: String,
    tables: Vec<Table>,
    page: Option<Page>,
}

impl Report {
    pub fn begin(machine: String, page: Option<&Path>) -> Result<Self> {
        let read = |path: &Path| {
            Page::read(path).with_context(|| format!("cannot use {}", path.display()))
        };
        let page = page.map(read).transpose()?;
        println!("{machine}\n");
        Ok(Self {
            machine,
            tables: Vec::new(),
            page,
        })
    }

    /// The page is written at once, so a run that is cut off keeps what it has measured.
    pub fn add(&mut self, table: Table) -> Result<()> {
        println!("{table}");
        if let Some(page) = &mut self.page {
            page.put(table.clone());
            page.write(&self.machine).context("cannot write the page")?;
        }
        self.tables.push(table);
        Ok(())
    }

    pub fn end(self) {
        let races = Vec::from_iter(self.tables.iter().filter_map(Scores::read));
        if races.len() > 1 {
            summary::tables(&races).for_each(|table| println!("{table}"));
        }
    }
}
