//! Checks, after a run, that the holds of each key came one after the other.

use anyhow::{Result, ensure};

use crate::protocol::Hold;

/// Each hold, with the next one of the same key.
pub fn successions(holds: &mut [Hold]) -> impl Iterator<Item = (Hold, Hold)> {
    holds.sort_by_key(|hold| (hold.key, hold.entered, hold.left));
    let pairs = holds.windows(2).map(|pair| (pair[0], pair[1]));
    pairs.filter(|(first, second)| first.key == second.key)
}

/// An empty body is too short to overlap often, so tokens, where there are any, must grow too:
/// two processes that both believed they had the lock would interleave theirs.
pub fn check(holds: &mut [Hold]) -> Result<()> {
    for (first, second) in successions(holds) {
        ensure!(first.left <= second.entered, "two holds overlapped");
        ensure!(
            second.token == 0 || first.token < second.token,
            "token {} came after token {}",
            second.token,
            first.token
        );
    }
    Ok(())
}
