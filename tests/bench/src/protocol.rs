//! What the benchmark and its Rust, Go and Java workers say to each other, a line at a time.
//!
//! ```text
//! to the worker    TOPOLOGY ADDRESS FIRST_CLIENT CLIENTS TASKS CYCLES LIMIT RETRY VARIANT BODY
//!                  PREFIX KEYS
//! from the worker  ready
//! to the worker    go
//! from the worker  STARTED ENDED COMPLETED [TASK KEY ENTERED LEFT TOKEN]...
//! ```
//!
//! The fields are those of [`Job`] and [`Outcome`]. Durations are in nanoseconds, and instants are
//! nanoseconds of `CLOCK_MONOTONIC`, which all processes share. A worker disconnects its clients
//! before it answers, serves jobs until its input ends, and exits on any error.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use clap::ValueEnum;
use rustix::time::{ClockId, clock_gettime};

pub const SENTINEL_SERVICE: &str = lock_tests::Sentinel::SERVICE;
/// The variant of lock-core that takes its locks with `fair`.
pub const FAIR: &str = "fair";

/// The counter that the lock with this number guards.
pub fn stock_key(key: u32) -> String {
    format!("stock-{key}")
}

pub fn monotonic_nanos() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// What is at a job's address.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Topology {
    Plain,
    /// A server whose authority's certificate is in the file that `SSL_CERT_FILE` names.
    Tls,
    /// A node of a Cluster.
    Cluster,
    /// A sentinel that watches [`SENTINEL_SERVICE`].
    Sentinel,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Body {
    Empty,
    /// Lowers the counter at [`stock_key`] with GET and SET.
    Buy,
}

/// A lock's name is the job's prefix, a dash, and the number that this gives.
pub enum Keys {
    /// `fresh`: the cycle.
    Fresh,
    /// `own`: the task, counted over all clients of the job.
    Own,
    /// Numbers between commas. In each cycle the tasks take the next ones, and at the end the list
    /// starts over. These keys are contended, so their holds are reported.
    Listed(Vec<u32>),
}

pub struct Job {
    pub topology: Topology,
    pub address: String,
    /// The number of this process's first client, among those of all processes.
    pub first_client: u32,
    pub clients: u32,
    /// Per client.
    pub tasks: u32,
    /// Per task, unless `limit` passes first.
    pub cycles: u32,
    pub limit: Duration,
    /// The mean pause between attempts, for a library that polls. It may be zero.
    pub retry: Duration,
    /// Which way to use a library that has several.
    pub variant: String,
    pub body: Body,
    pub prefix: String,
    pub keys: Keys,
}

fn word(value: impl ValueEnum) -> String {
    let value = value.to_possible_value().expect("no variant is skipped");
    value.get_name().to_owned()
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} ", word(self.topology), self.address)?;
        write!(f, "{} {} ", self.first_client, self.clients)?;
        write!(f, "{} {} ", self.tasks, self.cycles)?;
        write!(f, "{} {} ", self.limit.as_nanos(), self.retry.as_nanos())?;
        write!(f, "{} {} {} ", self.variant, word(self.body), self.prefix)?;
        f.write_str(&match &self.keys {
            Keys::Fresh => "fresh".into(),
            Keys::Own => "own".into(),
            Keys::Listed(keys) => Vec::from_iter(keys.iter().map(u32::to_string)).join(","),
        })
    }
}

impl FromStr for Job {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let mut words = line.split_whitespace();
        let mut next = || words.next().context("a job has twelve fields");
        Ok(Self {
            topology: ValueEnum::from_str(next()?, false).map_err(Error::msg)?,
            address: next()?.to_owned(),
            first_client: next()?.parse()?,
            clients: next()?.parse()?,
            tasks: next()?.parse()?,
            cycles: next()?.parse()?,
            limit: Duration::from_nanos(next()?.parse()?),
            retry: Duration::from_nanos(next()?.parse()?),
            variant: next()?.to_owned(),
            body: ValueEnum::from_str(next()?, false).map_err(Error::msg)?,
            prefix: next()?.to_owned(),
            keys: match next()? {
                "fresh" => Keys::Fresh,
                "own" => Keys::Own,
                list => Keys::Listed(list.split(',').map(str::parse).collect::<Result<_, _>>()?),
            },
        })
    }
}

#[derive(Clone, Copy)]
pub struct Hold {
    /// Counted over all clients of all processes.
    pub task: u32,
    pub key: u32,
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
        for hold in &self.holds {
            write!(f, " {} {}", hold.task, hold.key)?;
            write!(f, " {} {} {}", hold.entered, hold.left, hold.token)?;
        }
        Ok(())
    }
}

impl FromStr for Outcome {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let numbers = line.split_ascii_whitespace().map(str::parse);
        let numbers: Vec<u64> = numbers.collect::<Result<_, _>>()?;
        let [started, ended, completed, ref holds @ ..] = numbers[..] else {
            bail!("an outcome begins with three numbers");
        };
        let (holds, []) = holds.as_chunks() else {
            bail!("a hold has five numbers");
        };
        let holds = holds.iter().map(|&[task, key, entered, left, token]| Hold {
            task: task as u32,
            key: key as u32,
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
