//! Where callers and the driver meet: the engine under its mutex, and the store that it talks to.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Sleep;

use crate::engine::{Config, Effect, Engine, Reply};
use crate::error::Result;
use crate::hold_id::HoldIds;
use crate::locked;
use crate::moment::Moment;
use crate::name::Name;
use crate::settings::Settings;
use crate::store::redis::{Fate, Receipt};
use crate::store::{Batch, Store};

/// The driver wakes at least this often, so that setting a later timer never has to wake it.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(crate) struct Hub {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) hold_ids: HoldIds,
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
        if let Some((receipt, direct)) = self.receipt.zip(self.hub.store.direct()) {
            direct.abandon(receipt);
        }
    }
}

impl Hub {
    pub(crate) fn new(settings: Settings, store: Store) -> Self {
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

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Engine) -> T) -> T {
        read(&locked(&self.state).engine)
    }

    /// Changes the engine. The driver sends whatever that calls for.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Engine) -> T) -> T {
        self.update_state(|state| change(&mut state.engine))
    }

    fn update_state<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = locked(&self.state);
        state.engine.set_time(Moment::now());
        let result = change(&mut state);
        let aftermath = self.conclude(&mut state);
        drop(state);
        self.carry_out(aftermath);
        result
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
        for effect in aftermath.effects {
            // A send fails if the future was dropped, and dropping it tells the engine.
            match effect {
                Effect::Acquired(answer, result) => drop(answer.send(result)),
                Effect::Finished(answer, result) => drop(answer.send(result)),
                Effect::Ended(status) => status.announce_end(),
                // A subscriber that panics must not take the watchdog with it.
                Effect::Report(name, label, event) => drop(catch_unwind(AssertUnwindSafe(|| {
                    event.report(&name, label)
                }))),
            }
        }
        if aftermath.closing {
            self.closing.notify_waiters();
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
        let (result, batch) = self.update(|engine| {
            let result = change(engine);
            let lone = engine.has_lone_round(name)
                && waits(&result)
                && direct.is_some_and(|direct| direct.is_open_at(engine.now()));
            (result, lone.then(|| engine.take_lone_round()).flatten())
        });
        let sent = direct.zip(batch).map(|(direct, batch)| direct.send(batch));
        (
            result,
            sent.and_then(|sent| sent.map_err(|batch| self.dispatch(batch)).ok()),
        )
    }

    /// Awaits the engine's answer, reading the socket for it if there is a `receipt`. `None` if the
    /// engine had nobody to answer for.
    pub(crate) fn answer<T>(
        self: &Arc<Self>,
        mut reply: Reply<T>,
        receipt: Option<Receipt>,
    ) -> impl Future<Output = Option<Result<T>>> {
        let mut reader = Reader { hub: self, receipt };
        poll_fn(move |cx| {
            // Borrowed whole, or the closure would copy its fields and leave it behind.
            let reader = &mut reader;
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
            let outcomes = hub.store.execute(&batch.requests).await;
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
