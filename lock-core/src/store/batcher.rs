//! Packing requests into batches.

use std::collections::BTreeMap;

use crate::model::Name;
use crate::protocol::{Action, Batch, Request};
use crate::util::Timestamp;

/// Few enough requests per script call that Redis is never blocked for long.
pub(crate) const MAX_BATCH: usize = 64;
/// A chain gets longer calls, since a zero wait must send them one after the other.
pub(crate) const MAX_CHAIN: usize = 500;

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

/// Locks of one place can share a batch.
type Place = (Shard, Option<Name>);

pub(crate) struct Batcher<F> {
    shard_of: F,
    one_lock_each: bool,
    open: BTreeMap<(Sort, Place), Vec<Request>>,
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

    fn place_of(&self, name: &Name) -> Place {
        (
            (self.shard_of)(name),
            self.one_lock_each.then(|| name.clone()),
        )
    }

    pub(crate) fn can_share_a_batch(&self, one: &Name, other: &Name) -> bool {
        self.place_of(one) == self.place_of(other)
    }

    /// Parts `names` into groups that can each be read in one script call.
    pub(crate) fn group(&self, names: impl IntoIterator<Item = Name>) -> Vec<Vec<Name>> {
        let mut places = BTreeMap::<Place, Vec<Name>>::new();
        for name in names {
            places.entry(self.place_of(&name)).or_default().push(name);
        }
        let groups = places.values().flat_map(|names| names.chunks(MAX_BATCH));
        groups.map(<[Name]>::to_vec).collect()
    }

    /// Moves a round, a chain or one renewal into batches. A round is split only if no batch could hold it.
    pub(crate) fn add(&mut self, round: &mut Vec<Request>) {
        if round.last().is_some_and(|last| last.action.is_chained()) {
            return self.add_chain(round);
        }
        let Some(first) = round.first() else {
            return;
        };
        let sort = match first.action {
            Action::Renew { .. } => Sort::Renewals,
            Action::Release { .. } if round.len() == 1 => Sort::Releases,
            Action::Acquire { .. } if round.len() == 1 => Sort::Acquires,
            _ => Sort::Mixed,
        };
        let place = self.place_of(&first.name);
        let open = self.open.entry((sort, place)).or_default();
        while !round.is_empty() {
            let part = round.len().min(MAX_BATCH);
            if open.len() + part > MAX_BATCH {
                let full = std::mem::replace(open, Vec::with_capacity(MAX_BATCH));
                self.full.push((sort, full));
            }
            open.extend(round.drain(..part));
        }
    }

    /// A refusal ends a batch of a chain, so nothing else may be in it.
    fn add_chain(&mut self, chain: &mut Vec<Request>) {
        let mut places = BTreeMap::<Place, Vec<Request>>::new();
        for attempt in chain.drain(..) {
            let batch = places.entry(self.place_of(&attempt.name)).or_default();
            if batch.len() == MAX_CHAIN {
                self.full.push((Sort::Acquires, std::mem::take(batch)));
            }
            batch.push(attempt);
        }
        let batches = places.into_values();
        self.full
            .extend(batches.map(|batch| (Sort::Acquires, batch)));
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::protocol::Queueing;

    const TTL: Duration = Duration::from_secs(30);
    const ACQUIRE: Action = Action::Acquire {
        ttl: TTL,
        lease: TTL,
        tokens: 1,
        queueing: Queueing::Skip,
    };
    const RELEASE: Action = Action::Release {
        token: None,
        entry: None,
        keep: Duration::ZERO,
    };
    const RENEW: Action = Action::Renew {
        ttl: TTL,
        tokens: None,
        patience: TTL,
    };

    /// The batches for these rounds, with each request's place in the input.
    /// A name's first letter is its shard.
    fn batches(rounds: &[(&str, &[Action])]) -> Vec<Vec<u64>> {
        let mut batcher = Batcher::new(|name: &str| Shard(name.chars().next().map(u32::from)));
        let mut places = 0..;
        for (name, actions) in rounds {
            let request = |(&action, place)| Request::plain(name, place, action);
            let mut round = Vec::from_iter(actions.iter().zip(&mut places).map(request));
            batcher.add(&mut round);
            assert!(round.is_empty());
        }
        let places = |batch: Batch| {
            batch
                .requests
                .iter()
                .map(|request| request.owner.0)
                .collect()
        };
        batcher
            .finish(Timestamp::START)
            .into_iter()
            .map(places)
            .collect()
    }

    #[test]
    fn renewals_go_first_then_releases_mixed_rounds_and_acquires() {
        let sent = batches(&[
            ("a1", &[ACQUIRE]),
            ("a2", &[RELEASE, ACQUIRE]),
            ("a3", &[RELEASE]),
            ("a4", &[RENEW]),
            ("a5", &[ACQUIRE]),
            ("a6", &[ACQUIRE, ACQUIRE]),
        ]);
        assert_eq!(sent, [&[4][..], &[3], &[1, 2, 6, 7], &[0, 5]]);
    }

    #[test]
    fn a_full_batch_of_acquires_does_not_overtake_a_renewal() {
        let mut rounds = vec![("a", &[ACQUIRE][..]); MAX_BATCH + 1];
        rounds.push(("z", &[RENEW]));
        assert_eq!(batches(&rounds), [vec![65], (0..64).collect(), vec![64]]);
    }

    #[test]
    fn only_locks_of_one_shard_share_a_batch() {
        let sent = batches(&[("a1", &[ACQUIRE]), ("b", &[ACQUIRE]), ("a2", &[ACQUIRE])]);
        assert_eq!(sent, [&[0, 2][..], &[1]]);
    }

    #[test]
    fn a_round_that_does_not_fit_goes_whole_into_the_next_batch() {
        let after =
            |earlier| batches(&[("a1", &vec![RELEASE; earlier]), ("a2", &[RELEASE, ACQUIRE])]);
        assert_eq!(after(62), [Vec::from_iter(0..64)]);
        assert_eq!(after(63), [0..63, 63..65].map(Vec::from_iter));
    }

    #[test]
    fn a_round_too_long_for_any_batch_is_split_in_order() {
        let sent = batches(&[("a", &[ACQUIRE; 130])]);
        assert_eq!(sent, [0..64, 64..128, 128..130].map(Vec::from_iter));
    }

    #[test]
    fn an_empty_round_makes_no_batch() {
        assert!(batches(&[("a", &[])]).is_empty());
    }
}
