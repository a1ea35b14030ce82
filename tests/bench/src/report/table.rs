//! A Markdown table under a heading of its own.

use std::fmt;

pub const HEADING: &str = "### ";

pub type Row = Vec<String>;

#[derive(Clone)]
pub struct Table {
    pub title: String,
    pub header: Row,
    /// Short rows are filled with empty cells.
    pub rows: Vec<Row>,
}

impl Table {
    pub fn new(title: &str, header: &[&str], rows: Vec<Row>) -> Self {
        Self {
            title: title.into(),
            header: header.iter().map(ToString::to_string).collect(),
            rows,
        }
    }

    /// Each row names something that was measured of lock-core alone, and gives the result.
    pub fn of_lock_core(title: &str, rows: Vec<Row>) -> Self {
        Self::new(title, &["lock-core", "Measured"], rows)
    }

    pub fn cell<'a>(&self, row: &'a Row, column: &str) -> Option<&'a str> {
        let index = self.header.iter().position(|name| name == column)?;
        row.get(index).map(String::as_str)
    }

    /// Reads what `Display` wrote after [`HEADING`].
    pub fn parse(text: &str) -> Option<Self> {
        let cells = |line: &str| {
            let inner = line.strip_prefix('|')?.strip_suffix('|')?;
            Some(inner.split('|').map(|cell| cell.trim().into()).collect())
        };
        let mut lines = text.lines().filter(|line| !line.is_empty());
        Some(Self {
            title: lines.next()?.into(),
            header: cells(lines.next()?)?,
            rows: lines.skip(1).map(cells).collect::<Option<_>>()?,
        })
    }

    /// The table without its heading.
    pub fn grid(&self) -> String {
        let mut lines = [std::slice::from_ref(&self.header), &self.rows].concat();
        for line in &mut lines {
            line.resize(self.header.len(), String::new());
        }
        let width = |column: usize| {
            let cells = lines.iter().map(|line| line[column].chars().count());
            cells.fold(3, usize::max)
        };
        let widths: Vec<usize> = (0..self.header.len()).map(width).collect();
        lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
        let mut grid = String::new();
        for line in lines {
            for (cell, &width) in line.iter().zip(&widths) {
                grid += &format!("| {cell:width$} ");
            }
            grid += "|\n";
        }
        grid
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{HEADING}{}\n\n{}", self.title, self.grid())
    }
}
