//! Packing requests into batches.

use std::collections::BTreeMap;

use crate::model::Name;
use crate::protocol::{Action, Batch, Request};
use crate::util::Timestamp;

/// Few enough requests per script call that Redis is never blocked for long.
const MAX_BATCH: usize = 64;

/// What the requests of a batch have in common, besides their shard. They are sent in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
    /// They may have to wait for replicas, which nothing else does.
    Renewals,
    /// Redis has a fast path for a batch of only releases, or only acquires.
    Releases,
    Mixed,
    Acquires,
}

/// Locks that can share a script call: those of one hash slot, or all of an unsharded server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shard(pub(super) Option<u32>);

pub(crate) struct Batcher<F> {
    shard_of: F,
    one_lock_each: bool,
    open: BTreeMap<(Sort, Shard, Option<Name>), Vec<Request>>,
    full: Vec<(Sort, Vec<Request>)>,
}

impl<F: Fn(&str) -> Shard> Batcher<F> {
    pub(crate) fn new(shard_of: F) -> Self {
        Self {
            shard_of,
            one_lock_each: false,
            open: BTreeMap::new(),
            full: Vec::new(),
        }
    }

    /// For a proxy that sends a call wherever its own hash puts the first key. Even a lock of the same
    /// slot may live elsewhere, and would be granted a second time there.
    pub(crate) fn one_lock_each(self, one_lock_each: bool) -> Self {
        Self {
            one_lock_each,
            ..self
        }
    }

    /// Moves a round, or one renewal, into a batch. A round is split only if no batch could hold it.
    pub(crate) fn add(&mut self, round: &mut Vec<Request>) {
        let Some(first) = round.first() else {
            return;
        };
        let sort = match first.action {
            Action::Renew { .. } => Sort::Renewals,
            Action::Release { .. } if round.len() == 1 => Sort::Releases,
            Action::Acquire { .. } if round.len() == 1 => Sort::Acquires,
            _ => Sort::Mixed,
        };
        let lock = self.one_lock_each.then(|| first.name.clone());
        let open = self
            .open
            .entry((sort, (self.shard_of)(&first.name), lock))
            .or_default();
        while !round.is_empty() {
            let part = round.len().min(MAX_BATCH);
            if open.len() + part > MAX_BATCH {
                let full = std::mem::replace(open, Vec::with_capacity(MAX_BATCH));
                self.full.push((sort, full));
            }
            open.extend(round.drain(..part));
        }
    }

    pub(crate) fn finish(mut self, sent: Timestamp) -> Vec<Batch> {
        let open = self
            .open
            .into_iter()
            .map(|((sort, ..), batch)| (sort, batch));
        self.full.extend(open);
        self.full.sort_by_key(|(sort, _)| *sort);
        Vec::from_iter(
            self.full
                .into_iter()
                .map(|(_, requests)| Batch { requests, sent }),
        )
    }
}
