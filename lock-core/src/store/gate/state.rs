//! What a client keeps for each primary, and what can be told from that at once.

use std::sync::Mutex;

use tokio::sync::watch;

use crate::model::Trust;
use crate::protocol::{Fault, StoreError};
use crate::trust::{Closed, ConnectionId, Grace, Monitor, Rules};
use crate::util::{Timestamp, locked};

pub(crate) struct Gate {
    pub(super) rules: Rules,
    pub(super) state: Mutex<State>,
    /// The number of the latest beat that has ended, and how it did.
    pub(super) ended: watch::Sender<(u64, Result<(), StoreError>)>,
    /// Requests that need a beat send one at a time.
    pub(super) turn: tokio::sync::Mutex<()>,
}

/// Beats are numbered from 1. They overlap while the primary is slow.
pub(super) struct State {
    pub(super) monitor: Monitor,
    /// The latest beat, and when it began.
    pub(super) begun: (u64, Timestamp),
    /// The latest beat that the monitor has taken in, and when it was sent.
    pub(super) answered: (u64, Timestamp),
    /// Why the latest beat was not vouched for, and when that was found.
    pub(super) doubt: Option<(StoreError, Timestamp)>,
    /// The primary tells nothing of itself, so no rule can be applied.
    pub(super) is_mute: bool,
}

impl Gate {
    pub(crate) fn new(rules: Rules) -> Self {
        Self {
            rules,
            state: Mutex::new(State {
                monitor: Monitor::new(rules),
                begun: (0, Timestamp::START),
                answered: (0, Timestamp::START),
                doubt: None,
                is_mute: false,
            }),
            ended: watch::Sender::new((0, Ok(()))),
            turn: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn rules(&self) -> Rules {
        self.rules
    }

    pub(crate) fn is_guarded(&self) -> bool {
        self.guards(&locked(&self.state))
    }

    fn guards(&self, state: &State) -> bool {
        !self.rules.grace.is_zero() && !state.is_mute
    }

    /// The trust of a grant that takes no part in [`execute`](super::execute), if it can have any:
    /// a pushed one, or one on the direct socket.
    pub(crate) fn trust_at_once(
        &self,
        now: Timestamp,
        connection: Option<ConnectionId>,
        slot: Option<u16>,
    ) -> Option<Trust> {
        let state = locked(&self.state);
        if !self.guards(&state) {
            return Some(Trust::default());
        }
        let pass = state.monitor.pass(now, connection?, slot)?;
        (pass.closed.is_none() && pass.covers_slot && pass.evictions.is_none())
            .then_some(pass.trust)
    }

    pub(crate) fn grace(&self) -> Option<Grace> {
        locked(&self.state).monitor.grace()
    }

    /// Whether it started so lately that it is in its first grace, or has just left it.
    pub(crate) fn is_young(&self) -> bool {
        let uptime = locked(&self.state).monitor.uptime();
        uptime.is_some_and(|uptime| uptime < 2 * self.rules.grace)
    }

    /// The Cluster's primary at `address` had slots that this one has now.
    pub(crate) fn add_former_owner(&self, address: &str) {
        locked(&self.state).monitor.add_former_owner(address);
    }

    /// The `run_id` of its server.
    pub(crate) fn server(&self) -> Option<String> {
        locked(&self.state).monitor.server().map(Into::into)
    }

    /// Another node of the Cluster has its slots now. Returns whether any hold may be concerned.
    pub(crate) fn depose(&self) -> bool {
        locked(&self.state).monitor.depose()
    }

    /// What an acquire is told while the gate is `closed`.
    pub(super) fn refusal(&self, closed: Closed) -> StoreError {
        let Closed::Grace(Grace { incident, ends }) = closed else {
            let doubt = locked(&self.state).doubt.clone();
            let slow = || {
                StoreError::transient(
                    "it answers too slowly for its `grace`, which must be 4 s or more while a replica is missing",
                )
            };
            return doubt.map_or_else(slow, |(doubt, _)| doubt);
        };
        StoreError::transient(format_args!(
            "{}, so it grants no lock for another {:.1} s of its grace, until any earlier holder has stopped{}",
            incident.describe(),
            (ends - Timestamp::now()).as_secs_f32(),
            incident.remedy(),
        ))
        .with_fault(Fault::Grace)
    }
}
