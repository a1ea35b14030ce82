//! What the state machines of all keys share: the clock, the timers and the way out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::hold::Hold;
use super::key::Key;
use super::line::Line;
use super::release::Release;
use super::spares::Spares;
use crate::error::Result;
use crate::moment::Moment;
use crate::name::Name;
use crate::status::{End, Status};
use crate::store::{Fault, Id, Request};
use crate::telemetry::{Event, Label};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    pub(crate) timeout: Duration,
    pub(crate) warn_wait: Duration,
    pub(crate) warn_hold: Duration,
    /// A grant counts only once a renewal confirms it (replicas, quorum).
    pub(crate) confirm_grants: bool,
    /// Redisson's clients compete for the same keys, outside our queue.
    pub(crate) redisson: bool,
}

/// Whose timer it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Line(Id),
    Waiter(Id),
    Hold(Id),
    Release(Id),
}

pub(crate) type Answer<T> = oneshot::Sender<T>;

#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) status: Arc<Status>,
    /// Somebody was in the way at first.
    pub(crate) contended: bool,
}

/// What came of a release, a change of the hold count or an extension.
pub(crate) type Confirmation = Result<(), Unconfirmed>;

#[derive(Clone, Debug)]
pub(crate) enum Unconfirmed {
    Ended(End),
    Failed(Fault),
}

/// Something to do once the engine is unlocked, because waking a task can run any code.
#[derive(Debug)]
pub(crate) enum Effect {
    Acquired(Answer<Result<Grant>>, Result<Grant>),
    Finished(Answer<Confirmation>, Confirmation),
    Ended(Arc<Status>),
    Report(Name, Label, Event),
}

#[derive(Debug)]
pub(super) struct Context {
    pub(super) config: Config,
    pub(super) now: Moment,
    pub(super) timers: BTreeMap<(Moment, Timer), Name>,
    /// Renewals to send. They commute with every other request, so they wait for none.
    pub(super) renewals: Vec<Request>,
    pub(super) effects: Vec<Effect>,
    /// Keys for which to start or stop listening for Redisson's releases.
    pub(super) watches: Vec<(Name, bool)>,
    /// Holds to end, because another key of their `lock_all` was lost.
    pub(super) doomed: Vec<(Id, Arc<Status>)>,
    pub(super) holds: usize,
    /// Releases that no store has answered yet.
    pub(super) unflushed: usize,
    pub(super) spare_keys: Spares<Key>,
    pub(super) spare_lines: Spares<Line>,
    pub(super) spare_holds: Spares<Hold>,
    pub(super) spare_releases: Spares<Release>,
    last_id: u64,
}

impl Context {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            now: Moment::START,
            timers: BTreeMap::new(),
            renewals: Vec::new(),
            effects: Vec::new(),
            watches: Vec::new(),
            doomed: Vec::new(),
            holds: 0,
            unflushed: 0,
            spare_keys: Spares::default(),
            spare_lines: Spares::default(),
            spare_holds: Spares::default(),
            spare_releases: Spares::default(),
            last_id: 0,
        }
    }

    pub(super) fn new_id(&mut self) -> Id {
        self.last_id += 1;
        Id(self.last_id)
    }

    /// Moves `timer` from the moment in `slot` to `at`. [`Moment::NEVER`] stands for no timer.
    pub(super) fn set_timer(&mut self, name: &Name, timer: Timer, slot: &mut Moment, at: Moment) {
        let old = std::mem::replace(slot, at);
        if old == at {
            return;
        }
        if old != Moment::NEVER {
            self.timers.remove(&(old, timer));
        }
        if at != Moment::NEVER {
            self.timers.insert((at, timer), name.clone());
        }
    }

    pub(super) fn report(&mut self, name: &Name, label: Label, event: Event) {
        if event.may_be_heard() {
            self.effects
                .push(Effect::Report(name.clone(), label, event));
        }
    }

    pub(super) fn finish(&mut self, answer: Answer<Confirmation>, result: Confirmation) {
        self.effects.push(Effect::Finished(answer, result));
    }
}
