//! How a lock is held.

use std::time::Duration;

use super::claim::{Claim, Kind};
use super::error::{Error, Result};

// lock-macros checks literals against copies of these limits.
const MIN_LEASE: Duration = Duration::from_millis(10);
pub(crate) const MAX_LEASE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Names a lock in logs and metrics.
pub(crate) type Label = &'static str;

/// Code that must have an answer for every option names all fields, with no `..`, so that the compiler
/// points out each such place to whoever adds one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LockOptions {
    pub(crate) claim: Claim,
    pub(crate) fair: bool,
    pub(crate) renew: bool,
    pub(crate) lease: Duration,
    pub(crate) max_hold: Option<Duration>,
    pub(crate) min_hold: Duration,
}

impl LockOptions {
    pub(crate) fn new(lease: Duration) -> Self {
        Self {
            claim: Claim::plain(Kind::Exclusive),
            fair: false,
            renew: true,
            lease,
            max_hold: None,
            min_hold: Duration::ZERO,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_lease("lease", self.lease)?;
        if let Some(max_hold) = self.max_hold {
            check_lease("max_hold", max_hold)?;
        }
        let longest = self.max_hold.unwrap_or(MAX_LEASE);
        if self.min_hold > longest {
            return Err(Error::invalid(format!(
                "`min_hold` is {:?}; it can be at most `max_hold`, and at most 365 days",
                self.min_hold
            )));
        }
        self.claim.check()
    }

    /// Whether one entry in the store's queue can stand for all such waiters of a process.
    pub(crate) fn shares_an_entry(&self) -> bool {
        self.claim.kind == Kind::Exclusive && !self.fair
    }

    /// Whether something is timed from the grant.
    pub(crate) fn is_timed(&self) -> bool {
        let Self {
            claim: _,
            fair: _,
            renew,
            lease: _,
            max_hold,
            min_hold,
        } = self;
        !renew || max_hold.is_some() || !min_hold.is_zero()
    }

    /// Whether the store need know nothing of a new holder: no time, and no note.
    pub(crate) fn is_plain(&self) -> bool {
        !self.is_timed() && self.claim.note.is_none()
    }

    pub(crate) fn allows_hand_over(&self) -> bool {
        self.shares_an_entry() && self.is_plain()
    }

    /// These options with nothing timed from the grant.
    pub(crate) fn untimed(&self) -> Self {
        Self {
            claim: self.claim.clone(),
            fair: self.fair,
            renew: true,
            lease: self.first_lease(),
            max_hold: None,
            min_hold: Duration::ZERO,
        }
    }

    /// These options for whoever resumes a hold that has this much left of `min_hold` and `max_hold`.
    pub(crate) fn for_ticket(&self, min_hold: Duration, max_hold: Option<Duration>) -> Self {
        let max_hold = max_hold.map(|left| left.max(MIN_LEASE));
        Self {
            claim: self.claim.clone(),
            // A resume passes the queue.
            fair: false,
            renew: self.renew,
            lease: self.lease,
            max_hold,
            min_hold: min_hold.min(max_hold.unwrap_or(min_hold)),
        }
    }

    /// How long a grant is good for.
    pub(crate) fn first_lease(&self) -> Duration {
        self.lease.min(self.max_hold.unwrap_or(MAX_LEASE))
    }

    /// The key's first expiry.
    pub(crate) fn first_ttl(&self) -> Duration {
        self.first_lease().max(self.min_hold)
    }
}

pub(crate) fn check_lease(option: &str, lease: Duration) -> Result<()> {
    if (MIN_LEASE..=MAX_LEASE).contains(&lease) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "`{option}` is {lease:?}; it must be from 10 ms to 365 days"
    )))
}
