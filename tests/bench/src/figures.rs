//! Medians, and how figures and tables are written.

/// The median of some runs, with the lowest and the highest.
#[derive(Clone, Copy)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    /// There must be at least one value.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self {
            low: values[0],
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            high: values[last],
        }
    }

    /// The median with its 95% confidence interval, which assumes no particular distribution.
    pub fn confidence(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let count = values.len() as f64;
        let outside = (count / 2.0 - 0.98 * count.sqrt() - 1.0).max(0.0) as usize;
        Self::of(values[outside..values.len() - outside].iter().copied())
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [low, median, high] = [self.low, self.median, self.high].map(figure);
        write!(f, "{median} ({low}–{high})")
    }
}

/// Two decimals below 10, one below 100, then none, with commas between thousands.
pub fn figure(value: f64) -> String {
    if value < 10.0 {
        return format!("{value:.2}");
    }
    if value < 100.0 {
        return format!("{value:.1}");
    }
    let mut digits = format!("{value:.0}");
    for position in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

/// Prints a Markdown table, unless it has no rows. Short rows are filled with empty cells.
pub fn print_table(header: &[impl ToString], rows: &[Vec<String>]) {
    if rows.is_empty() {
        return;
    }
    let mut table = vec![header.iter().map(ToString::to_string).collect::<Vec<_>>()];
    table.extend(rows.iter().cloned());
    table
        .iter_mut()
        .for_each(|row| row.resize(header.len(), String::new()));
    let width = |column: usize| {
        table
            .iter()
            .map(|row| row[column].chars().count())
            .fold(3, usize::max)
    };
    let widths: Vec<usize> = (0..header.len()).map(width).collect();
    table.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    for row in table {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}"));
        println!("| {} |", cells.collect::<Vec<_>>().join(" | "));
    }
    println!();
}
