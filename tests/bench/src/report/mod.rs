//! Where the results go: to standard output, and perhaps into the pages.

mod chart;
mod pages;
pub mod race;
mod summary;
mod table;

use anyhow::{Context, Result};

use pages::Pages;
use race::Scores;
pub use table::{Row, Table};

pub struct Report {
    tables: Vec<Table>,
    pages: Option<Pages>,
}

impl Report {
    pub fn begin(write_pages: bool) -> Result<Self> {
        Ok(Self {
            tables: Vec::new(),
            pages: write_pages.then(Pages::read).transpose()?,
        })
    }

    /// The pages are written at once, so a run that is cut off keeps what it has measured.
    pub fn add(&mut self, table: Table) -> Result<()> {
        println!("{table}");
        if let Some(pages) = &mut self.pages {
            pages.put(table.clone());
            pages.write().context("cannot write the pages")?;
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
