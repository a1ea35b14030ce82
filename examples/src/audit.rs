//! What a run found in its stored data, and the exit code that follows.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::shutdown::Interrupted;

/// A report for standard output, and the rules that the run broke.
#[derive(Debug, Default)]
pub struct Audit {
    lines: Vec<String>,
    failures: Vec<String>,
}

impl Audit {
    /// Adds a line to the report.
    pub fn say(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    /// Fails the audit if there is any case of `fault`.
    pub fn forbid(&mut self, fault: &str, cases: usize) {
        if cases > 0 {
            self.failures.push(format!("{fault}: {cases}"));
        }
    }

    /// Fails the audit unless `found` is `expected`.
    pub fn expect(&mut self, what: &str, found: u64, expected: u64) {
        if found != expected {
            let failure = format!("{what}: {found}, but should be {expected}");
            self.failures.push(failure);
        }
    }
}

/// Counts equal labels, as in `ordered=2 sold_out=5`.
pub fn tally<'a>(labels: impl IntoIterator<Item = &'a str>) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    for label in labels {
        *counts.entry(label).or_default() += 1;
    }
    let counts = counts.iter().map(|(label, n)| format!("{label}={n}"));
    counts.collect::<Vec<_>>().join(" ")
}

/// Prints a run's outcome. The code is 1 for a failed audit, 2 for an error and 130 after Ctrl-C.
pub fn exit_code(outcome: Result<Audit>) -> ExitCode {
    let audit = match outcome {
        Ok(audit) => audit,
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::from(if error.is::<Interrupted>() { 130 } else { 2 });
        }
    };
    for failure in &audit.failures {
        eprintln!("audit failed: {failure}");
    }
    match writeln!(io::stdout(), "{}", audit.lines.join("\n")) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("error: cannot print the report: {error}");
            ExitCode::from(2)
        }
        _ if audit.failures.is_empty() => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
