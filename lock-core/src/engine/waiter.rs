//! One task's wait for a key, and the bid that stands for it in the store.

use super::context::{Answer, Context, Grant, Timer};
use crate::error::Result;
use crate::hold_id::HoldId;
use crate::moment::Moment;
use crate::name::Name;
use crate::store::{Action, Id, Place, Request, Tokens, Turn};
use crate::telemetry::Label;
use crate::terms::Terms;

/// The task that takes a bare guard, or its thread outside a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Taker {
    Task(tokio::task::Id),
    Thread(std::thread::ThreadId),
}

impl Taker {
    pub(crate) fn current() -> Self {
        tokio::task::try_id().map_or_else(|| Self::Thread(std::thread::current().id()), Self::Task)
    }
}

/// What a caller asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wish {
    pub(crate) hold_id: HoldId,
    pub(crate) terms: Terms,
    pub(crate) label: Label,
    pub(crate) patience: Patience,
    pub(crate) taker: Taker,
    /// The guard will not be a scope, so a second acquire by its taker would wait for it.
    pub(crate) bare: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    OneAttempt,
    Until(Moment),
}

impl Patience {
    pub(crate) fn deadline(self) -> Moment {
        match self {
            Self::OneAttempt => Moment::START,
            Self::Until(deadline) => deadline,
        }
    }
}

#[derive(Debug)]
pub(super) struct Waiter {
    pub(super) id: Id,
    pub(super) wish: Wish,
    pub(super) arrived: Moment,
    pub(super) bid: Bid,
    pub(super) answer: Answer<Result<Grant>>,
    pub(super) timer: Moment,
    /// Its wait is over, but nothing is known yet about the key: its first attempt may finish.
    pub(super) overdue: bool,
    pub(super) warned: bool,
}

/// A waiter's traces in the store. They pass to the next waiter if it leaves, so that short waits
/// don't cost the process its place.
#[derive(Debug)]
pub(super) struct Bid {
    pub(super) owner: Id,
    pub(super) place: Place,
    pub(super) stage: Stage,
    /// The store's queue may have this place.
    pub(super) queued: bool,
    /// A request got no answer, and may still run.
    pub(super) unanswered: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    Idle,
    Sent,
    /// Granted by a request sent at that moment, but not yet confirmed.
    Confirming(Tokens, Moment),
}

impl Bid {
    pub(super) fn new(id: Id, now: Moment) -> Self {
        Self {
            owner: id,
            place: Place { id, since: now },
            stage: Stage::Idle,
            queued: false,
            unanswered: false,
        }
    }

    pub(super) fn left_traces(&self) -> bool {
        self.queued || self.unanswered || !matches!(self.stage, Stage::Idle)
    }

    pub(super) fn is_confirming(&self) -> bool {
        matches!(self.stage, Stage::Confirming(..))
    }
}

impl Waiter {
    pub(super) fn request(&self, name: &Name, action: Action) -> Request {
        Request {
            name: name.clone(),
            kind: self.wish.terms.kind,
            owner: self.bid.owner,
            sender: self.id,
            action,
        }
    }

    pub(super) fn ask(&mut self, name: &Name, tokens: u32, turn: Turn) -> Request {
        self.bid.stage = Stage::Sent;
        let acquire = Action::Acquire {
            ttl: self.wish.terms.first_ttl(),
            lease: self.wish.terms.first_lease(),
            tokens,
            turn,
        };
        self.request(name, acquire)
    }

    pub(super) fn try_once(&mut self, name: &Name) -> Request {
        let turn = if self.wish.terms.fair {
            Turn::GiveWay
        } else {
            Turn::Skip
        };
        self.ask(name, 1, turn)
    }

    pub(super) fn arm(&mut self, cx: &mut Context, name: &Name) {
        let end = if self.overdue {
            self.arrived + cx.config.timeout
        } else {
            self.wish.patience.deadline()
        };
        let warning = if self.warned {
            Moment::NEVER
        } else {
            self.arrived + cx.config.warn_wait
        };
        cx.set_timer(
            name,
            Timer::Waiter(self.id),
            &mut self.timer,
            end.min(warning),
        );
    }

    pub(super) fn disarm(&mut self, cx: &mut Context, name: &Name) {
        cx.set_timer(name, Timer::Waiter(self.id), &mut self.timer, Moment::NEVER);
    }
}
