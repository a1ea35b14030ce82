//! What a registration or a hold has left in the store, and so all that its release must know.

use crate::model::{Claim, Label, Name};
use crate::protocol::{Action, EntryId, OwnerId, Request, WaiterId};
use crate::util::Timestamp;

/// What the store may have of an owner, besides a grant that is in use. Each allows for those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Traces {
    None,
    QueueEntry,
    /// A grant that a resume could not use, and has left for its next request to find.
    EarlierGrant,
    /// It may still run, even after the release, which is therefore sent once more a little later.
    UnansweredRequest,
}

/// What is released. A token is the one that the store granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    /// A wait, with any grant that nobody got.
    Registration,
    /// A hold that stood, and no earlier send can have freed. Finding its key gone means a loss.
    LiveHold {
        token: u64,
    },
    EndedHold {
        token: u64,
    },
}

impl Subject {
    pub(super) fn token(self) -> Option<u64> {
        match self {
            Self::Registration => None,
            Self::LiveHold { token } | Self::EndedHold { token } => Some(token),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct ReleaseTarget {
    pub(super) subject: Subject,
    /// Whom the replies are for. A hand-over changes it, and keeps the owner.
    pub(super) waiter: WaiterId,
    pub(super) owner: OwnerId,
    /// `None` if the waiter stays in the store's queue, and only a grant is undone.
    pub(super) entry: Option<EntryId>,
    pub(super) traces: Traces,
    /// As it was granted.
    pub(super) claim: Claim,
    /// The store may have it as a reader.
    pub(super) is_downgraded: bool,
    pub(super) label: Label,
    /// The end of `min_hold`, until which the release leaves the key taken.
    pub(super) keep_until: Timestamp,
    /// The latest expiry that any request asked for. After it, a failed release need not be repeated.
    pub(super) expires_by: Timestamp,
}

impl ReleaseTarget {
    pub(super) fn request(&self, name: &Name, action: Action) -> Request {
        Request {
            name: name.clone(),
            claim: self.claim.clone(),
            owner: self.owner,
            waiter: self.waiter,
            action,
        }
    }

    /// From here on, it is no news if the key is gone.
    pub(super) fn expect_no_key(&mut self) {
        if let Subject::LiveHold { token } = self.subject {
            self.subject = Subject::EndedHold { token };
        }
    }
}
