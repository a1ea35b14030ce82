//! The waits of those who hold other locks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::model::{HoldId, Label, Name, Want};
use crate::protocol::WaiterId;
use crate::util::{Process, Timestamp, locked};

pub(super) type HoldKey = (Name, WaiterId);

/// What this client knows of such a wait. A card shows it to others as a `NestedWait`.
pub(crate) struct WaitWhileHolding {
    pub(crate) name: Name,
    /// That of the hold that it would lead to, by which the engine knows it.
    pub(crate) hold_id: HoldId,
    pub(crate) want: Want,
    pub(crate) label: Label,
    pub(crate) since: Timestamp,
    pub(crate) holding: Vec<HoldKey>,
}

#[derive(Default)]
pub(crate) struct NestedWaits {
    pub(super) registry: Mutex<Registry>,
    pub(super) has_work: Notify,
    process: Process,
}

#[derive(Default)]
pub(super) struct Registry {
    pub(super) waits: BTreeMap<u64, Arc<WaitWhileHolding>>,
    pub(super) last_serial: u64,
    /// The detective looks at each tick, so a new wait need not wake it.
    pub(super) is_watched: bool,
}

impl NestedWaits {
    pub(crate) fn register(&self, wait: WaitWhileHolding) -> WaitGuard<'_> {
        let mut registry = locked(&self.registry);
        registry.last_serial += 1;
        let serial = registry.last_serial;
        registry.waits.insert(serial, Arc::new(wait));
        let was_watched = std::mem::replace(&mut registry.is_watched, true);
        drop(registry);
        if !was_watched {
            self.has_work.notify_one();
        }
        WaitGuard(self, serial)
    }
}

/// Dropping it says that the wait has ended.
pub(crate) struct WaitGuard<'a>(&'a NestedWaits, u64);

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        // A forked child may have inherited the mutex in its locked state.
        if !self.0.process.is_forked_child() {
            locked(&self.0.registry).waits.remove(&self.1);
        }
    }
}
