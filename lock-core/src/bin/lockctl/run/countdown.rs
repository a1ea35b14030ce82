//! When the command gets TERM and KILL, so that it is dead before its lock can pass on.

use std::time::Duration;

use lock_core::Held;
use tokio::time::{Instant, sleep};

use super::{Options, POLL};

/// Time enough for this process to be scheduled, and for KILL to take effect.
const LONGEST_KILL_MARGIN: Duration = Duration::from_millis(250);
/// While a replica is dead, a hold rests on the word of other servers, which counts as this old.
const HEARSAY_AGE: Duration = Duration::from_secs(2);

pub struct Countdown<'a> {
    held: &'a Held,
    /// The command must be dead by then.
    end: Instant,
    /// How long before the end it gets each signal. A healthy hold never comes that close.
    term_margin: Duration,
    kill_margin: Duration,
    /// The end of `--max-hold` is known in advance, so its TERM can come earlier.
    max_hold_term: Option<Instant>,
}

impl<'a> Countdown<'a> {
    pub fn start(held: &'a Held, options: &Options, grace: Duration) -> Self {
        // The least that a confirmation gives, not what is left now: a hold that has a second copy
        // is trusted for longer, but only until a replica dies.
        let mut trusted = (options.lease).min(options.max_hold.unwrap_or(Duration::MAX));
        if !grace.is_zero() {
            trusted = trusted.min(grace.saturating_sub(HEARSAY_AGE).max(grace / 2));
        }
        let kill_margin = (trusted / 12).min(LONGEST_KILL_MARGIN);
        let margin_of =
            |span: Duration| (span / 3).min(options.kill_after.saturating_add(kill_margin));
        let now = Instant::now();
        Self {
            held,
            end: now + held.time_left(),
            term_margin: margin_of(trusted),
            kill_margin,
            max_hold_term: (options.max_hold)
                .and_then(|max_hold| now.checked_add(max_hold - margin_of(max_hold))),
        }
    }

    /// Waits for a renewal if little time is left, as after a pushed grant or a suspension. Signals
    /// wait meanwhile, and a slow server may never give that much, so it gives up when one was due.
    pub async fn replenished(&self) {
        let limit = Instant::now() + self.term_margin * 2;
        while self.held.is_held()
            && self.held.time_left() < self.term_margin * 2
            && Instant::now() < limit
        {
            sleep(POLL / 10).await;
        }
    }

    /// Zero once the lock is lost.
    pub fn until_term(&mut self) -> Duration {
        let until_end = self.until_end().saturating_sub(self.term_margin);
        (self.max_hold_term).map_or(until_end, |term| until_end.min(term - Instant::now()))
    }

    pub fn until_kill(&mut self) -> Duration {
        self.until_end().saturating_sub(self.kill_margin)
    }

    /// Why TERM is due, unless the lock is lost.
    pub fn cause(&self) -> &'static str {
        match self.max_hold_term {
            Some(term) if term <= Instant::now() + self.term_margin => "--max-hold was running out",
            _ => "no renewal was confirmed in time",
        }
    }

    fn until_end(&mut self) -> Duration {
        let now = Instant::now();
        self.end = match self.held.time_left() {
            // After a forced release or a restart, the grace keeps the next holder out for longer.
            Duration::ZERO => self.end.min(now + self.term_margin),
            left => now + left,
        };
        self.end - now
    }
}
