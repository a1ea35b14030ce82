//! Packing requests into batches.

use std::collections::BTreeMap;

use crate::store::{Action, Request, Shard};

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

#[derive(Default)]
pub(super) struct Packer {
    open: BTreeMap<(Sort, Shard), Vec<Request>>,
    full: Vec<(Sort, Vec<Request>)>,
}

impl Packer {
    /// Moves a round, or one renewal, into a batch. A round is split only if no batch could hold it.
    pub(super) fn add(&mut self, shard_of: impl Fn(&str) -> Shard, round: &mut Vec<Request>) {
        let Some(first) = round.first() else {
            return;
        };
        let sort = match first.action {
            Action::Renew { .. } => Sort::Renewals,
            Action::Release { .. } if round.len() == 1 => Sort::Releases,
            Action::Acquire { .. } if round.len() == 1 => Sort::Acquires,
            _ => Sort::Mixed,
        };
        let open = self.open.entry((sort, shard_of(&first.name))).or_default();
        while !round.is_empty() {
            let part = round.len().min(MAX_BATCH);
            if open.len() + part > MAX_BATCH {
                let full = std::mem::replace(open, Vec::with_capacity(MAX_BATCH));
                self.full.push((sort, full));
            }
            open.extend(round.drain(..part));
        }
    }

    pub(super) fn finish(mut self) -> impl Iterator<Item = Vec<Request>> {
        let open = self
            .open
            .into_iter()
            .map(|((sort, _), batch)| (sort, batch));
        self.full.extend(open);
        self.full.sort_by_key(|(sort, _)| *sort);
        self.full.into_iter().map(|(_, batch)| batch)
    }
}
