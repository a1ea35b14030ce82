//! Reentrancy along the call tree: which holds a future is inside of, and whose turn it is there.

use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::engine::Taker;
use crate::error::{Error, Result};
use crate::locked;
use crate::several::Several;
use crate::status::Status;
use crate::store::Id;
use crate::terms::Kind;

tokio::task_local! {
    static SCOPE: Arc<Scope>;
}

/// The holds of one guard, and the scope around it.
pub(crate) struct Scope {
    /// Tells clients apart. It is never followed.
    client: usize,
    levels: Several<Arc<Level>>,
    outer: Option<Arc<Scope>>,
}

impl Scope {
    pub(crate) fn new(client: usize, levels: Several<Arc<Level>>) -> Arc<Self> {
        let outer = SCOPE.try_with(Arc::clone).ok();
        Arc::new(Self {
            client,
            levels,
            outer,
        })
    }

    pub(crate) fn around<F: Future>(self: Arc<Self>, future: F) -> impl Future<Output = F::Output> {
        SCOPE.scope(self, future)
    }

    pub(crate) fn during<T>(self: &Arc<Self>, step: impl FnOnce() -> T) -> T {
        SCOPE.sync_scope(self.clone(), step)
    }
}

/// The innermost level at which the running future holds `name`.
pub(crate) fn find(client: usize, name: &str) -> Option<Arc<Level>> {
    let search = |innermost: &Arc<Scope>| {
        std::iter::successors(Some(innermost), |scope| scope.outer.as_ref())
            .filter(|scope| scope.client == client)
            .find_map(|scope| {
                scope
                    .levels
                    .iter()
                    .find(|level| &*level.status.name == name)
            })
            .cloned()
    };
    SCOPE.try_with(search).ok().flatten()
}

/// One depth of a hold. Those who re-enter it take turns, unless they are all readers.
pub(crate) struct Level {
    pub(crate) id: Id,
    pub(crate) status: Arc<Status>,
    kind: Kind,
    turns: OnceLock<Box<Turns>>,
    /// This level's turn in the one above. A guard that escapes its scope keeps every turn above it.
    _turn: Option<Box<(OwnedSemaphorePermit, Arc<Level>)>>,
}

struct Turns {
    /// A reader takes one permit, and anybody else all.
    permits: Arc<Semaphore>,
    /// Who took the last turn, if for a bare guard.
    bare_taker: Mutex<Option<Taker>>,
}

const ALL_PERMITS: u32 = 1 << 28;

impl Level {
    pub(crate) fn outermost(id: Id, status: Arc<Status>, kind: Kind) -> Arc<Self> {
        Arc::new(Self {
            id,
            status,
            kind,
            turns: OnceLock::new(),
            _turn: None,
        })
    }

    fn turns(&self) -> &Turns {
        self.turns.get_or_init(|| {
            Box::new(Turns {
                permits: Arc::new(Semaphore::new(ALL_PERMITS as usize)),
                bare_taker: Mutex::new(None),
            })
        })
    }

    /// The kind as which `wanted` re-enters. Waiting for more than the scope has would deadlock.
    pub(crate) fn admit(&self, wanted: Kind) -> Result<Kind> {
        let describe = |kind| match kind {
            Kind::Exclusive => "the write lock".to_owned(),
            Kind::Shared => "a read lock".to_owned(),
            Kind::Permits(limit) => format!("one of {limit} permits"),
        };
        match (self.kind, wanted) {
            (Kind::Exclusive, Kind::Permits(_)) => Ok(Kind::Exclusive),
            (held, _) if held == Kind::Exclusive || held == wanted => Ok(wanted),
            (held, _) => Err(Error::invalid(format!(
                "cannot take {} of {:?} inside a scope that holds {}: it would wait for itself; leave that scope first",
                describe(wanted),
                self.status.name,
                describe(held),
            ))),
        }
    }

    /// Whether `taker` would wait here for a bare guard of its own.
    pub(crate) fn is_blocked_by(&self, taker: Taker, kind: Kind) -> bool {
        let turns = self.turns();
        turns.permits.available_permits() < permits(kind) as usize
            && *locked(&turns.bare_taker) == Some(taker)
    }

    /// Waits for a turn, and returns the level below. Dropping the future gives up its place.
    pub(crate) async fn descend(
        self: &Arc<Self>,
        kind: Kind,
        bare_taker: Option<Taker>,
    ) -> Option<Arc<Self>> {
        let turns = self.turns();
        // Unconstrained, so that a free turn is had at the first poll even by a wait of zero.
        let permit =
            tokio::task::unconstrained(turns.permits.clone().acquire_many_owned(permits(kind)))
                .await
                .ok()?;
        *locked(&turns.bare_taker) = bare_taker;
        Some(Arc::new(Self {
            id: self.id,
            status: self.status.clone(),
            kind,
            turns: OnceLock::new(),
            _turn: Some(Box::new((permit, self.clone()))),
        }))
    }
}

fn permits(kind: Kind) -> u32 {
    if kind == Kind::Shared { 1 } else { ALL_PERMITS }
}
