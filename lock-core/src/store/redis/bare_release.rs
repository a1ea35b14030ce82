//! Releasing a lock that nobody is likely to await with no script: `HDEL` its field, and see by
//! `EXISTS` that it has no queue.
//!
//! The field names the owner and its token, so this frees no other holder's lock. If there is a queue
//! after all, the usual release follows and wakes it. That costs a waiter one round trip, so only the
//! [shortcuts](super::shortcut) do this, and not soon after any lock was found busy. It makes a lone
//! task about 8% faster.

use std::time::Duration;

use crate::protocol::Outcome;
use crate::util::{Latest, Timestamp};

const AFTER_CONTENTION: Duration = Duration::from_secs(1);

/// Until when this client expects to meet others at its locks.
#[derive(Default)]
pub(super) struct Contention(Latest);

impl Contention {
    pub(super) fn look_for(&self, outcomes: &[Outcome]) {
        if (outcomes.iter()).any(|outcome| matches!(outcome, Outcome::Busy(_))) {
            self.record();
        }
    }

    pub(super) fn record(&self) {
        self.0.advance(Timestamp::now() + AFTER_CONTENTION);
    }

    pub(super) fn is_recent(&self, now: Timestamp) -> bool {
        now < self.0.get()
    }
}
