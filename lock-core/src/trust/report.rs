//! What a beat finds out.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::util::Timestamp;

/// What a server tells of itself in `INFO`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// It changes at each start.
    pub(crate) run_id: String,
    pub(crate) is_replica: bool,
    /// `master_replid`: the history of writes that it continues.
    pub(crate) history: String,
    /// `master_replid2`: the history that it followed before a promotion, or loaded from a snapshot.
    pub(crate) former_history: Option<String>,
    /// The least that it can have run for.
    pub(crate) uptime: Duration,
    pub(crate) evictions: u64,
    pub(crate) can_evict: bool,
    pub(crate) has_append_only_file: bool,
    /// How much of its history it has written.
    pub(crate) offset: u64,
    pub(crate) replicas: Vec<Replica>,
}

#[derive(Clone, Debug)]
pub(crate) struct Replica {
    /// As `host:port`.
    pub(crate) address: String,
    /// How much of the primary's history it has acknowledged.
    pub(crate) offset: u64,
}

/// A primary's place in its Cluster, as it sees that itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct Membership {
    pub(crate) slots: Vec<RangeInclusive<u16>>,
    /// The addresses of the other primaries, sorted.
    pub(crate) peers: Vec<String>,
    /// Whether every slot has an owner.
    pub(crate) is_complete: bool,
}

/// Tells one connection to a primary from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConnectionId(pub(crate) u64);

/// A primary's answer to a beat. The facts were read first, and then the marker was written to.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub(crate) connection: ConnectionId,
    pub(crate) sent: Timestamp,
    pub(crate) received: Timestamp,
    pub(crate) facts: Facts,
    /// How many replicas the sentinels or the Cluster count for it.
    pub(crate) counted_replicas: usize,
    pub(crate) membership: Option<Membership>,
    /// In a Cluster, the marker moves when its slot does.
    pub(crate) marker_key: Vec<u8>,
    /// Empty if there is none.
    pub(crate) marker: String,
    /// Other keys where a Cluster's node may have had its marker, with their texts. The gate adds them.
    pub(crate) elsewhere: Vec<(Vec<u8>, String)>,
    /// The server's time, since 1970.
    pub(crate) clock: Duration,
}

impl Report {
    /// Each key that was read for a marker, with its text.
    pub(super) fn places(&self) -> impl Iterator<Item = (&Vec<u8>, &String)> {
        let elsewhere = self.elsewhere.iter().map(|(key, text)| (key, text));
        elsewhere.chain([(&self.marker_key, &self.marker)])
    }
}

/// What others say of a primary whose replicas have not all acknowledged a beat.
#[derive(Debug)]
pub(crate) enum Testimony {
    /// So many of all sentinels, or of a Cluster's primaries, name it.
    Votes { yes: usize, total: usize },
    /// Who answers a fresh dial to its address, and those of its replicas that answer.
    Dials {
        address: Facts,
        replicas: Vec<Facts>,
    },
}
