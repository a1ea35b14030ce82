//! Says on standard error what is being measured, and then how long that took.

use std::time::Instant;

#[must_use = "it stops when it is dropped"]
pub struct Stopwatch(Instant);

impl Stopwatch {
    pub fn start(what: &str) -> Self {
        eprintln!("Measuring: {what}");
        Self(Instant::now())
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        eprintln!("  took {:.1} s", self.0.elapsed().as_secs_f64());
    }
}
