//! What the gate needs from a primary. Redis provides it, and so does the simulation.

use std::time::Duration;

use crate::protocol::{ClientEvent, Notice, Outcome, Request, StoreError};
use crate::trust::{ConnectionId, Facts, Report, Testimony};

pub(crate) trait Primary: Sized {
    /// For messages.
    fn address(&self) -> String;

    fn log(&self, event: ClientEvent);

    fn notify(&self, notice: Notice);

    /// The connection that the next request would take, if one is open.
    fn connection(&self) -> Option<ConnectionId>;

    /// Gives that connection up, so that the next one finds where the address leads now.
    fn redial(&self);

    /// In a Cluster, the hash slot of a lock.
    fn slot_of(&self, name: &str) -> Option<u16>;

    /// Reads its facts, and then touches and reads its marker. `None` if it tells nothing of itself.
    async fn report(&self) -> Result<Option<Report>, StoreError>;

    /// In place of a beat, finds out whether an open connection still leads to a primary.
    async fn ping(&self);

    /// The first `count` places for its marker, best first. Only a Cluster's node has several.
    async fn marker_keys(&self, count: usize) -> Result<Vec<Vec<u8>>, StoreError>;

    /// Runs `marker.lua` on the connection of `report`, and gives the text that `key` has then.
    /// `None` if its hash slot has left, or is leaving.
    async fn call_marker(
        &self,
        report: &Report,
        key: &[u8],
        swap: Option<(&str, &str)>,
    ) -> Result<Option<String>, StoreError>;

    /// Whether its statistics show that it has run no `FLUSHALL` or `FLUSHDB` since it started.
    async fn was_never_flushed(&self, report: &Report) -> Result<bool, StoreError>;

    /// Its facts, once `replicas` have acknowledged a new write, or after `limit`.
    async fn await_replicas(
        &self,
        report: &Report,
        replicas: usize,
        limit: Duration,
    ) -> Option<Facts>;

    /// Asks whoever would know of another primary. Those who are silent for `limit` are left out.
    async fn testimony(
        &self,
        replicas: &[String],
        limit: Duration,
    ) -> Result<Testimony, StoreError>;

    /// How much of a grace the Cluster's primary at `address` has left. `None` if it is gone.
    async fn grace_left_at(&self, address: &str) -> Option<Duration>;

    /// Runs the requests in order, and returns one outcome for each.
    async fn send(&self, requests: &[Request], terms: Terms) -> Vec<Outcome>;

    /// Its count of evictions after the latest requests whose terms asked for that.
    fn evictions(&self) -> u64;

    /// Runs `counter.lua` for the counter of the lock `name`.
    async fn call_counter(
        &self,
        name: &str,
        connection: ConnectionId,
        value_to_open: Option<&str>,
    ) -> Result<Option<String>, StoreError>;
}

/// How requests must be sent. The default is for a primary with no grace.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms {
    /// The script takes no token from a counter that is new.
    pub(crate) is_guarded: bool,
    /// They take this connection, or fail with [`Fault::StalePass`](crate::protocol::Fault).
    pub(crate) connection: Option<ConnectionId>,
    /// A release grants the lock to nobody.
    pub(crate) forbids_pushes: bool,
    pub(crate) counts_evictions: bool,
}
