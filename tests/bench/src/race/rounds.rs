//! Who runs in which round. Time goes to the figures that the summary gives.

use super::Entry;
use crate::contender::Contender;
use crate::workload::Rounds;

/// The machine's speed drifts within a second, so races of short runs get this many times more rounds.
const MORE: u32 = 2;
/// Those further rounds are for the contenders that have at least this part of lock-core's rate.
const CLOSE: f64 = 0.5;

pub fn count(rounds: Rounds, usual: u32) -> u32 {
    match rounds {
        Rounds::Fewer => (usual * 2).div_ceil(3),
        Rounds::Usual => usual,
        Rounds::More => usual * MORE,
    }
}

/// Indices into `entries`, in the order in which they run. Each round starts with another.
pub fn line_up(entries: &[Entry], round: u32, usual: u32) -> Vec<usize> {
    let pace = |index: usize| entries[index].pace().unwrap_or_default();
    let fastest = |among: fn(Contender) -> bool| {
        let indices = (0..entries.len()).filter(|&index| among(entries[index].contender));
        indices.max_by(|&a, &b| pace(a).total_cmp(&pace(b)))
    };
    if round == 0 {
        return (0..entries.len()).collect();
    }
    let ours = fastest(|contender| contender == Contender::Ours);
    let leaders = [
        ours,
        fastest(|contender| contender == Contender::Recipe),
        fastest(Contender::is_peer),
        fastest(|contender| contender == Contender::NoLock),
    ];
    let mut order = Vec::from_iter(leaders.into_iter().flatten());
    if round >= usual {
        order.retain(|&index| pace(index) >= CLOSE * ours.map_or(0.0, pace));
    }
    let first = round as usize % order.len().max(1);
    order.rotate_left(first);
    order
}
