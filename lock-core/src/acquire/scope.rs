//! Reentrancy along the call tree: which holds a future is inside of, and who may enter there next.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task;

use crate::engine::AcquireRequest;
use crate::model::{Claim, Error, HoldState, Kind, LockOptions, Name, Result, TaskId, Warnings};
use crate::protocol::WaiterId;
use crate::runtime::Driver;
use crate::util::{NonEmpty, locked};

thread_local! {
    /// The scope whose body is running on this thread. It has no destructor, so that those of other
    /// thread-locals can use it; it is empty by then.
    static INNERMOST: ManuallyDrop<RefCell<Option<Arc<Scope>>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// The holds of one guard, and the scope around it.
pub(crate) struct Scope {
    /// Tells clients apart. It is never followed.
    client: usize,
    levels: NonEmpty<Arc<Level>>,
    outer: Option<Arc<Scope>>,
    /// The task that last ran its body. If that drives a runtime or a `LocalSet`, other tasks run
    /// above it on its stack.
    runner: Mutex<Option<task::Id>>,
}

impl Scope {
    pub(super) fn new(driver: &Arc<Driver>, levels: NonEmpty<Arc<Level>>) -> Arc<Self> {
        Arc::new(Self {
            client: Arc::as_ptr(driver).addr(),
            levels,
            outer: innermost().filter(|scope| scope.applies()),
            runner: Mutex::new(None),
        })
    }

    fn applies(&self) -> bool {
        *locked(&self.runner) == task::try_id()
    }

    /// Runs a blocking body, or one poll of an async one.
    pub(crate) fn during<T>(self: &Arc<Self>, step: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Scope>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                INNERMOST.with(|innermost| innermost.replace(self.0.take()));
            }
        }

        *locked(&self.runner) = task::try_id();
        let _restore = Restore(INNERMOST.with(|innermost| innermost.replace(Some(self.clone()))));
        step()
    }
}

fn innermost() -> Option<Arc<Scope>> {
    INNERMOST.with(|innermost| innermost.borrow().clone())
}

pub(super) fn is_inside_any() -> bool {
    INNERMOST.with(|innermost| innermost.borrow().is_some())
}

/// The levels of the running future's scopes on this client, innermost first.
fn levels<'a>(
    driver: &Arc<Driver>,
    innermost: &'a Option<Arc<Scope>>,
) -> impl Iterator<Item = &'a Arc<Level>> + use<'a> {
    let client = Arc::as_ptr(driver).addr();
    std::iter::successors(innermost.as_ref(), |scope| scope.outer.as_ref())
        .take_while(|scope| scope.applies())
        .filter(move |scope| scope.client == client)
        .flat_map(|scope| scope.levels.iter())
}

/// Whether the running future is inside a scope of this client.
pub(crate) fn is_nested(driver: &Arc<Driver>) -> bool {
    levels(driver, &innermost()).next().is_some()
}

/// The holds that can't end before the running future has.
pub(super) fn holds(driver: &Arc<Driver>) -> Vec<(Name, WaiterId)> {
    let hold = |level: &Arc<Level>| (level.state.name.clone(), level.id);
    levels(driver, &innermost()).map(hold).collect()
}

/// The innermost level at which the running future holds `name`.
pub(super) fn find(driver: &Arc<Driver>, name: &str) -> Option<Arc<Level>> {
    (levels(driver, &innermost()).find(|level| &*level.state.name == name)).cloned()
}

/// One depth of a hold. Those who re-enter it pass its entrance one at a time, unless all are readers.
pub(crate) struct Level {
    pub(super) driver: Arc<Driver>,
    pub(crate) id: WaiterId,
    pub(crate) state: Arc<HoldState>,
    /// As which this depth was entered.
    kind: Kind,
    /// That of the whole hold.
    weight: u32,
    /// Made at the first re-entry, which most holds never see.
    entrance: OnceLock<Box<Entrance>>,
    /// Kept here for the engine, which must not be the one to drop a span.
    _warnings: Option<Arc<Warnings>>,
    /// Its admission to the level above. A guard that escapes its scope keeps every entrance above it shut.
    _admission: Option<Box<(OwnedSemaphorePermit, Arc<Level>)>>,
}

struct Entrance {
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
        request: &AcquireRequest,
    ) -> Arc<Self> {
        let Claim {
            kind,
            weight,
            note: _,
        } = request.options.claim;
        Arc::new(Self {
            driver: driver.clone(),
            id,
            state,
            kind,
            weight,
            _warnings: request.warnings.clone(),
            entrance: OnceLock::new(),
            _admission: None,
        })
    }

    fn entrance(&self) -> &Entrance {
        self.entrance.get_or_init(|| {
            Box::new(Entrance {
                permits: Arc::new(Semaphore::new(ALL_PERMITS as usize)),
                unscoped_task: Mutex::new(None),
            })
        })
    }

    /// The kind as which a lock with these options re-enters. Waiting for more than the scope has would deadlock.
    pub(crate) fn admit(&self, options: &LockOptions) -> Result<Kind> {
        let held = if self.state.is_downgraded() {
            Kind::Shared
        } else {
            self.kind
        };
        // A rayon thread that waits runs other jobs on the same stack, and nothing tells those from
        // the body's own calls. Only among readers does that do no harm.
        if held != Kind::Shared && rayon_core::current_thread_index().is_some() {
            return Err(Error::invalid(format!(
                "cannot re-enter {:?} on a rayon thread: this call may be another job, which rayon runs while the holder waits; \
                 to nest, pass the `Held` down and call `Held::retain` or `Guard::reenter`; \
                 otherwise try again later, or keep rayon calls out of the locked body",
                self.state.name,
            )));
        }
        let wanted = options.claim.kind;
        let describe = |kind| match kind {
            Kind::Exclusive => "the write lock".to_owned(),
            Kind::Shared => "a read lock".to_owned(),
            Kind::Permits(limit) => format!("one of {limit} permits"),
        };
        match (held, wanted) {
            (Kind::Exclusive, Kind::Permits(_)) => Ok(Kind::Exclusive),
            (Kind::Permits(limit), Kind::Permits(less)) if less < limit => {
                Err(Error::invalid(format!(
                    "cannot take {:?} with `permits({less})` inside a scope that holds it with `permits({limit})`: it may have more company already; leave that scope first",
                    self.state.name,
                )))
            }
            (Kind::Permits(_), Kind::Permits(_)) if options.claim.weight > self.weight => {
                Err(Error::invalid(format!(
                    "cannot take {:?} with `weight({})` inside a scope that holds it with `weight({})`: it could wait for itself; leave that scope first",
                    self.state.name, options.claim.weight, self.weight,
                )))
            }
            (Kind::Permits(_), Kind::Permits(_)) => Ok(held),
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
        let entrance = self.entrance();
        entrance.permits.available_permits() < permits(kind) as usize
            && *locked(&entrance.unscoped_task) == Some(task)
    }

    /// Waits at the entrance, and returns the level below. It is cancel safe.
    pub(crate) async fn descend(
        self: &Arc<Self>,
        kind: Kind,
        unscoped_task: Option<TaskId>,
    ) -> Option<Arc<Self>> {
        let entrance = self.entrance();
        // Unconstrained, so that an open entrance is passed at the first poll even by a wait of zero.
        let permit =
            task::unconstrained(entrance.permits.clone().acquire_many_owned(permits(kind)))
                .await
                .ok()?;
        *locked(&entrance.unscoped_task) = unscoped_task;
        Some(Arc::new(Self {
            driver: self.driver.clone(),
            id: self.id,
            state: self.state.clone(),
            kind,
            weight: self.weight,
            _warnings: None,
            entrance: OnceLock::new(),
            _admission: Some(Box::new((permit, self.clone()))),
        }))
    }
}

fn permits(kind: Kind) -> u32 {
    if kind == Kind::Shared { 1 } else { ALL_PERMITS }
}
