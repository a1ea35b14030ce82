//! What a store answers, and what it says unasked.

use std::time::Duration;

use super::request::{Request, Secret, Tokens};
use super::store_error::{Fault, StoreError};
use crate::model::{Name, Obstacle, Trust};

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Granted(Tokens, Trust),
    Renewed(Trust),
    Busy(Busy),
    Done,
    /// The key is not this owner's.
    Gone,
    Failed(StoreError),
}

impl Outcome {
    pub(crate) fn error(&self) -> Option<&StoreError> {
        match self {
            Self::Failed(error) => Some(error),
            _ => None,
        }
    }

    pub(crate) fn fault(&self) -> Option<Fault> {
        Some(self.error()?.fault)
    }

    /// `None` unless it confirms a lease.
    pub(crate) fn trust(&self) -> Option<&Trust> {
        match self {
            Self::Granted(_, trust) | Self::Renewed(trust) => Some(trust),
            _ => None,
        }
    }

    pub(crate) fn set_trust(&mut self, to: &Trust) {
        if let Self::Granted(_, trust) | Self::Renewed(trust) = self {
            trust.clone_from(to);
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Busy {
    /// When the lock may be free without a notice; `None` if its key has no expiry.
    pub(crate) free_in: Option<Duration>,
    /// Some nodes of a quorum may have granted it, so the owner must be released.
    pub(crate) partly_granted: bool,
}

impl Busy {
    pub(crate) fn obstacle(self) -> Obstacle {
        self.free_in
            .map_or(Obstacle::NoExpiry, |_| Obstacle::Holder)
    }
}

/// What a store says unasked. It may be lost, late, repeated or forged.
#[derive(Debug)]
pub(crate) enum Notice {
    /// This client may be able to take the lock.
    Free(Name),
    /// A release has granted the lock to this client.
    Granted(Name, PushedGrant, Trust),
    /// The hold that was granted this token has been released by force.
    Forced(Name, u64),
    /// A primary's era or grace has ended.
    PrimaryChanged,
    /// This latch may have opened; or with `None`, any.
    Opened(Option<Name>),
    /// Notices may have been missed, and the server may have lost its data.
    Reconnected,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PushedGrant {
    pub(crate) secret: Secret,
    pub(crate) tokens: Tokens,
}

/// What a forced release removed: the holders up to this token. 0 for another library's.
pub(crate) type Displaced = Option<u64>;

/// The same outcome for each request.
pub(crate) fn all_failed(requests: &[Request], error: StoreError) -> Vec<Outcome> {
    vec![Outcome::Failed(error); requests.len()]
}

pub(crate) fn outage_in(outcomes: &[Outcome]) -> Option<&StoreError> {
    let mut errors = outcomes.iter().filter_map(Outcome::error);
    errors.find(|error| error.is_outage())
}
