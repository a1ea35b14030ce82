//! The rules for the holds of one key, which come sorted by when they began.

use std::collections::HashMap;
use std::time::Duration;

use super::{Clash, Rule};
use crate::history::{Hold, Mode};

/// Holds that began while there was no room for them.
pub(super) fn overlaps<'a>(holds: &[&'a Hold]) -> Vec<Clash<'a>> {
    let (mut standing, mut clashes) = (Vec::<&Hold>::new(), Vec::new());
    for &later in holds {
        standing.retain(|earlier| earlier.to > later.from);
        let full = standing.len() >= later.mode.room();
        if let Some(earlier) = standing
            .iter()
            .find(|earlier| full || earlier.mode != later.mode)
        {
            let rule = match (earlier.mode, later.mode) {
                (Mode::Shared, _) | (_, Mode::Shared) => Rule::ReadersOrWriter,
                (Mode::Permit, _) | (_, Mode::Permit) => Rule::PermitLimit,
                (Mode::Joint, _) | (_, Mode::Joint) => Rule::AllKeys,
                _ => Rule::Exclusion,
            };
            clashes.push(Clash {
                rule,
                earlier,
                later,
            });
        }
        standing.push(later);
    }
    clashes
}

/// Holds whose token was used before, or is below that of a hold known to be earlier.
///
/// Holds that exclude each other were granted in the order in which they were seen. Readers and
/// permit holders may see their grants in any order, so they are compared only a lease apart.
pub(super) fn token_disorder<'a>(holds: &[&'a Hold], lease: Duration) -> Vec<Clash<'a>> {
    let higher = |best: Option<&'a Hold>, hold: &'a Hold| {
        best.filter(|best| best.token > hold.token).or(Some(hold))
    };
    // For each hold, the one with the highest token up to there.
    let mut highest: Vec<Option<&Hold>> = Vec::with_capacity(holds.len());
    let (mut highest_exclusive, mut users, mut clashes) = (None, HashMap::new(), Vec::new());
    for &later in holds {
        let highest_of_all = highest.last().copied().flatten();
        let rivals = if later.mode.is_exclusive() {
            [highest_of_all, None]
        } else {
            let old = holds.partition_point(|hold| hold.from + lease < later.asked);
            [highest_exclusive, highest[..old].last().copied().flatten()]
        };
        let above = rivals
            .into_iter()
            .flatten()
            .find(|rival| rival.token > later.token);
        if let Some(earlier) = users.insert(later.token, later).or(above) {
            clashes.push(Clash {
                rule: Rule::TokenOrder,
                earlier,
                later,
            });
        }
        highest.push(higher(highest_of_all, later));
        if later.mode.is_exclusive() {
            highest_exclusive = higher(highest_exclusive, later);
        }
    }
    clashes
}

/// Waiters that were passed by one who came after them: in the same process, or after Redis had
/// them in its queue.
pub(super) fn overtaken<'a>(holds: &[&'a Hold], judged: impl Fn(&Hold) -> bool) -> Vec<Clash<'a>> {
    let mut clashes = Vec::new();
    for (index, &waiter) in holds.iter().enumerate().filter(|(_, hold)| judged(hold)) {
        let came_after = |other: &Hold| {
            other.worker == waiter.worker && other.asked > waiter.asked
                || waiter.queued.is_some_and(|queued| other.asked > queued)
        };
        let mut served_meanwhile = holds[..index]
            .iter()
            .rev()
            .take_while(|other| other.from > waiter.asked);
        if let Some(earlier) = served_meanwhile.find(|other| came_after(other)) {
            clashes.push(Clash {
                rule: Rule::ArrivalOrder,
                earlier,
                later: waiter,
            });
        }
    }
    clashes
}
