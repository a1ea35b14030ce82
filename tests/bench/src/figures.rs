//! Medians, and how figures are written.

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

    /// As a ratio.
    pub fn times(self) -> String {
        format!("{}×{}", figure(self.median), self.range())
    }

    /// Nothing for a single run.
    fn range(self) -> String {
        if self.low == self.high {
            return String::new();
        }
        format!(" ({}–{})", figure(self.low), figure(self.high))
    }

    /// Reads what `Display` or [`Self::times`] wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.replace([',', '×', '(', ')'], "");
        let mut numbers = text.split([' ', '–']).map(|number| number.parse().ok());
        let median = numbers.next()??;
        let mut end = || numbers.next().unwrap_or(Some(median));
        let (low, high) = (end()?, end()?);
        Some(Self { low, median, high })
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}{}", figure(self.median), self.range())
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
