//! What a store shows of locks and latches. The engine has no part in it.

use std::time::Duration;

use crate::model::LockInfo;

/// What one reading showed of a lock that is taken.
#[derive(Clone, Debug)]
pub(crate) struct TakenLock {
    pub(crate) info: LockInfo,
    /// Its holder as it is stored, which also tells another library's apart. Of several, the latest.
    pub(crate) holder: Vec<u8>,
}

impl TakenLock {
    pub(crate) fn has_same_holders(&self, other: &Self) -> bool {
        // A placeholder has no count.
        let outline = |info: &LockInfo| (info.kind, info.holders, info.hold_count == 0);
        (&self.holder, &self.info.note) == (&other.holder, &other.info.note)
            && outline(&self.info) == outline(&other.info)
    }
}

/// A latch of which somebody has been counted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LatchState {
    pub(crate) count: u32,
    pub(crate) members: u32,
}

/// Counts `member`, unless the latch has another `count`. It is safe to run twice.
#[derive(Clone, Debug)]
pub(crate) struct CountDown {
    pub(crate) count: u32,
    pub(crate) member: String,
    pub(crate) ttl: Duration,
}
