//! The state of one hold, as its holder sees it.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;

use crate::error::Error;
use crate::fork::Process;
use crate::hold_id::HoldId;
use crate::locked;
use crate::moment::Moment;
use crate::name::Name;

/// How a hold ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Released,
    LeaseEnded,
    NotRenewed,
    MaxHold,
    Removed,
    OtherKeyLost,
    Closed,
    /// The acquire's future was no longer polled.
    Uncollected,
    Forked,
    Defect,
}

impl End {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Released => "it was already released",
            Self::LeaseEnded => "its fixed lease ended",
            Self::NotRenewed => "Redis confirmed no renewal before the lease ended",
            Self::MaxHold => "it was held for all of `max_hold`",
            Self::Removed => "its key was deleted, evicted or taken over",
            Self::OtherKeyLost => "another key of the same `lock_all` was lost",
            Self::Closed => "the client was closed",
            Self::Uncollected => "its future was not polled for most of a lease",
            Self::Forked => {
                "it belongs to the process from which this one was forked; connect after the fork"
            }
            Self::Defect => "the client met an internal error, and stopped",
        }
    }

    /// Whether guarded work may have run unprotected.
    pub(crate) fn is_loss(self) -> bool {
        !matches!(self, Self::Released | Self::Uncollected)
    }

    pub(crate) fn error(self, key: &str, body_finished: bool) -> Error {
        Error::Lost {
            key: key.to_owned(),
            body_finished,
            reason: self.describe().to_owned(),
        }
    }
}

/// Whether anybody is there to use a grant. A future that is neither polled nor dropped must not
/// keep its key for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interest {
    Uncollected,
    /// A `lock_all` has it, and confirms that while it waits for other keys.
    Until(Moment),
    Lasting,
}

/// Shared by the engine, which moves the deadline, and every `Held`. It has a mutex of its own, so
/// that reading it never waits for the engine.
#[derive(Debug)]
pub(crate) struct Status {
    pub(crate) name: Name,
    pub(crate) token: u64,
    pub(crate) id: HoldId,
    process: Process,
    state: Mutex<State>,
    ending: Notify,
}

#[derive(Debug)]
struct State {
    deadline: Moment,
    at_deadline: End,
    end: Option<End>,
    count: u32,
    interest: Interest,
    awaited: bool,
}

impl State {
    /// Whoever first sees the deadline pass records it, so that no late renewal can revive the hold.
    fn end(&mut self, now: Moment) -> Option<End> {
        if self.end.is_none() && now >= self.deadline {
            self.end = Some(self.at_deadline);
        }
        self.end
    }
}

impl Status {
    pub(crate) fn new(
        name: Name,
        token: u64,
        id: HoldId,
        deadline: Moment,
        at_deadline: End,
    ) -> Self {
        Self {
            name,
            token,
            id,
            process: Process::default(),
            state: Mutex::new(State {
                deadline,
                at_deadline,
                end: None,
                count: 1,
                interest: Interest::Uncollected,
                awaited: false,
            }),
            ending: Notify::new(),
        }
    }

    /// How the hold ended, if it has.
    pub(crate) fn end(&self, now: Moment) -> Option<End> {
        if self.process.is_parent() {
            return Some(End::Forked);
        }
        locked(&self.state).end(now)
    }

    /// Says that the grant is wanted, unless it has ended.
    pub(crate) fn collect(&self, now: Moment, interest: Interest) -> Result<(), End> {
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
    pub(crate) fn review_interest(&self, now: Moment, needed: Duration) -> bool {
        let mut state = locked(&self.state);
        let wanted = match state.interest {
            Interest::Uncollected => false,
            Interest::Until(limit) => now < limit,
            Interest::Lasting => true,
        };
        if !wanted && state.deadline - now < needed {
            state.end.get_or_insert(End::Uncollected);
        }
        wanted
    }

    pub(crate) fn deadline(&self) -> Moment {
        locked(&self.state).deadline
    }

    pub(crate) fn count(&self) -> u32 {
        locked(&self.state).count
    }

    pub(crate) fn set_count(&self, count: u32) {
        locked(&self.state).count = count;
    }

    /// Changes the deadline of a hold that has not ended.
    pub(crate) fn set_deadline(&self, now: Moment, deadline: Moment, at_deadline: End) {
        let mut state = locked(&self.state);
        if state.end(now).is_none() {
            state.deadline = deadline;
            state.at_deadline = at_deadline;
        }
    }

    /// Ends the hold, and returns how it ended: by `end`, unless it was over already.
    pub(crate) fn finish(&self, now: Moment, end: End) -> End {
        let mut state = locked(&self.state);
        let end = state.end(now).unwrap_or(end);
        state.end = Some(end);
        end
    }

    /// Whether anybody began to await the end before it came.
    pub(crate) fn is_awaited(&self) -> bool {
        locked(&self.state).awaited
    }

    /// Wakes those who await [`Status::ended`].
    pub(crate) fn announce_end(&self) {
        self.ending.notify_waiters();
    }

    pub(crate) async fn ended(&self) -> End {
        if self.process.is_parent() {
            return End::Forked;
        }
        locked(&self.state).awaited = true;
        loop {
            let ending = self.ending.notified();
            if let Some(end) = self.end(Moment::now()) {
                return end;
            }
            ending.await;
        }
    }
}
