//! Shutting down: first new waits are refused, and then the holds are ended.

use super::Engine;
use super::interface::Effect;
use super::key::Key;
use crate::model::{EndReason, Error, Result};
use crate::util::Timestamp;

impl Engine {
    /// Refuses new waits and ends the present ones, except the nested ones while anybody holds a lock.
    pub(crate) fn close(&mut self) {
        self.closed_with.get_or_insert(Error::Closed {});
        self.has_stopped |= !self.has_holds();
        let spares_nested = !self.has_stopped;
        self.with_each_key(|key, cx| key.end_waits(cx, spares_nested));
    }

    /// Ends all waits and all holds.
    pub(crate) fn end_holds(&mut self) {
        self.has_stopped = true;
        self.close();
        self.with_each_key(Key::end_holds);
    }

    /// Gives up all state, which a panic may have left in any shape, and refuses new waits with
    /// `error`. Every hold ends, and its key is left to expire. No waiting caller is answered.
    pub(crate) fn abort(&mut self, error: Error) {
        let wreck = std::mem::replace(self, Self::new(self.common.config));
        (self.closed_with, self.has_stopped) = (Some(error), true);
        self.common.effects = wreck.common.effects;
        for state in wreck.keys.values().flat_map(|key| key.hold_states()) {
            state.finish(wreck.common.now, EndReason::Defect);
            self.common.effects.push(Effect::HoldEnded(state.clone()));
        }
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.closed_with.clone().map_or(Ok(()), Err)
    }

    /// As [`check_open`](Self::check_open), for what goes on while holders finish their work.
    pub(crate) fn check_running(&self) -> Result<()> {
        if self.has_stopped {
            self.check_open()
        } else {
            Ok(())
        }
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed_with.is_some()
    }

    pub(crate) fn has_holds(&self) -> bool {
        self.common.holds > 0
    }

    /// Whether the store has yet to answer a release that began by `time`.
    pub(crate) fn has_pending_releases(&self, time: Timestamp) -> bool {
        self.common.pending_releases > 0
            && self.keys.values().any(|key| key.has_pending_releases(time))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}
