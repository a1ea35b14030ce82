//! The state of one hold, as its holder sees it.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::error::Error;
use super::hold_id::HoldId;
use super::incident::Incident;
use super::name::Name;
use super::trust::{EraEnd, HoldTrust};
use crate::util::{Process, Timestamp, locked};

/// How a hold ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndReason {
    Released,
    Detached,
    LeaseEnded,
    NotRenewed,
    MaxHold,
    Removed,
    Forced,
    /// Its key was not there after this.
    Forgotten(Incident),
    /// Its trust ran out before its lease.
    Untrusted,
    /// Its lease on the old primary ended while that might still grant.
    Rivalled,
    OtherKeyLost,
    Closed,
    /// The acquire's future was no longer polled.
    Uncollected,
    Forked,
    Defect,
}

impl EndReason {
    /// Why a key is gone, as far as the end of its era tells.
    pub(crate) fn of_missing_key(era_end: Option<EraEnd>) -> Self {
        match era_end {
            Some(EraEnd::Incident(incident)) => Self::Forgotten(incident),
            Some(EraEnd::ForcedRelease) => Self::Forced,
            Some(EraEnd::SlotsMoved) | None => Self::Removed,
        }
    }

    pub(crate) fn describe(self) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::Released => "it was already released",
            Self::Detached => "it was detached",
            Self::LeaseEnded => "its fixed lease ended",
            Self::NotRenewed => "Redis confirmed no renewal before the lease ended",
            Self::MaxHold => "it was held for all of `max_hold`",
            Self::Removed => "its key was deleted, evicted or taken over",
            Self::Forced => "it was released by force",
            Self::Forgotten(incident) => {
                return format!("{}, and its key is gone", incident.describe()).into();
            }
            Self::Untrusted => {
                "for nearly all of `grace`, nothing showed that Redis had not restarted or failed over"
            }
            Self::Rivalled => "Redis failed over, and its lease was too short to outlast the grace",
            Self::OtherKeyLost => "another key of the same `lock_all` was lost",
            Self::Closed => "the client was closed",
            Self::Uncollected => "its future was not polled for most of a lease",
            Self::Forked => {
                "it belongs to the process from which this one was forked; connect after the fork"
            }
            Self::Defect => "the client met an internal error, and stopped",
        })
    }

    /// Whether guarded work may have run unprotected.
    pub(crate) fn is_loss(self) -> bool {
        !matches!(self, Self::Released | Self::Detached | Self::Uncollected)
    }

    pub(crate) fn error(self, key: &str, body_finished: bool) -> Error {
        Error::Lost {
            key: key.to_owned(),
            body_finished,
            is_taken: None,
            reason: self.describe().into_owned(),
        }
    }
}

/// Whether anybody is there to use a grant. A future that is neither polled nor dropped must not
/// keep its key for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interest {
    Uncollected,
    /// A `lock_all` has it, and confirms that while it waits for other keys.
    Until(Timestamp),
    Lasting,
}

/// Shared by the engine, which moves the deadline, and every `Held`. It has a mutex of its own, so
/// that reading it never waits for the engine.
#[derive(Debug)]
pub(crate) struct HoldState {
    pub(crate) name: Name,
    pub(crate) token: u64,
    pub(crate) id: HoldId,
    /// A forked child has a copy of the hold, but not the lock.
    process: Process,
    state: Mutex<State>,
    ending: Notify,
}

#[derive(Debug)]
struct State {
    /// The end of its lease. It also ends with its trust.
    deadline: Timestamp,
    /// Kept here because a guard may see the deadline pass before the engine does.
    reason_at_deadline: EndReason,
    trust: HoldTrust,
    /// Once set, it never changes.
    end: Option<EndReason>,
    /// How many guards it has.
    count: u32,
    interest: Interest,
    /// Most holds end with nobody listening, and then the engine announces nothing.
    awaited: bool,
    is_downgraded: bool,
}

impl State {
    /// Whoever first sees the deadline pass records it, so that no late renewal can revive the hold.
    fn end(&mut self, now: Timestamp) -> Option<EndReason> {
        if self.end.is_none() && now >= self.stands_until() {
            self.end = Some(if self.trust.until() < self.deadline {
                EndReason::Untrusted
            } else {
                self.reason_at_deadline
            });
        }
        self.end
    }

    fn stands_until(&self) -> Timestamp {
        self.deadline.min(self.trust.until())
    }
}

impl HoldState {
    pub(crate) fn new(
        name: Name,
        token: u64,
        id: HoldId,
        (deadline, reason_at_deadline): (Timestamp, EndReason),
        trust: HoldTrust,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            token,
            id,
            process: Process::default(),
            state: Mutex::new(State {
                deadline,
                reason_at_deadline,
                trust,
                end: None,
                count: 1,
                interest: Interest::Uncollected,
                awaited: false,
                is_downgraded: false,
            }),
            ending: Notify::new(),
        })
    }

    /// How the hold ended, if it has.
    pub(crate) fn end(&self, now: Timestamp) -> Option<EndReason> {
        if self.process.is_forked_child() {
            return Some(EndReason::Forked);
        }
        locked(&self.state).end(now)
    }

    /// When it ends if nothing more is confirmed, unless it has ended.
    pub(crate) fn stands_until(&self, now: Timestamp) -> Option<Timestamp> {
        if self.process.is_forked_child() {
            return None;
        }
        let mut state = locked(&self.state);
        state.end(now).is_none().then(|| state.stands_until())
    }

    /// Says that the grant is wanted, unless it has ended.
    pub(crate) fn collect(&self, now: Timestamp, interest: Interest) -> Result<(), EndReason> {
        let mut state = locked(&self.state);
        state.end(now).map_or(Ok(()), Err)?;
        state.interest = interest;
        Ok(())
    }

    pub(crate) fn interest(&self) -> Interest {
        locked(&self.state).interest
    }

    /// Whether the grant is wanted. One that isn't ends here if less than `needed` is left of it, too
    /// little for a late caller to rely on.
    pub(crate) fn review_interest(&self, now: Timestamp, needed: Duration) -> bool {
        let mut state = locked(&self.state);
        let wanted = match state.interest {
            Interest::Uncollected => false,
            Interest::Until(limit) => now < limit,
            Interest::Lasting => true,
        };
        if !wanted && state.deadline - now < needed {
            state.end.get_or_insert(EndReason::Uncollected);
        }
        wanted
    }

    pub(crate) fn deadline(&self) -> Timestamp {
        locked(&self.state).deadline
    }

    pub(crate) fn deadline_and_trust(&self) -> (Timestamp, HoldTrust) {
        let state = locked(&self.state);
        (state.deadline, state.trust.clone())
    }

    pub(crate) fn with_trust<T>(&self, use_it: impl FnOnce(&mut HoldTrust) -> T) -> T {
        use_it(&mut locked(&self.state).trust)
    }

    pub(crate) fn count(&self) -> u32 {
        locked(&self.state).count
    }

    pub(crate) fn is_downgraded(&self) -> bool {
        locked(&self.state).is_downgraded
    }

    pub(crate) fn downgrade(&self) {
        locked(&self.state).is_downgraded = true;
    }

    /// Returns the new count.
    pub(crate) fn add_to_count(&self, change: i32) -> u32 {
        let mut state = locked(&self.state);
        state.count = state.count.saturating_add_signed(change);
        state.count
    }

    /// Changes the deadline of a hold that has not ended.
    pub(crate) fn set_deadline(
        &self,
        now: Timestamp,
        deadline: Timestamp,
        reason_at_deadline: EndReason,
    ) {
        let mut state = locked(&self.state);
        if state.end(now).is_none() {
            state.deadline = deadline;
            state.reason_at_deadline = reason_at_deadline;
        }
    }

    /// Ends the hold, and returns how it ended: by `end`, unless it was over already.
    pub(crate) fn finish(&self, now: Timestamp, end: EndReason) -> EndReason {
        let mut state = locked(&self.state);
        let end = state.end(now).unwrap_or(end);
        state.end = Some(end);
        end
    }

    /// Whether anybody began to await the end before it came.
    pub(crate) fn is_awaited(&self) -> bool {
        locked(&self.state).awaited
    }

    /// Wakes those who await [`HoldState::ended`].
    pub(crate) fn announce_end(&self) {
        self.ending.notify_waiters();
    }

    pub(crate) async fn ended(&self, now: impl Fn() -> Timestamp) -> EndReason {
        if self.process.is_forked_child() {
            return EndReason::Forked;
        }
        locked(&self.state).awaited = true;
        loop {
            let ending = self.ending.notified();
            if let Some(end) = self.end(now()) {
                return end;
            }
            ending.await;
        }
    }
}
