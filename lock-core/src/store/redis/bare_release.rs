//! Releasing a lock that nobody is likely to await with no script: `HDEL` its field, and see by
//! `EXISTS` that it has no queue.
//!
//! The field names the owner and its token, so this frees no other holder's lock. If there is a queue
//! after all, the usual release follows and wakes it. That costs a waiter one round trip, so only the
//! [shortcuts](super::shortcut) do this, and not soon after any lock was found busy.

use std::sync::Mutex;
use std::time::Duration;

use redis::Cmd;

use super::Redis;
use crate::protocol::{Batch, Outcome};
use crate::util::{Timestamp, locked};

const AFTER_CONTENTION: Duration = Duration::from_secs(1);

/// When this client last met another at a lock.
#[derive(Default)]
pub(super) struct Contention(Mutex<Option<Timestamp>>);

impl Contention {
    pub(super) fn look_for(&self, outcomes: &[Outcome]) {
        if (outcomes.iter()).any(|outcome| matches!(outcome, Outcome::Busy(_))) {
            self.record();
        }
    }

    pub(super) fn record(&self) {
        *locked(&self.0) = Some(Timestamp::now());
    }

    fn is_recent(&self, now: Timestamp) -> bool {
        locked(&self.0).is_some_and(|at| now - at < AFTER_CONTENTION)
    }
}

impl Redis {
    /// The two commands, if `batch` is one release that can go this way.
    pub(super) fn bare_release(&self, batch: &Batch) -> Option<[Cmd; 2]> {
        let [request] = &batch.requests[..] else {
            return None;
        };
        let (key, field, queue) = self.encoder.plain_release(request)?;
        // A proxy may hang up on all but script calls.
        if self.contention.is_recent(batch.sent) || self.is_proxy() {
            return None;
        }
        Some([Cmd::hdel(key, field), Cmd::exists(queue)])
    }
}
