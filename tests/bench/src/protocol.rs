//! What the benchmark and its Rust, Go and Java workers say to each other, a line at a time.
//!
//! ```text
//! to the worker    MODE ADDRESS CLIENTS TASKS CYCLES LIMIT RETRY VARIANT KEY
//! from the worker  ready
//! to the worker    go
//! from the worker  STARTED ENDED COMPLETED [ENTERED LEFT TOKEN]...
//! ```
//!
//! The fields are those of [`Job`] and [`Outcome`]. Durations are in nanoseconds, and instants are
//! nanoseconds of `CLOCK_MONOTONIC`, which all processes share. A worker disconnects its clients
//! before it answers, serves jobs until its input ends, and exits on any error.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Error, Result, bail};
use rustix::time::{ClockId, clock_gettime};

/// The counter that buyers read and write.
pub const STOCK_KEY: &str = "stock";

pub fn monotonic_nanos() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// A new key each cycle.
    Fresh,
    /// A key per task.
    Own,
    /// One key and an empty body. Holds are reported.
    Hot,
    /// One key and a body that lowers the stock with GET and SET. Holds are reported.
    Sale,
}

impl Mode {
    pub fn is_contended(self) -> bool {
        matches!(self, Self::Hot | Self::Sale)
    }

    fn word(self) -> &'static str {
        match self {
            Self::Fresh => "fresh",
            Self::Own => "own",
            Self::Hot => "hot",
            Self::Sale => "sale",
        }
    }
}

pub struct Job {
    pub mode: Mode,
    pub address: String,
    pub clients: u32,
    /// Per client.
    pub tasks: u32,
    /// Per task, unless `limit` passes first.
    pub cycles: u32,
    pub limit: Duration,
    /// The mean pause between attempts, for a library that polls.
    pub retry: Duration,
    /// Which way to use a library that has several.
    pub variant: String,
    pub key: String,
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} ", self.mode.word(), self.address)?;
        write!(f, "{} {} {} ", self.clients, self.tasks, self.cycles)?;
        write!(f, "{} {} ", self.limit.as_nanos(), self.retry.as_nanos())?;
        write!(f, "{} {}", self.variant, self.key)
    }
}

impl FromStr for Job {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [
            mode,
            address,
            clients,
            tasks,
            cycles,
            limit,
            retry,
            variant,
            key,
        ] = words[..]
        else {
            bail!("a job has nine fields: {line}");
        };
        let modes = [Mode::Fresh, Mode::Own, Mode::Hot, Mode::Sale];
        let Some(mode) = modes.into_iter().find(|known| known.word() == mode) else {
            bail!("unknown mode {mode}");
        };
        Ok(Self {
            mode,
            address: address.to_owned(),
            clients: clients.parse()?,
            tasks: tasks.parse()?,
            cycles: cycles.parse()?,
            limit: Duration::from_nanos(limit.parse()?),
            retry: Duration::from_nanos(retry.parse()?),
            variant: variant.to_owned(),
            key: key.to_owned(),
        })
    }
}

#[derive(Clone, Copy)]
pub struct Hold {
    pub entered: u64,
    pub left: u64,
    /// The fencing token, or 0 from a library that has none.
    pub token: u64,
}

pub struct Outcome {
    pub started: u64,
    pub ended: u64,
    /// Cycles that were complete, release included, at `ended`.
    pub completed: u64,
    pub holds: Vec<Hold>,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} {}", self.started, self.ended, self.completed)?;
        self.holds
            .iter()
            .try_for_each(|hold| write!(f, " {} {} {}", hold.entered, hold.left, hold.token))
    }
}

impl FromStr for Outcome {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let numbers = line.split_ascii_whitespace().map(str::parse);
        let numbers: Vec<u64> = numbers.collect::<Result<_, _>>()?;
        let (&[[started, ended, completed], ref holds @ ..], []) = numbers.as_chunks() else {
            bail!("an outcome consists of triples");
        };
        let holds = holds.iter().map(|&[entered, left, token]| Hold {
            entered,
            left,
            token,
        });
        Ok(Self {
            started,
            ended,
            completed,
            holds: holds.collect(),
        })
    }
}
