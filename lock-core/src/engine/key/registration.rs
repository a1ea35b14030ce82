//! What stands for a waiter in the store: an owner id, a queue entry, and any request on its way.

use crate::engine::context::Context;
use crate::engine::interface::AcquireRequest;
use crate::engine::release_target::{ReleaseTarget, Subject, Traces};
use crate::protocol::{EntryId, OwnerId, QueueEntry, Tokens, WaiterId};
use crate::util::Timestamp;

/// It passes to the next waiter if its own leaves, so that short waits don't cost the process its
/// position in the store's queue.
#[derive(Debug)]
pub(super) struct Registration {
    /// A grant is stored under it, and a reply finds its waiter by it.
    owner: OwnerId,
    entry: QueueEntry,
    stage: Stage,
    /// They decide whether a waiter that leaves needs a release, and whether that is sent twice.
    traces: Traces,
}

/// How far its latest request has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Idle,
    Sent,
    /// An attempt that is sent again at that time.
    Paused(Timestamp),
    /// Granted by a request that was sent at that time. A renewal must confirm it.
    Confirming(Tokens, Timestamp),
}

impl Registration {
    /// The waiter, the owner and the entry start out with one number, so a request need carry it only once.
    pub(super) fn new(waiter: WaiterId, now: Timestamp) -> Self {
        Self {
            owner: OwnerId(waiter.0),
            entry: QueueEntry {
                id: EntryId(waiter.0),
                since: now,
            },
            stage: Stage::Idle,
            traces: Traces::None,
        }
    }

    pub(super) fn owner(&self) -> OwnerId {
        self.owner
    }

    pub(super) fn entry(&self) -> QueueEntry {
        self.entry
    }

    pub(super) fn stage(&self) -> Stage {
        self.stage
    }

    pub(super) fn is_confirming(&self) -> bool {
        matches!(self.stage, Stage::Confirming(..))
    }

    pub(super) fn paused_until(&self) -> Option<Timestamp> {
        match self.stage {
            Stage::Paused(until) => Some(until),
            _ => None,
        }
    }

    pub(super) fn may_be_queued(&self) -> bool {
        self.traces >= Traces::QueueEntry
    }

    pub(super) fn may_be_in_store(&self) -> bool {
        self.may_be_queued() || self.stage != Stage::Idle
    }

    /// Moves on to `stage`. Traces only ever add up.
    pub(super) fn advance(&mut self, stage: Stage, traces: Traces) {
        (self.stage, self.traces) = (stage, self.traces.max(traces));
    }

    pub(super) fn release_target(
        &self,
        now: Timestamp,
        waiter: WaiterId,
        request: &AcquireRequest,
    ) -> ReleaseTarget {
        ReleaseTarget {
            subject: Subject::Registration,
            waiter,
            owner: self.owner,
            entry: Some(self.entry.id),
            traces: self.traces,
            claim: request.options.claim.clone(),
            is_downgraded: false,
            label: request.label,
            keep_until: Timestamp::START,
            expires_by: now + request.options.first_ttl(),
        }
    }

    /// Goes on under an owner whose earlier requests got no answer.
    pub(super) fn adopt(&mut self, owner: OwnerId) {
        self.owner = owner;
        self.advance(Stage::Idle, Traces::UnansweredRequest);
    }

    /// Keeps the queue entry, but takes a new owner: the old one's release must not hit the next grant.
    pub(super) fn start_over(&mut self, cx: &mut Context) {
        self.owner = OwnerId(cx.next_id());
        self.stage = Stage::Idle;
        self.traces = self.traces.min(Traces::QueueEntry);
    }
}
