//! A client's clock, for those who must not keep the client alive.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};

use super::shared::Shared;
use crate::util::Timestamp;

/// `None` is the system's clock, which needs no client.
#[derive(Clone)]
pub(crate) struct Clock(Option<Weak<Shared>>);

// `Held` is both, and a panic can't leave the time half changed.
impl UnwindSafe for Clock {}
impl RefUnwindSafe for Clock {}

impl Clock {
    pub(crate) fn of(shared: &Arc<Shared>) -> Self {
        Self(shared.is_on_tokio_clock().then(|| Arc::downgrade(shared)))
    }

    /// Once the client is gone, so are its holds, and any time will do.
    pub(crate) fn now(&self) -> Timestamp {
        let client = self.0.as_ref().and_then(Weak::upgrade);
        client.map_or_else(Timestamp::now, |client| client.now())
    }
}
