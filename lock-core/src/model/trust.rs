//! For how long a holder may rely on the server that confirmed its lock.
//!
//! One beat extends the trust of all holds on a primary, however many, since they share an [`Era`].

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::incident::Incident;
use crate::util::{Latest, Timestamp};

/// By how much a replica's clock may be ahead of its primary's, and so end a copied lease early.
const CLOCK_SKEW: Duration = Duration::from_secs(2);

/// A span of time in which, as far as one client has seen, a primary has dropped no lock.
#[derive(Debug)]
pub(crate) struct Era {
    server: Box<str>,
    began: Timestamp,
    /// Until then an old primary may still grant, to clients that are left with it.
    rivalled_until: Timestamp,
    vouched_until: Latest,
    /// What the primary confirmed before this time has a second copy.
    copied_until: Latest,
    end: OnceLock<EraEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EraEnd {
    Incident(Incident),
    ForcedRelease,
    SlotsMoved,
}

/// The eras in which a lock was last confirmed. The default has no limit, for a store with no grace.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trust(Option<Arc<Basis>>);

#[derive(Debug)]
enum Basis {
    Primary(Era),
    /// It lasts while this many of the votes do.
    Quorum(Vec<Trust>, usize),
}

impl Trust {
    /// Starts an era of the server with this `run_id`. Nothing vouches for it yet.
    pub(crate) fn new_era(server: &str, began: Timestamp, rivalled_until: Timestamp) -> Self {
        Self(Some(Arc::new(Basis::Primary(Era {
            server: server.into(),
            began,
            rivalled_until,
            vouched_until: Latest::default(),
            copied_until: Latest::default(),
            end: OnceLock::new(),
        }))))
    }

    pub(crate) fn of_quorum(votes: Vec<Self>, needed: usize) -> Self {
        let is_limited = votes.iter().any(|vote| vote.0.is_some());
        Self(is_limited.then(|| Arc::new(Basis::Quorum(votes, needed))))
    }

    fn era(&self) -> Option<&Era> {
        match self.0.as_deref()? {
            Basis::Primary(era) => Some(era),
            Basis::Quorum(..) => None,
        }
    }

    pub(crate) fn vouch_until(&self, time: Timestamp) {
        _ = self.era().map(|era| era.vouched_until.advance(time));
    }

    pub(crate) fn record_copy_until(&self, time: Timestamp) {
        _ = self.era().map(|era| era.copied_until.advance(time));
    }

    /// No beat extends it after this, so its holds must be confirmed anew.
    pub(crate) fn end_era(&self, why: EraEnd) {
        _ = self.era().map(|era| era.end.set(why));
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// The `run_id` of its one server.
    pub(crate) fn server(&self) -> Option<&str> {
        self.era().map(|era| &*era.server)
    }

    /// Whether a request that was sent at `time` went to this era's server.
    pub(crate) fn covers(&self, time: Timestamp) -> bool {
        self.era().is_none_or(|era| era.began <= time)
    }

    pub(crate) fn until(&self) -> Timestamp {
        self.of_enough(|era| era.vouched_until.get())
    }

    pub(crate) fn rivalled_until(&self) -> Timestamp {
        match self.0.as_deref() {
            None => Timestamp::START,
            Some(Basis::Primary(era)) => era.rivalled_until,
            Some(Basis::Quorum(votes, _)) => {
                (votes.iter().map(Self::rivalled_until)).fold(Timestamp::START, Timestamp::max)
            }
        }
    }

    /// Why one of its eras is over, if any is.
    pub(crate) fn era_end(&self) -> Option<EraEnd> {
        match self.0.as_deref()? {
            Basis::Primary(era) => era.end.get().copied(),
            Basis::Quorum(votes, _) => votes.iter().find_map(Self::era_end),
        }
    }

    /// The latest time that enough of its eras reach.
    fn of_enough(&self, time: fn(&Era) -> Timestamp) -> Timestamp {
        match self.0.as_deref() {
            None => Timestamp::START + Duration::MAX,
            Some(Basis::Primary(era)) => time(era),
            Some(Basis::Quorum(votes, needed)) => {
                let mut times = Vec::from_iter(votes.iter().map(|vote| vote.of_enough(time)));
                times.sort_unstable();
                let enough = times.into_iter().rev().nth(needed - 1);
                enough.unwrap_or(Timestamp::START)
            }
        }
    }
}

/// The trust of one hold: in one copy of its lock, or in a second.
#[derive(Clone, Debug)]
pub(crate) struct HoldTrust {
    trust: Trust,
    /// The end of the lease that the latest confirmation gave.
    deadline: Timestamp,
    /// When the latest confirmation arrived.
    confirmed: Timestamp,
    /// Until when that confirmation may be relied on, once it has a second copy.
    once_copied: Timestamp,
    /// What earlier confirmations have earned.
    earned: Timestamp,
}

impl HoldTrust {
    /// For a lease until `deadline`, whose confirmation has arrived `now`.
    pub(crate) fn new(trust: Trust, now: Timestamp, deadline: Timestamp) -> Self {
        Self {
            trust,
            deadline,
            confirmed: now,
            once_copied: now + (deadline - now).saturating_sub(CLOCK_SKEW),
            earned: Timestamp::START,
        }
    }

    pub(crate) fn renew(&mut self, trust: Trust, now: Timestamp, deadline: Timestamp) {
        *self = Self {
            // One primary's trust says nothing of a lease that another has extended.
            earned: self.earned.max(self.until().min(self.deadline)),
            ..Self::new(trust, now, deadline)
        };
    }

    pub(crate) fn until(&self) -> Timestamp {
        let one_copy = self.earned.max(self.trust.until());
        let is_copied = || self.confirmed < self.trust.of_enough(|era| era.copied_until.get());
        if self.once_copied > one_copy && is_copied() {
            self.once_copied
        } else {
            one_copy
        }
    }

    /// The part that it shares with other holds. Its own lasts at least as long.
    pub(crate) fn shared(&self) -> &Trust {
        &self.trust
    }

    pub(crate) fn era_end(&self) -> Option<EraEnd> {
        self.trust.era_end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_by_a_primary_that_nobody_vouches_for_adds_no_time() {
        let at = |seconds| Timestamp::START + Duration::from_secs(seconds);
        let (true_primary, old_primary) = (
            Trust::new_era("new", at(0), at(0)),
            Trust::new_era("old", at(0), at(0)),
        );
        true_primary.vouch_until(at(5));
        let mut hold = HoldTrust::new(true_primary, at(0), at(3));
        hold.renew(old_primary, at(1), at(4));
        assert_eq!(hold.until(), at(3));
    }
}
