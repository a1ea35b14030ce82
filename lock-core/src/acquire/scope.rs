//! Reentrancy along the call tree: which holds a future is inside of, and who may enter there next.

use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::{Error, HoldState, Kind, LockOptions, Result, TaskId};
use crate::protocol::WaiterId;
use crate::runtime::Driver;
use crate::util::{NonEmpty, locked};

tokio::task_local! {
    static SCOPE: Arc<Scope>;
}

/// The holds of one guard, and the scope around it.
pub(crate) struct Scope {
    /// Tells clients apart. It is never followed.
    client: usize,
    levels: NonEmpty<Arc<Level>>,
    outer: Option<Arc<Scope>>,
    /// Set for a blocking body. If that drives a runtime, other tasks run above it on its stack.
    only_for: OnceLock<TaskId>,
}

impl Scope {
    pub(super) fn new(driver: &Arc<Driver>, levels: NonEmpty<Arc<Level>>) -> Arc<Self> {
        let client = Arc::as_ptr(driver).addr();
        let outer = SCOPE.try_with(|scope| scope.applies().then(|| scope.clone()));
        Arc::new(Self {
            client,
            levels,
            outer: outer.ok().flatten(),
            only_for: OnceLock::new(),
        })
    }

    fn applies(&self) -> bool {
        (self.only_for.get()).is_none_or(|task| *task == TaskId::current())
    }

    pub(crate) fn around<F: Future>(self: Arc<Self>, future: F) -> impl Future<Output = F::Output> {
        SCOPE.scope(self, future)
    }

    pub(crate) fn during<T>(self: &Arc<Self>, step: impl FnOnce() -> T) -> T {
        SCOPE.sync_scope(self.clone(), step)
    }

    pub(crate) fn around_blocking<T>(self: Arc<Self>, body: impl FnOnce() -> T) -> T {
        self.only_for.get_or_init(TaskId::current);
        SCOPE.sync_scope(self, body)
    }
}

/// The innermost level at which the running future holds `name`.
pub(super) fn find(driver: &Arc<Driver>, name: &str) -> Option<Arc<Level>> {
    let client = Arc::as_ptr(driver).addr();
    let search = |innermost: &Arc<Scope>| {
        std::iter::successors(Some(innermost), |scope| scope.outer.as_ref())
            .take_while(|scope| scope.applies())
            .filter(|scope| scope.client == client)
            .find_map(|scope| scope.levels.iter().find(|level| &*level.state.name == name))
            .cloned()
    };
    SCOPE.try_with(search).ok().flatten()
}

/// One depth of a hold. Those who re-enter it pass its gate one at a time, unless they are all readers.
pub(crate) struct Level {
    pub(super) driver: Arc<Driver>,
    pub(crate) id: WaiterId,
    pub(crate) state: Arc<HoldState>,
    kind: Kind,
    /// That of the whole hold.
    weight: u32,
    gate: OnceLock<Box<Gate>>,
    /// Its admission to the level above. A guard that escapes its scope keeps every gate above it shut.
    _admission: Option<Box<(OwnedSemaphorePermit, Arc<Level>)>>,
}

struct Gate {
    /// A reader takes one permit, and anybody else all.
    permits: Arc<Semaphore>,
    /// Who passed last, if for an unscoped guard.
    unscoped_task: Mutex<Option<TaskId>>,
}

const ALL_PERMITS: u32 = 1 << 28;

impl Level {
    pub(crate) fn outermost(
        driver: &Arc<Driver>,
        id: WaiterId,
        state: Arc<HoldState>,
        options: &LockOptions,
    ) -> Arc<Self> {
        Arc::new(Self {
            driver: driver.clone(),
            id,
            state,
            kind: options.kind,
            weight: options.weight,
            gate: OnceLock::new(),
            _admission: None,
        })
    }

    fn gate(&self) -> &Gate {
        self.gate.get_or_init(|| {
            Box::new(Gate {
                permits: Arc::new(Semaphore::new(ALL_PERMITS as usize)),
                unscoped_task: Mutex::new(None),
            })
        })
    }

    /// The kind as which `wanted` re-enters. Waiting for more than the scope has would deadlock.
    pub(crate) fn admit(&self, options: &LockOptions) -> Result<Kind> {
        let held = if self.state.is_downgraded() {
            Kind::Shared
        } else {
            self.kind
        };
        let wanted = options.kind;
        let describe = |kind| match kind {
            Kind::Exclusive => "the write lock".to_owned(),
            Kind::Shared => "a read lock".to_owned(),
            Kind::Permits(limit) => format!("one of {limit} permits"),
        };
        match (held, wanted) {
            (Kind::Exclusive, Kind::Permits(_)) => Ok(Kind::Exclusive),
            _ if held == wanted && options.weight > self.weight => Err(Error::invalid(format!(
                "cannot take {:?} with `weight({})` inside a scope that holds it with `weight({})`: it could wait for itself; leave that scope first",
                self.state.name, options.weight, self.weight,
            ))),
            _ if held == Kind::Exclusive || held == wanted => Ok(wanted),
            _ => Err(Error::invalid(format!(
                "cannot take {} of {:?} inside a scope that holds {}: it would wait for itself; leave that scope first",
                describe(wanted),
                self.state.name,
                describe(held),
            ))),
        }
    }

    /// Whether `task` would wait here for an unscoped guard of its own.
    pub(crate) fn is_blocked_by(&self, task: TaskId, kind: Kind) -> bool {
        let gate = self.gate();
        gate.permits.available_permits() < permits(kind) as usize
            && *locked(&gate.unscoped_task) == Some(task)
    }

    /// Waits at the gate, and returns the level below. It is cancel safe.
    pub(crate) async fn descend(
        self: &Arc<Self>,
        kind: Kind,
        unscoped_task: Option<TaskId>,
    ) -> Option<Arc<Self>> {
        let gate = self.gate();
        // Unconstrained, so that an open gate is passed at the first poll even by a wait of zero.
        let permit =
            tokio::task::unconstrained(gate.permits.clone().acquire_many_owned(permits(kind)))
                .await
                .ok()?;
        *locked(&gate.unscoped_task) = unscoped_task;
        Some(Arc::new(Self {
            driver: self.driver.clone(),
            id: self.id,
            state: self.state.clone(),
            kind,
            weight: self.weight,
            gate: OnceLock::new(),
            _admission: Some(Box::new((permit, self.clone()))),
        }))
    }
}

fn permits(kind: Kind) -> u32 {
    if kind == Kind::Shared { 1 } else { ALL_PERMITS }
}
