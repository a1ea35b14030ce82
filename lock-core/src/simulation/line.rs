//! A client's connections to one primary.

use std::cell::Cell;
use std::sync::Arc;

use crate::store::gate::Gate;
use crate::store::quorum::MissedReleases;
use crate::trust::{ConnectionId, Rules};

/// A client has one for each name of a quorum or node of a Cluster, and otherwise one in all.
pub(super) struct Line {
    pub(super) index: usize,
    pub(super) gate: Arc<Gate>,
    pub(super) commands: Socket,
    /// For `WAIT`.
    pub(super) waits: Socket,
    pub(super) evictions: Cell<u64>,
    /// Its server has failed or was slow, so a split vote doesn't wait for it.
    pub(super) is_lagging: Cell<bool>,
    pub(super) missed: MissedReleases,
    pub(super) dials: Cell<u64>,
}

pub(super) type Socket = Cell<Option<Connection>>;

/// It stays with the server that it was made to, wherever the address leads later.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Connection {
    pub(super) id: ConnectionId,
    pub(super) server: usize,
    pub(super) session: u64,
}

impl Line {
    pub(super) fn new(index: usize, rules: Rules) -> Self {
        Self {
            index,
            gate: Arc::new(Gate::new(rules)),
            commands: Socket::default(),
            waits: Socket::default(),
            evictions: Cell::new(0),
            is_lagging: Cell::new(false),
            missed: MissedReleases::default(),
            dials: Cell::new(0),
        }
    }

    pub(super) fn disconnect(&self) {
        self.commands.take();
        self.waits.take();
    }
}
