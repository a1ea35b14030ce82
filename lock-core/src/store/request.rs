//! What the engine asks of a store, and what it hears back.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Obstacle};
use crate::moment::Moment;
use crate::name::Name;
use crate::terms::Kind;

/// Names a waiter, hold, owner or place. Ids grow, and a client never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(pub(crate) u64);

/// Every request is safe to run twice.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) name: Name,
    pub(crate) kind: Kind,
    /// The identity under which the store keeps the hold.
    pub(crate) owner: Id,
    /// The waiter, hold or release that the reply is for. Stores ignore it.
    pub(crate) sender: Id,
    pub(crate) action: Action,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    /// Take the lock, with up to `tokens` fencing tokens for local hand-overs.
    Acquire {
        ttl: Duration,
        /// How long the grant is good for. `min_hold` can make `ttl` longer.
        lease: Duration,
        tokens: u32,
        turn: Turn,
    },
    /// Take a place in the queue.
    Join { place: Place },
    /// Set the hold count.
    Count { count: u32, ttl: Duration },
    /// Leave at least `ttl`. To confirm a grant, also record its `tokens`, so that later ones exceed
    /// them. A connection that is silent for `patience` is replaced.
    Renew {
        ttl: Duration,
        tokens: Option<Tokens>,
        patience: Duration,
    },
    /// Give up the hold and the place, but leave the key taken for `keep`. The `token` that was
    /// granted, if known, only makes it quicker.
    Release {
        token: Option<u64>,
        place: Option<Id>,
        keep: Duration,
    },
}

impl Action {
    /// Whether it starts something that a release must undo. Only these may be held back.
    pub(crate) fn asks(self) -> bool {
        matches!(self, Self::Acquire { .. } | Self::Join { .. })
    }

    /// Whether it takes or keeps a place in the queue.
    pub(crate) fn queues(self) -> bool {
        matches!(
            self,
            Self::Join { .. }
                | Self::Acquire {
                    turn: Turn::Queue { .. },
                    ..
                }
        )
    }
}

/// How an acquire treats other waiters.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Turn {
    /// Takes a free key despite them. A reader or permit holder passes only those of its own kind.
    Skip,
    /// Gives way to them, without queueing.
    GiveWay,
    /// Queues behind them. This client's places from before `floor` are left-overs.
    Queue { place: Place, floor: Id },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) id: Id,
    pub(crate) since: Moment,
}

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Granted(Tokens),
    Busy(Busy),
    Done,
    /// The key is not this owner's.
    Gone,
    Failed(Fault),
}

impl Outcome {
    pub(crate) fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Failed(fault) => Some(fault),
            _ => None,
        }
    }
}

/// A run of fencing tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tokens {
    pub(crate) first: u64,
    pub(crate) count: u32,
}

impl Tokens {
    pub(crate) fn last(self) -> u64 {
        self.first + u64::from(self.count) - 1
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

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) severity: Severity,
    /// The request may have taken effect, or may still.
    pub(crate) may_have_run: bool,
    cause: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// An outage. It is retried for as long as anybody waits.
    Passing,
    /// An error that we don't know. It is retried, but ends a wait once it has repeated for `timeout`.
    Unknown,
    Rejected,
    Invalid,
}

impl Fault {
    /// A fault of a request that did not run.
    pub(crate) fn new(severity: Severity, cause: impl fmt::Display) -> Self {
        Self {
            severity,
            may_have_run: false,
            cause: cause.to_string().into(),
        }
    }

    pub(crate) fn passing(cause: impl fmt::Display) -> Self {
        Self::new(Severity::Passing, cause)
    }

    pub(crate) fn timeout(timeout: Duration) -> Self {
        Self::passing(format_args!("no answer within {timeout:?}")).after_sending()
    }

    pub(crate) fn after_sending(self) -> Self {
        Self {
            may_have_run: true,
            ..self
        }
    }

    pub(crate) fn before_sending(self) -> Self {
        Self {
            may_have_run: false,
            ..self
        }
    }

    /// Whether a retry may work.
    pub(crate) fn is_passing(&self) -> bool {
        self.severity <= Severity::Unknown
    }

    pub(crate) fn cause(&self) -> &str {
        &self.cause
    }

    /// The error for somebody who tried to `verb` the lock `key`.
    pub(crate) fn error(&self, verb: &str, key: &str) -> Error {
        self.error_while(format_args!("cannot {verb} lock {key:?}"))
    }

    pub(crate) fn error_while(&self, context: impl fmt::Display) -> Error {
        let reason = format!("{context}: {self}");
        match self.severity {
            Severity::Passing | Severity::Unknown => Error::Unavailable { reason },
            Severity::Rejected => Error::Rejected { reason },
            Severity::Invalid => Error::Invalid { reason },
        }
    }

    pub(crate) fn other_permits(theirs: impl fmt::Display) -> Self {
        Self::new(
            Severity::Invalid,
            format_args!(
                "its holders use `permits({theirs})`; every user of a key must give the same limit"
            ),
        )
    }

    pub(crate) fn not_a_lock() -> Self {
        Self::new(
            Severity::Invalid,
            "its key holds a value that is not a lock, so it was left alone",
        )
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.cause)
    }
}

/// Since when one request has met nothing but unknown errors.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct UnknownErrors(Option<Moment>);

impl UnknownErrors {
    /// Records `fault`, and returns for how long they have now repeated.
    pub(crate) fn record(&mut self, fault: &Fault, now: Moment) -> Duration {
        self.0 = (fault.severity == Severity::Unknown).then(|| self.0.unwrap_or(now));
        now - self.0.unwrap_or(now)
    }
}

/// Requests for one shard, to run in order.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) requests: Vec<Request>,
    /// No later than when they were sent.
    pub(crate) sent: Moment,
}

/// A hint from a store. Only a reply to an acquire grants.
#[derive(Debug)]
pub(crate) enum Notice {
    /// It may be this client's turn.
    Free(Name),
    /// Notices may have been missed, and the server may have lost its data.
    Reconnected,
}

/// Something for the log that concerns no single lock.
#[derive(Debug)]
pub(crate) enum ClientEvent {
    MayEvict {
        server: String,
        policy: String,
    },
    /// Parts of the URL have no effect.
    IgnoredInUrl(String),
    NoNotices(Fault),
    NoSentinelEvents(Fault),
    NoRedissonNotices(Fault),
    TaskPanicked {
        task: &'static str,
        cause: String,
    },
}

/// Takes events for the log. It neither blocks nor panics.
pub(crate) type Log = Arc<dyn Fn(ClientEvent) + Send + Sync>;

/// The same outcome for each request.
pub(crate) fn all_failed(requests: &[Request], fault: Fault) -> Vec<Outcome> {
    vec![Outcome::Failed(fault); requests.len()]
}
