//! Checks, after a run, that the holds of all its processes came one after the other.

use anyhow::{Result, ensure};

use crate::protocol::Hold;

/// An empty body is too short to overlap often, so tokens, where there are any, must grow too:
/// two processes that both believed they had the lock would interleave theirs.
pub fn check(mut holds: Vec<Hold>) -> Result<()> {
    holds.sort_by_key(|hold| (hold.entered, hold.left));
    for pair in holds.windows(2) {
        let (first, second) = (pair[0], pair[1]);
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
