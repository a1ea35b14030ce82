//! Where callers and the driver meet: the engine under its mutex, and the store that it talks to.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

use super::board::Board;
use super::callers::Callers;
use super::errands::Errands;
use super::first_contact::FirstContact;
use super::nested::NestedWaits;
use super::reporter::Reporter;
use crate::engine::{Config, Confirmation, Effect, Engine, Grant, LockEvent};
use crate::model::{Error, HoldIds, HoldState, Label, Name, Result, Settings};
use crate::protocol::{Batch, CardUpdate, ClientEvent, LatchState, Notice, StoreError, TakenLock};
use crate::store::Store;
use crate::util::{
    Clock, Process, Timestamp, block_until, earliest, guarded, locked, panic_message, supervise,
};

/// The driver wakes at least this often, so that setting a later timer never has to wake it.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// How a wait ended. Every waiter has room for one, so the error is boxed.
pub(crate) type WaitResult = Result<Grant, Box<Error>>;

pub(crate) struct Shared {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) hold_ids: HoldIds,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) watches: Board<TakenLock>,
    pub(crate) latch_waits: Board<LatchState>,
    pub(crate) errands: Errands,
    pub(crate) nested_waits: NestedWaits,
    /// The driver's runtime.
    pub(crate) runtime: Handle,
    pub(crate) clock: Clock,
    pub(super) wake_driver: Notify,
    /// Told of every change while the client closes.
    pub(super) closing: Notify,
    /// Its releases have had their time. Nobody waits for them again.
    pub(super) flushed: AtomicBool,
    pub(super) first_contact: FirstContact,
    process: Process,
    state: Mutex<State>,
}

pub(super) struct State {
    pub(super) engine: Engine,
    pub(super) waits: Callers<WaitResult>,
    pub(super) updates: Callers<Confirmation>,
    /// When the driver next looks at the engine by itself.
    alarm: Timestamp,
    /// The driver has been woken, and has yet to look.
    woken: bool,
}

/// What is left to do once the mutex is free, because waking a task can run any code.
#[must_use]
pub(super) struct Deferred {
    /// A caller's change seldom leads to more than one, and then allocates nothing under the mutex.
    first: Option<Delivery>,
    rest: Vec<Delivery>,
    wake_driver: bool,
    closing: bool,
}

enum Delivery {
    EndWait(oneshot::Sender<WaitResult>, Result<Grant>),
    CancelWait(oneshot::Sender<WaitResult>),
    Confirm(oneshot::Sender<Confirmation>, Confirmation),
    AnnounceEnd(Arc<HoldState>),
    Report(Name, Label, LockEvent),
    PublishCards,
}

impl Shared {
    pub(super) fn new(
        settings: Settings,
        store: Store,
        reporter: Arc<Reporter>,
        first_contact: FirstContact,
        clock: Clock,
    ) -> Self {
        let mut engine = Engine::new(Config {
            timeout: settings.timeout,
            outage_wait: settings.outage_wait,
            grace: store.grace(),
            confirm_grants: store.confirms_grants(),
            queue_policy: settings.dialect.queue_policy(),
            // A test on Tokio's clock must come out the same on every run.
            seed: match clock {
                Clock::Tokio(_) => 0,
                Clock::System => fastrand::u64(..),
            },
        });
        engine.route_by(store.router());
        Self {
            settings,
            store,
            hold_ids: HoldIds::new(),
            reporter,
            watches: Board::new(),
            latch_waits: Board::new(),
            errands: Errands::new(),
            nested_waits: NestedWaits::default(),
            runtime: Handle::current(),
            clock,
            wake_driver: Notify::new(),
            closing: Notify::new(),
            flushed: AtomicBool::new(false),
            first_contact,
            process: Process::default(),
            state: Mutex::new(State {
                engine,
                waits: Callers::new(),
                updates: Callers::new(),
                alarm: Timestamp::START,
                woken: false,
            }),
        }
    }

    /// Whether this process is a forked child of the one that connected. It must then use nothing here.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process.is_forked_child()
    }

    pub(crate) fn is_on_tokio_clock(&self) -> bool {
        matches!(self.clock, Clock::Tokio(_))
    }

    /// The time by this client's clock. Inside a change, ask the engine: this may take its mutex.
    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        if self.is_inherited() {
            return Err(Error::invalid(
                "this client belongs to the process from which this one was forked; connect after the fork",
            ));
        }
        Ok(())
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.check_process()?;
        self.read(Engine::check_open)
    }

    /// As [`check_open`](Self::check_open), for what goes on while holders finish their work.
    pub(crate) fn check_running(&self) -> Result<()> {
        self.check_process()?;
        self.read(Engine::check_running)
    }

    /// Whether the store may be used yet. It must run on the driver's thread.
    pub(crate) async fn check_contact(&self) -> Result<(), StoreError> {
        self.first_contact.result(self.settings.timeout).await
    }

    /// Why an answer never came.
    pub(crate) fn why_unanswered(&self) -> Error {
        let closed = self.check_open().err();
        closed.unwrap_or_else(|| Error::defect("a call got no answer"))
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Engine) -> T) -> T {
        read(&locked(&self.state).engine)
    }

    /// Waits for `condition`, which is looked at again only once the engine is closed.
    pub(super) async fn once(&self, condition: impl Fn(&Engine) -> bool) {
        loop {
            let changed = self.closing.notified();
            if self.read(&condition) {
                return;
            }
            changed.await;
        }
    }

    /// Changes the engine. The driver sends whatever that calls for.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Engine) -> T) -> T {
        let (result, deferred) = self.change_state(|state| change(&mut state.engine));
        self.carry_out(deferred);
        result
    }

    pub(super) fn change_state<T>(&self, change: impl FnOnce(&mut State) -> T) -> (T, Deferred) {
        let mut state = locked(&self.state);
        let changed = AssertUnwindSafe(|| {
            self.set_time(&mut state.engine);
            (change(&mut state), self.conclude(&mut state))
        });
        catch_unwind(changed).unwrap_or_else(|panic| {
            // No holder may go on trusting an engine that stopped halfway through a change.
            state.engine.abort(Error::defect(panic_message(&*panic)));
            let deferred = self.conclude(&mut state);
            let waits = std::mem::replace(&mut state.waits, Callers::new());
            let updates = std::mem::replace(&mut state.updates, Callers::new());
            drop((state, waits, updates));
            self.carry_out(deferred);
            resume_unwind(panic)
        })
    }

    fn set_time(&self, engine: &mut Engine) {
        let now = self.clock.reading().unwrap_or(engine.now());
        // Tokio's clock can jump, and its runtime can be blocked. A thread of our own would have gone
        // on renewing, so each timer still fires at its own time.
        while self.is_on_tokio_clock()
            && let Some(due) = engine.next_timer().filter(|due| *due <= now)
        {
            engine.set_time(due);
            engine.handle_timers();
            self.answer_from_memory(engine);
        }
        engine.set_time(now);
    }

    /// Answering on the spot keeps users' tests deterministic.
    fn answer_from_memory(&self, engine: &mut Engine) {
        while let Some(memory) = self.store.memory().filter(|_| engine.has_requests()) {
            for batch in self.take_batches(engine) {
                engine.handle_replies(&batch, memory.execute_at(batch.sent, &batch.requests));
            }
        }
    }

    fn conclude(&self, state: &mut State) -> Deferred {
        let State {
            engine,
            waits,
            updates,
            alarm,
            woken,
        } = state;
        self.answer_from_memory(engine);
        let delivery = |effect| match effect {
            Effect::WaitEnded(caller, result) => {
                Some(Delivery::EndWait(waits.remove(caller)?, result))
            }
            Effect::WaitCancelled(caller) => waits.remove(caller).map(Delivery::CancelWait),
            Effect::Confirmed(caller, result) => {
                Some(Delivery::Confirm(updates.remove(caller)?, result))
            }
            Effect::HoldEnded(state) => Some(Delivery::AnnounceEnd(state)),
            Effect::Report(name, label, event) => {
                Reporter::may_be_heard(&event).then(|| Delivery::Report(name, label, event))
            }
            // Under the mutex, so that a start and a stop cannot swap.
            Effect::Watch(name, watched) => {
                self.store.watch(&name, watched);
                None
            }
            Effect::Card(update) => self.queue_card(*update).then_some(Delivery::PublishCards),
        };
        let (first, rest) = {
            let mut deliveries = engine.poll_effects().filter_map(delivery);
            (deliveries.next(), deliveries.collect())
        };
        let wake_driver = if self.is_on_tokio_clock() {
            // Also if the next timer is later now, or gone: paused time would advance to the driver's alarm.
            let next = engine
                .next_timer()
                .unwrap_or(Timestamp::START + Duration::MAX);
            std::mem::replace(alarm, next) != next
        } else {
            let sooner = engine.next_timer().filter(|next| next < alarm);
            *alarm = sooner.unwrap_or(*alarm);
            (engine.has_requests() || sooner.is_some()) && !std::mem::replace(woken, true)
        };
        Deferred {
            first,
            rest,
            wake_driver,
            closing: engine.is_closed(),
        }
    }

    /// Returns whether the card has yet to be written.
    pub(super) fn queue_card(&self, update: CardUpdate) -> bool {
        match self.store.memory() {
            Some(memory) => memory.write_cards(&[update]),
            None => self.errands.queue(update),
        }
        self.store.memory().is_none()
    }

    pub(super) fn carry_out(&self, deferred: Deferred) {
        if deferred.wake_driver {
            self.wake_driver.notify_one();
        }
        let mut reports = Vec::new();
        for delivery in deferred.first.into_iter().chain(deferred.rest) {
            // A send fails if the future was dropped, and dropping it tells the engine.
            guarded(|| match delivery {
                Delivery::EndWait(caller, result) => drop(caller.send(result.map_err(Box::new))),
                Delivery::CancelWait(caller) => drop(caller),
                Delivery::Confirm(caller, result) => drop(caller.send(result)),
                Delivery::AnnounceEnd(state) => state.announce_end(),
                Delivery::PublishCards => self.errands.has_work.notify_one(),
                Delivery::Report(name, label, event) => reports.push((name, label, event)),
            });
        }
        if deferred.closing {
            self.closing.notify_waiters();
        }
        // Last, since a caller's own events may block it.
        for (name, label, event) in reports {
            self.reporter.lock_event(&name, label, event);
        }
    }

    /// One pass of the driver: fires the timers. Returns what to send, and when to come back.
    pub(super) fn drive(&self) -> (Vec<Batch>, Timestamp) {
        let ((batches, alarm), deferred) = self.change_state(|state| {
            state.woken = false;
            state.engine.handle_timers();
            let batches = self.take_batches(&mut state.engine);
            // An alarm outlives its timer, or each short timer of a busy key would wake the driver.
            let now = state.engine.now();
            let standing = Some(state.alarm).filter(|alarm| *alarm > now);
            let next = earliest([standing, state.engine.next_timer()]);
            state.alarm = next.unwrap_or(now + LONGEST_SLEEP).min(now + LONGEST_SLEEP);
            (batches, state.alarm)
        });
        self.carry_out(deferred);
        (batches, alarm)
    }

    fn take_batches(&self, engine: &mut Engine) -> Vec<Batch> {
        let mut batcher = self.store.batcher();
        engine.poll_requests(|round| batcher.add(round));
        batcher.finish(engine.now())
    }

    pub(super) fn handle_notice(&self, notice: Notice) {
        let notice = self.store.vet(notice);
        self.change(|engine| engine.handle_notice(&notice));
    }

    /// Runs a `task` on the driver's thread, and anew if it panics.
    pub(super) fn spawn<F>(
        self: &Arc<Self>,
        task: &'static str,
        run: impl Fn(Arc<Self>) -> F + Send + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let (shared, log) = (self.clone(), self.reporter.log());
        let on_panic = move |cause| log(ClientEvent::TaskPanicked { task, cause });
        self.runtime
            .spawn(supervise(move || run(shared.clone()), on_panic));
    }

    /// Blocks until the store has answered the releases that began by `time`, and the log is written.
    /// It runs while the process exits, so it uses no thread-local and waits for no mutex.
    pub(super) fn block_until_flushed(&self, time: Timestamp) {
        if self.flushed.swap(true, Relaxed) {
            return;
        }
        let is_flushed = || {
            self.state
                .try_lock()
                .is_ok_and(|state| !state.engine.has_pending_releases(time))
                && !self.errands.has_removals()
        };
        // On Tokio's clock a retry needs the runtime, which this thread may be keeping from running.
        if !self.is_on_tokio_clock() {
            block_until(time + self.settings.timeout, is_flushed);
        }
        self.reporter.block_until_idle();
    }

    /// A timer on the driver's runtime, so that callers need none of their own.
    pub(crate) async fn sleep_until(&self, at: Timestamp) {
        self.clock.sleep_until(at, &self.runtime).await;
    }

    /// Awaits `future`, but not beyond `deadline`.
    pub(crate) async fn before<T>(
        &self,
        deadline: Option<Timestamp>,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let Some(deadline) = deadline else {
            return Some(future.await);
        };
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.sleep_until(deadline) => None,
        }
    }
}

#[cfg(test)]
impl Shared {
    /// Checks the engine's invariants, unless a timer is due: they count on its having fired.
    pub(crate) fn check_invariants(&self) {
        let state = locked(&self.state);
        let engine = &state.engine;
        if engine.next_timer().is_none_or(|next| next > engine.now()) {
            let awaiting = state.waits.len() + state.updates.len();
            let known = engine.check_invariants().len();
            assert_eq!(known, awaiting, "a caller is forgotten, or answered twice");
        }
    }
}
