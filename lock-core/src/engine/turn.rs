//! A process's turn: how long, and for how many holds, a grant may pass between local waiters.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(5);
const LONGEST: Duration = Duration::from_millis(20);
const PER_WAITER: Duration = Duration::from_micros(100);

/// Each token puts the counter up to a microsecond ahead of the server's clock.
const MAX_TOKENS: u32 = 2048;

/// A long line gets a longer turn. In one queue for all processes, it would take longer still.
pub(super) fn length(waiting: usize) -> Duration {
    (PER_WAITER * capped(waiting)).clamp(SHORTEST, LONGEST)
}

/// One for each waiter, or twice what the `last_turn` used, since tasks may come back for more.
pub(super) fn tokens(waiting: usize, last_turn: u32) -> u32 {
    capped(waiting).max(2 * last_turn).min(MAX_TOKENS)
}

fn capped(waiting: usize) -> u32 {
    u32::try_from(waiting).map_or(MAX_TOKENS, |waiting| waiting.min(MAX_TOKENS))
}
