//! The id that tells a hold from every other, even from one with the same token.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::util::random_id;

/// Unlike a token, it comes from the client, so two primaries cannot give out the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct HoldId {
    client: u64,
    serial: u64,
}

impl fmt::Display for HoldId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}-{}", self.client, self.serial)
    }
}

/// One client's supply of ids.
#[derive(Debug)]
pub(crate) struct HoldIds {
    client: u64,
    next_serial: AtomicU64,
}

impl HoldIds {
    pub(crate) fn new() -> Self {
        Self {
            client: random_id(),
            next_serial: AtomicU64::new(1),
        }
    }

    pub(crate) fn next(&self) -> HoldId {
        HoldId {
            client: self.client,
            serial: self.next_serial.fetch_add(1, Relaxed),
        }
    }
}
