//! Passing an exclusive lock between local waiters with no round trip.
//!
//! A grant comes with spare fencing tokens and opens a short window. Within it, each release goes to
//! the next local waiter, with the next token. After it the lock goes back to the store, so that
//! other processes get it too.

use std::time::Duration;

use crate::model::{Kind, LockOptions};
use crate::protocol::{QueuePolicy, Tokens};
use crate::util::Timestamp;

const SHORTEST_WINDOW: Duration = Duration::from_millis(5);
const LONGEST_WINDOW: Duration = Duration::from_millis(20);
const WINDOW_PER_WAITER: Duration = Duration::from_micros(100);

/// Each token puts the store's counter up to a microsecond ahead of its clock.
const MAX_TOKENS: u32 = 2048;

#[derive(Debug)]
pub(super) struct Window {
    end: Timestamp,
    /// The granted tokens that no holder has had yet. Each hand-over uses one.
    spare_tokens: u32,
}

impl Window {
    /// A long queue gets a longer window. In one queue for all processes, it would take longer still.
    pub(super) fn open(now: Timestamp, kind: Kind, tokens: Tokens, waiting: usize) -> Self {
        let served = capped(waiting).min(tokens.count);
        let length = (WINDOW_PER_WAITER * served).clamp(SHORTEST_WINDOW, LONGEST_WINDOW);
        Self {
            end: if kind == Kind::Exclusive {
                now + length
            } else {
                now
            },
            spare_tokens: tokens.count - 1,
        }
    }

    pub(super) fn end(&self) -> Timestamp {
        self.end
    }

    pub(super) fn has_room(&self, now: Timestamp) -> bool {
        self.spare_tokens > 0 && now < self.end
    }

    pub(super) fn use_token(&mut self) {
        self.spare_tokens -= 1;
    }

    /// For a hold that local waiters must not wait for.
    pub(super) fn close(&mut self, now: Timestamp) {
        self.end = self.end.min(now);
    }

    /// For a hold whose stored state a successor must not inherit.
    pub(super) fn forbid(&mut self) {
        self.spare_tokens = 0;
    }
}

/// How many holds the last window served, if it served more than one.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand(u32);

impl Demand {
    /// One for each waiter, or twice what the last window used, since tasks may come back for more.
    /// Clients that bypass the queue get one hold at a time, so ours must not grow beside them.
    pub(super) fn tokens(self, options: &LockOptions, waiting: usize, policy: QueuePolicy) -> u32 {
        match policy {
            _ if !options.allows_hand_over() => 1,
            QueuePolicy::EveryoneQueues => capped(waiting).max(2 * self.0).min(MAX_TOKENS),
            QueuePolicy::SomeBypass => capped(waiting),
        }
    }

    pub(super) fn on_grant(&mut self, tokens: Tokens) {
        // A single token says that the counter was ahead, and nothing of the demand.
        if tokens.count > 1 {
            self.0 = 0;
        }
    }

    pub(super) fn on_hand_over(&mut self) {
        self.0 = self.0.max(1) + 1;
    }
}

fn capped(waiting: usize) -> u32 {
    u32::try_from(waiting).map_or(MAX_TOKENS, |waiting| waiting.min(MAX_TOKENS))
}
