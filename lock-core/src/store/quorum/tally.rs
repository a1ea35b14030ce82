//! Counting the servers' votes on one request.

use std::time::Duration;

use crate::protocol::{Action, Busy, Outcome, StoreError};

/// What to do with the answers so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    /// Wait for more.
    Open,
    /// More would help, but don't wait long.
    Split,
    Decided,
}

pub(super) fn majority(nodes: usize) -> usize {
    nodes / 2 + 1
}

/// The outcome of one request if no more votes come, and whether to wait for more.
pub(super) fn tally(nodes: usize, action: Action, votes: &[&Outcome]) -> (Progress, Outcome) {
    let majority = majority(nodes);
    let count = |counts: fn(&Outcome) -> bool| votes.iter().filter(|vote| counts(vote)).count();
    let yes = count(|vote| matches!(vote, Outcome::Granted(_) | Outcome::Done));
    let no = count(|vote| matches!(vote, Outcome::Busy(_) | Outcome::Gone));
    if yes >= majority {
        let offers = votes.iter().filter_map(|vote| match vote {
            Outcome::Granted(tokens) => Some(*tokens),
            _ => None,
        });
        return (
            Progress::Decided,
            offers
                .max_by_key(|tokens| tokens.first)
                .map_or(Outcome::Done, Outcome::Granted),
        );
    }

    let outvoted = no > nodes - majority;
    let failed = votes.len() - yes - no;
    let answered = yes + no >= majority;
    let progress = match action {
        _ if failed > nodes - majority => Progress::Decided,
        // A refusal that every node shares needs no undoing, so it is worth a short wait.
        Action::Acquire { .. } if answered => Progress::Split,
        _ if outvoted => Progress::Decided,
        // A renewal is a hold's only way to go on, so it waits for every vote that could help.
        Action::Renew { .. } => Progress::Open,
        _ if answered => Progress::Split,
        _ => Progress::Open,
    };
    let errors = votes.iter().filter_map(|vote| match vote {
        Outcome::Failed(error) => Some(error),
        _ => None,
    });
    let outcome = match action {
        Action::Acquire { .. } if answered => Outcome::Busy(busy(votes, nodes, outvoted)),
        // If no server can have run it, it needs no undoing.
        Action::Acquire { .. }
            if failed == nodes && errors.clone().all(|error| !error.may_have_run) =>
        {
            Outcome::Failed(no_majority(nodes, errors).before_sending())
        }
        Action::Acquire { .. } => Outcome::Failed(no_majority(nodes, errors)),
        _ if outvoted => Outcome::Gone,
        Action::Release { .. } if answered => Outcome::Done,
        _ => Outcome::Failed(no_majority(nodes, errors)),
    };
    (progress, outcome)
}

pub(super) fn no_majority<'a>(
    nodes: usize,
    errors: impl Iterator<Item = &'a StoreError>,
) -> StoreError {
    match errors.max_by_key(|error| error.severity) {
        Some(error) if !error.is_retryable() => error.clone(),
        Some(error) => StoreError::new(
            error.severity,
            format_args!("no majority of the {nodes} servers agreed: {error}"),
        ),
        None => StoreError::transient(format_args!(
            "no majority of the {nodes} servers agreed in time"
        )),
    }
    .after_sending()
}

fn busy(votes: &[&Outcome], nodes: usize, outvoted: bool) -> Busy {
    let hints = votes.iter().filter_map(|vote| match vote {
        Outcome::Busy(busy) => busy.free_in,
        _ => None,
    });
    let refused = |vote: &&&Outcome| {
        matches!(
            vote,
            Outcome::Busy(_)
                | Outcome::Failed(StoreError {
                    may_have_run: false,
                    ..
                })
        )
    };
    // A split vote may have no winner, so try again soon, and not in step with the others.
    let jitter = Duration::from_millis(fastrand::u64(2..20));
    Busy {
        free_in: if outvoted { hints.min() } else { Some(jitter) },
        partly_granted: votes.iter().filter(refused).count() < nodes,
    }
}
