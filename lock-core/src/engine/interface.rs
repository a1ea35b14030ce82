//! The values that go into the engine and come out of it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::model::{
    DetachedHold, EndReason, HoldId, HoldState, Label, LockOptions, Name, NestedWait, Note, Result,
    Site, TaskId, Warnings,
};
use crate::protocol::{CardUpdate, OwnerId, QueuePolicy, StoreError, WaiterId};
use crate::util::Timestamp;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    /// How long the store may take to answer.
    pub(crate) timeout: Duration,
    /// How long a wait goes on while the store fails.
    pub(crate) outage_wait: Duration,
    /// Zero if the store has none.
    pub(crate) grace: Duration,
    /// A grant counts only once a renewal confirms it.
    pub(crate) confirm_grants: bool,
    pub(crate) queue_policy: QueuePolicy,
    /// For secrets and the jitter of retries. The same seed and events give the same requests.
    pub(crate) seed: u64,
}

/// Somebody who awaits an answer. What the number means is up to the engine's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Caller(pub(crate) usize);

/// The engine shares it with the caller's future, to keep a waiter small.
#[derive(Clone, Debug)]
pub(crate) struct AcquireRequest {
    /// The id of the hold that it leads to. Deadlock detection also finds the wait by it.
    pub(crate) hold_id: HoldId,
    pub(crate) options: LockOptions,
    pub(crate) label: Label,
    pub(crate) site: Site,
    /// The engine keeps no count of it beyond the wait, since dropping a span runs the program's code.
    pub(crate) warnings: Option<Arc<Warnings>>,
    /// When the caller began, so that the reported wait includes any repeat.
    pub(crate) started: Timestamp,
    pub(crate) wait: Wait,
    /// For telling a task that it waits for itself.
    pub(crate) task: TaskId,
    /// The guard will not be a scope, so a second acquire by its task would wait for it.
    pub(crate) unscoped: bool,
    /// A grant came too late, so it has had its first answer.
    pub(crate) is_repeated: bool,
    /// It is made inside a scope, whose work a closing client lets finish.
    pub(crate) is_nested: bool,
    /// Boxed, since few requests have one.
    pub(crate) resumes: Option<Box<Resumption>>,
}

/// Makes an attempt take over a detached hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resumption {
    pub(crate) hold: DetachedHold,
    /// Until when it is repeated through an outage.
    pub(crate) until: Timestamp,
}

impl AcquireRequest {
    pub(super) fn weak_warnings(&self) -> Weak<Warnings> {
        (self.warnings.as_ref()).map_or_else(Weak::new, Arc::downgrade)
    }

    /// The same request, for a caller who was too late to collect its grant.
    pub(crate) fn repeated(&self) -> Arc<Self> {
        Arc::new(Self {
            is_repeated: true,
            ..self.clone()
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    OneAttempt,
    Until(Timestamp),
    Forever,
    /// For ever, whatever `outage_wait` says.
    ThroughOutages,
}

impl Wait {
    pub(crate) fn new(now: Timestamp, length: Duration) -> Self {
        match now.checked_add(length) {
            _ if length.is_zero() => Self::OneAttempt,
            Some(deadline) => Self::Until(deadline),
            None => Self::Forever,
        }
    }

    pub(crate) fn deadline(self) -> Option<Timestamp> {
        match self {
            Self::OneAttempt => Some(Timestamp::START),
            Self::Until(deadline) => Some(deadline),
            Self::Forever | Self::ThroughOutages => None,
        }
    }

    /// This wait, in an outage that began at `since`.
    pub(crate) fn in_outage(self, since: Timestamp, outage_wait: Duration) -> Self {
        match (since.checked_add(outage_wait), self.deadline()) {
            _ if self == Self::ThroughOutages => self,
            (Some(limit), deadline) if deadline.is_none_or(|end| limit < end) => Self::Until(limit),
            _ => self,
        }
    }

    pub(crate) fn is_over(self, now: Timestamp) -> bool {
        self.deadline().is_some_and(|deadline| now >= deadline)
    }
}

/// A change to a hold that the store must confirm.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Update {
    /// Record the present hold count.
    Count,
    /// Leave the key at least this expiry.
    Extend(Duration),
}

/// What to change on a hold's card, besides what the hold knows of itself.
#[derive(Debug)]
pub(crate) enum CardChange {
    None,
    Note(Note),
    Detached,
    Waits(Vec<NestedWait>),
}

/// A hold of another key, which ends when this one is lost.
pub(crate) type Follower = (WaiterId, Arc<HoldState>);

/// What joins a hold to the other keys of a `lock_all`.
#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) follower: Follower,
    /// Options that it was taken without, and whose clock starts now.
    pub(crate) timed: Option<LockOptions>,
}

/// What a detached hold has left in the store.
#[derive(Debug)]
pub(crate) struct Detachment {
    pub(crate) owner: OwnerId,
    pub(crate) granted_token: u64,
    /// With what is left of `min_hold` and `max_hold`.
    pub(crate) options: LockOptions,
}

/// What became of a hold when one of its guards ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// It had ended before.
    Lost,
    /// Other guards remain, and the new count is being stored.
    StillHeld,
    /// The next local waiter has it, and the store was not asked.
    HandedOver,
    Releasing,
}

impl Exit {
    pub(crate) fn asks_the_store(self) -> bool {
        matches!(self, Self::StillHeld | Self::Releasing)
    }
}

#[derive(Debug)]
pub(crate) enum Effect {
    WaitEnded(Caller, Result<Grant>),
    /// Its caller gets no answer.
    WaitCancelled(Caller),
    Confirmed(Caller, Confirmation),
    /// Somebody awaits the end of this hold.
    HoldEnded(Arc<HoldState>),
    /// Start or stop listening for releases by clients that bypass the queue.
    Watch(Name, bool),
    /// Write or remove a card, outside the rounds.
    Card(Box<CardUpdate>),
    Report(Name, Label, LockEvent),
}

#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) state: Arc<HoldState>,
    /// Somebody was in the way at first.
    pub(crate) contended: bool,
}

/// What came of a release or an [`Update`].
#[derive(Clone, Debug)]
pub(crate) enum Confirmation {
    Done,
    /// The hold ended first. Its state says why.
    HoldEnded,
    /// A release found that the key was no longer ours.
    KeyGone,
    Failed(StoreError),
}

/// Something about one lock, for the log and the metrics.
#[derive(Debug)]
pub(crate) enum LockEvent {
    Acquired {
        token: u64,
        waited: Duration,
    },
    NotAcquired {
        outcome: &'static str,
        waited: Duration,
    },
    Ended {
        reason: EndReason,
        held: Duration,
    },
    /// A release found that the hold had been lost.
    FoundLost,
    RenewalFailed {
        error: StoreError,
        in_a_row: u32,
    },
    ReleaseFailed(StoreError),
    LongWait(Box<Overrun>),
    LongHold(Box<Overrun>),
    WaitsForItself,
    /// A wait was ended to break the cycle that this describes.
    Deadlock(String),
}

/// A wait or a hold that has lasted long enough for a warning.
#[derive(Debug)]
pub(crate) struct Overrun {
    pub(crate) length: Duration,
    pub(crate) site: Site,
    pub(crate) token: Option<u64>,
    pub(crate) warnings: Weak<Warnings>,
}
