//! Where callers and the driver meet: the engine under its mutex, and the store that it talks to.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Sleep;

use crate::engine::{Config, Effect, Engine, Reply};
use crate::error::{Error, Result};
use crate::fork::Process;
use crate::hold_id::HoldIds;
use crate::locked;
use crate::moment::Moment;
use crate::name::Name;
use crate::reporter::{Reporter, guarded};
use crate::settings::Settings;
use crate::store::redis::{Fate, Receipt};
use crate::store::{Batch, ClientEvent, Fault, Severity, Store, all_failed};
use crate::supervise::{catch_panic, panic_message};

/// The driver wakes at least this often, so that setting a later timer never has to wake it.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// How long the end of a client waits for its last log lines.
pub(crate) const LOG_GRACE: Duration = Duration::from_millis(250);

pub(crate) struct Hub {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) hold_ids: HoldIds,
    pub(crate) reporter: Arc<Reporter>,
    process: Process,
    /// The driver's runtime.
    pub(crate) runtime: Handle,
    state: Mutex<State>,
    pub(crate) wake_driver: Notify,
    /// Told of every change while the client closes.
    pub(crate) closing: Notify,
}

struct State {
    engine: Engine,
    /// When the driver next looks at the engine by itself.
    alarm: Moment,
    /// The driver has been woken, and has yet to look.
    woken: bool,
}

/// What is left to do once the mutex is free.
#[must_use]
struct Aftermath {
    effects: Vec<Effect>,
    wake_driver: bool,
    closing: bool,
}

/// A caller's duty to read a reply from the direct socket. Dropping it leaves that to the driver.
struct Reader<'a> {
    hub: &'a Arc<Hub>,
    receipt: Option<Receipt>,
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        if let Some((receipt, direct)) = self.receipt.zip(self.hub.store.direct())
            && !self.hub.is_inherited()
        {
            direct.abandon(receipt);
        }
    }
}

impl Hub {
    pub(crate) fn new(settings: Settings, store: Store, reporter: Arc<Reporter>) -> Self {
        let engine = Engine::new(Config {
            timeout: settings.timeout,
            warn_wait: settings.warn_wait,
            warn_hold: settings.warn_hold,
            confirm_grants: store.confirms_grants(),
            redisson: settings.redisson,
        });
        Self {
            settings,
            store,
            hold_ids: HoldIds::new(),
            reporter,
            process: Process::default(),
            runtime: Handle::current(),
            state: Mutex::new(State {
                engine,
                alarm: Moment::START,
                woken: false,
            }),
            wake_driver: Notify::new(),
            closing: Notify::new(),
        }
    }

    /// Whether this process is a forked child of the one that connected. It must then use nothing here.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process.is_parent()
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        if self.is_inherited() {
            return Err(Error::invalid(
                "this client belongs to the process from which this one was forked; connect after the fork",
            ));
        }
        Ok(())
    }

    /// Why an answer never came.
    pub(crate) fn why_unanswered(&self) -> Error {
        let open = self
            .check_process()
            .and_then(|()| self.read(Engine::check_open));
        open.err()
            .unwrap_or_else(|| Error::defect("a call got no answer"))
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Engine) -> T) -> T {
        read(&locked(&self.state).engine)
    }

    /// Changes the engine. The driver sends whatever that calls for.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Engine) -> T) -> T {
        self.update_state(|state| change(&mut state.engine))
    }

    fn update_state<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (result, aftermath) = self.change_state(change);
        self.carry_out(aftermath);
        result
    }

    fn change_state<T>(&self, change: impl FnOnce(&mut State) -> T) -> (T, Aftermath) {
        let mut state = locked(&self.state);
        state.engine.set_time(Moment::now());
        let changed = AssertUnwindSafe(|| (change(&mut state), self.conclude(&mut state)));
        catch_unwind(changed).unwrap_or_else(|panic| {
            // No holder may go on trusting an engine that stopped halfway through a change.
            let wreck = state.engine.abort(Error::defect(panic_message(&*panic)));
            let aftermath = self.conclude(&mut state);
            drop(state);
            self.carry_out(aftermath);
            drop(wreck);
            resume_unwind(panic)
        })
    }

    fn conclude(&self, state: &mut State) -> Aftermath {
        let engine = &mut state.engine;
        // Answering on the spot keeps users' tests deterministic, also under Tokio's paused time.
        if let Store::Memory(memory) = &self.store {
            while engine.has_requests() {
                for batch in engine.take_batches(|name| self.store.shard_of(name)) {
                    engine.on_replies(&batch, memory.execute(&batch.requests));
                }
            }
        }
        // Under the mutex, so that a start and a stop cannot swap.
        for (name, watched) in engine.take_watches() {
            self.store
                .nodes()
                .iter()
                .for_each(|redis| redis.watch(name.clone(), watched));
        }
        let next_timer = engine.next_timer();
        let wanted = engine.has_requests() || next_timer < state.alarm;
        state.alarm = state.alarm.min(next_timer);
        Aftermath {
            effects: std::mem::take(engine.effects()),
            wake_driver: wanted && !std::mem::replace(&mut state.woken, true),
            closing: engine.is_closed(),
        }
    }

    fn carry_out(&self, aftermath: Aftermath) {
        if aftermath.wake_driver {
            self.wake_driver.notify_one();
        }
        let mut reports = Vec::new();
        for effect in aftermath.effects {
            // A send fails if the future was dropped, and dropping it tells the engine.
            guarded(|| match effect {
                Effect::Acquired(answer, result) => drop(answer.send(result)),
                Effect::Finished(answer, result) => drop(answer.send(result)),
                Effect::Ended(status) => status.announce_end(),
                Effect::Report(name, label, event) => reports.push((name, label, event)),
            });
        }
        if aftermath.closing {
            self.closing.notify_waiters();
        }
        // Last, since a caller's own events may block it.
        for (name, label, event) in reports {
            self.reporter.lock_event(&name, label, event);
        }
    }

    /// Changes the engine, and sends a lone round of `name` from here if the caller then `waits`.
    pub(crate) fn submit<T>(
        self: &Arc<Self>,
        name: &Name,
        change: impl FnOnce(&mut Engine) -> T,
        waits: impl FnOnce(&T) -> bool,
    ) -> (T, Option<Receipt>) {
        let direct = self.store.direct();
        let ((result, batch), aftermath) = self.change_state(|State { engine, .. }| {
            let result = change(engine);
            let lone = engine.has_lone_round(name)
                && waits(&result)
                && direct.is_some_and(|direct| direct.is_open_at(engine.now()));
            (result, lone.then(|| engine.take_lone_round()).flatten())
        });
        let sent = direct.zip(batch).map(|(direct, batch)| direct.send(batch));
        let receipt = sent.and_then(|sent| sent.map_err(|batch| self.dispatch(batch)).ok());
        self.carry_out(aftermath);
        (result, receipt)
    }

    /// Awaits the engine's answer, reading the socket for it if there is a `receipt`. `None` if the
    /// engine had nobody to answer for.
    pub(crate) fn answer<T>(
        self: &Arc<Self>,
        mut reply: Reply<T>,
        receipt: Option<Receipt>,
    ) -> impl Future<Output = Option<T>> {
        let mut reader = Reader { hub: self, receipt };
        poll_fn(move |cx| {
            // Borrowed whole, or the closure would copy its fields and leave it behind.
            let reader = &mut reader;
            if reader.hub.is_inherited() {
                return Poll::Ready(None);
            }
            if let Some((direct, sent)) = reader.hub.store.direct().zip(reader.receipt)
                && let Poll::Ready(fate) = direct.poll_reply(cx, sent)
            {
                reader.receipt = None;
                // The answer must not wake this task, which would then be polled once more.
                let early = Pin::new(&mut reply).poll(&mut Context::from_waker(Waker::noop()));
                fate.into_iter().for_each(|fate| reader.hub.accept(fate));
                if early.is_ready() {
                    return early.map(Result::ok);
                }
            }
            Pin::new(&mut reply).poll(cx).map(Result::ok)
        })
    }

    pub(crate) fn accept(self: &Arc<Self>, fate: Fate) {
        match fate {
            Fate::Answered(batch, outcomes) => {
                self.update(|engine| engine.on_replies(&batch, outcomes))
            }
            Fate::Returned(batch) => self.dispatch(batch),
        }
    }

    fn dispatch(self: &Arc<Self>, batch: Batch) {
        let hub = self.clone();
        self.runtime.spawn(async move {
            let outcomes = catch_panic(hub.store.execute(&batch.requests)).await;
            let outcomes = outcomes.unwrap_or_else(|cause| {
                let fault = Fault::new(Severity::Unknown, format_args!("internal error: {cause}"));
                hub.reporter.client_event(ClientEvent::TaskPanicked {
                    task: "request",
                    cause,
                });
                all_failed(&batch.requests, fault.after_sending())
            });
            hub.update(|engine| engine.on_replies(&batch, outcomes));
        });
    }

    /// The driver's turn: fires the timers and sends what is ready. Returns when to come back.
    pub(crate) fn turn(self: &Arc<Self>) -> Moment {
        let (batches, alarm) = self.update_state(|state| {
            state.woken = false;
            state.engine.fire_timers();
            let batches = state.engine.take_batches(|name| self.store.shard_of(name));
            // An alarm outlives its timer, or each short timer of a busy key would wake the driver.
            if state.alarm <= state.engine.now() {
                state.alarm = state.engine.now() + LONGEST_SLEEP;
            }
            state.alarm = state.alarm.min(state.engine.next_timer());
            (batches, state.alarm)
        });
        batches.into_iter().for_each(|batch| self.dispatch(batch));
        alarm
    }

    /// Blocks until the store has answered the releases that began by `moment`, for `timeout` at most.
    /// It runs while the process exits, so it uses no thread-local and waits for no mutex.
    pub(crate) fn block_until_flushed(&self, moment: Moment) {
        block_until(moment + self.settings.timeout, || {
            match self.state.try_lock() {
                Ok(state) => state.engine.is_flushed_up_to(moment),
                Err(_) => false,
            }
        });
        block_until(Moment::now() + LOG_GRACE, || self.reporter.is_idle());
    }

    /// A timer on the driver's runtime, so that callers need none of their own.
    pub(crate) fn sleep_until(&self, at: Moment) -> Sleep {
        let _driver = self.runtime.enter();
        tokio::time::sleep_until(at.instant())
    }

    /// Awaits `future`, but not beyond `deadline`.
    pub(crate) async fn before<T>(
        &self,
        deadline: Moment,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.sleep_until(deadline) => None,
        }
    }
}

pub(crate) fn block_until(deadline: Moment, condition: impl Fn() -> bool) {
    while !condition() && Moment::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Client;

    #[tokio::test]
    async fn a_panic_in_the_engine_ends_every_hold_and_wait_with_a_true_error() {
        let client = Client::connect("memory://").await.unwrap();
        let lock = client.lock("stock").wait_forever();
        let guard = lock.acquire().await.unwrap();
        let wreck = async {
            let change = AssertUnwindSafe(|| client.driver.update(|_| panic!("planted")));
            catch_unwind(change).unwrap_err();
        };
        let ((), waited, ()) = tokio::join!(biased; guard.lost(), lock.acquire(), wreck);

        for error in [waited.unwrap_err(), lock.acquire().await.unwrap_err()] {
            assert!(matches!(&error, Error::Unavailable { reason } if reason.contains("planted")));
        }
        assert!(matches!(guard.release().await, Err(Error::Lost { .. })));
    }
}
