//! The arguments of `run`, and the lock that they describe.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;
use lock_core::{Client, Lock};

#[derive(Args)]
pub struct Options {
    /// The lock's name, without the prefix
    pub key: String,

    /// Take a read lock, which admits other readers
    #[arg(long, conflicts_with = "permits")]
    shared: bool,

    /// Take one of this many permits
    #[arg(long, value_name = "N")]
    permits: Option<u32>,

    /// Take this many of the permits at once
    #[arg(long, value_name = "N", default_value_t = 1, requires = "permits")]
    weight: u32,

    /// Never enter ahead of a waiter
    #[arg(long)]
    fair: bool,

    /// Text that `list`, `show` and `watch` print with the lock: up to 1 KiB
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,

    /// How long to wait for the lock: such as 90s or 5m, 0 for one attempt, or forever
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_wait)]
    wait: Duration,

    /// How long the lock outlives a dead holder. It is renewed while the command runs
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = lock_duration::parse)]
    lease: Duration,

    /// Keep the lock taken for this long from the start, even if the command ends sooner
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    #[arg(value_parser = lock_duration::parse)]
    pub min_hold: Duration,

    /// Give the lock up after this long, and stop the command
    #[arg(long, value_name = "DURATION", value_parser = lock_duration::parse)]
    max_hold: Option<Duration>,

    /// The exit code for a busy lock [default: 75]
    #[arg(short = 'E', long, value_name = "CODE")]
    pub conflict_exit_code: Option<u8>,

    /// Print nothing if the lock is busy. Other failures are still reported
    #[arg(short, long)]
    pub quiet: bool,

    /// If the lock is lost, the time between TERM and KILL
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    #[arg(value_parser = lock_duration::parse)]
    pub kill_after: Duration,

    /// The command and its arguments. It finds the fencing token in LOCK_TOKEN, and the hold's id in
    /// LOCK_HOLD_ID
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

fn parse_wait(text: &str) -> Result<Duration, String> {
    if text.trim().eq_ignore_ascii_case("forever") {
        return Ok(Duration::MAX);
    }
    lock_duration::parse(text)
}

impl Options {
    pub fn lock(&self, client: &Client) -> Lock {
        let mut lock = client.lock(&self.key).wait(self.wait).lease(self.lease);
        if self.shared {
            lock = lock.shared();
        }
        if let Some(limit) = self.permits {
            lock = lock.permits(limit);
        }
        if self.fair {
            lock = lock.fair();
        }
        if let Some(max_hold) = self.max_hold {
            lock = lock.max_hold(max_hold);
        }
        if let Some(note) = &self.note {
            lock = lock.note(note);
        }
        lock.weight(self.weight).min_hold(self.min_hold)
    }
}
