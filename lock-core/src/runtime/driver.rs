//! The client's own thread. It renews, sends and listens whatever the callers' runtimes are doing.

use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc, oneshot};

use super::exit::flush_at_exit;
use super::first_contact::FirstContact;
use super::reporter::Reporter;
use super::shared::Shared;
use super::timer_task;
use crate::engine::Engine;
use crate::model::{Error, Result, Settings};
use crate::protocol::Notice;
use crate::store::{Address, ClockSource, Remarks, Store};
use crate::util::{Clock, Timestamp, random_id};

/// Keeps the thread running. Every `Client`, `Lock` and `Guard` shares one.
pub(crate) struct Driver {
    shared: Arc<Shared>,
    /// Dropping it lets the thread finish.
    running: Option<oneshot::Sender<()>>,
}

impl Driver {
    pub(crate) async fn start(
        url: (Address, Remarks),
        settings: Settings,
        reporter: Arc<Reporter>,
    ) -> Result<Self> {
        if let Address::Memory(ClockSource::Tokio) = url.0 {
            return Self::start_lazily(url, settings, reporter);
        }
        let (sender, started) = oneshot::channel();
        let report = move |result| drop(sender.send(result));
        let running = spawn_thread(url, settings, reporter, Start::Connected, report)?;
        Ok(Self::new(started.await.map_err(no_thread)??, running))
    }

    /// Waits only for the thread to start, which needs no server.
    pub(crate) fn start_lazily(
        url: (Address, Remarks),
        settings: Settings,
        reporter: Arc<Reporter>,
    ) -> Result<Self> {
        if let Address::Memory(ClockSource::Tokio) = url.0 {
            let (shared, running) = timer_task::start(settings, reporter)?;
            return Ok(Self::new(shared, running));
        }
        let (sender, started) = std::sync::mpsc::channel();
        let report = move |result| drop(sender.send(result));
        let running = spawn_thread(url, settings, reporter, Start::Lazy, report)?;
        Ok(Self::new(started.recv().map_err(no_thread)??, running))
    }

    fn new(shared: Arc<Shared>, running: oneshot::Sender<()>) -> Self {
        flush_at_exit(&shared);
        let running = Some(running);
        Self { shared, running }
    }

    /// Closes the client on its own thread, so that dropping the future changes nothing.
    pub(crate) async fn close(&self, time_to_finish: Duration) {
        if !self.is_inherited() {
            self.change(Engine::close);
            let wind_down = wind_down(self.shared.clone(), self.now().checked_add(time_to_finish));
            let _ = self.runtime.spawn(wind_down).await;
        }
    }

    pub(crate) async fn closing(&self) {
        if !self.is_inherited() {
            self.once(Engine::is_closed).await;
        }
    }
}

impl Deref for Driver {
    type Target = Arc<Shared>;

    fn deref(&self) -> &Arc<Shared> {
        &self.shared
    }
}

impl Drop for Driver {
    /// Waits for pending releases, since the process may be about to exit.
    fn drop(&mut self) {
        if self.is_inherited() {
            // Dropping it would wake a runtime that has no thread here.
            std::mem::forget(self.running.take());
        } else {
            self.block_until_flushed(Timestamp::now());
        }
    }
}

/// When a new client is handed to its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    Connected,
    Lazy,
}

fn no_thread(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable {
        reason: format!("cannot start the lock client's thread: {cause}"),
    }
}

/// Dropping the result lets the thread finish.
fn spawn_thread(
    url: (Address, Remarks),
    settings: Settings,
    reporter: Arc<Reporter>,
    start: Start,
    report: impl FnOnce(Result<Arc<Shared>>) + Send + 'static,
) -> Result<oneshot::Sender<()>> {
    let (running, stopped) = oneshot::channel();
    let thread = std::thread::Builder::new().name("lock-core".into());
    let main = move || match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    {
        Ok(runtime) => {
            runtime.block_on(run(url, settings, reporter, start, report, stopped));
            // A name lookup cannot be cancelled.
            runtime.shutdown_background();
        }
        Err(error) => report(Err(no_thread(error))),
    };
    thread.spawn(main).map_err(no_thread)?;
    Ok(running)
}

async fn run(
    (address, remarks): (Address, Remarks),
    settings: Settings,
    reporter: Arc<Reporter>,
    start: Start,
    report: impl FnOnce(Result<Arc<Shared>>),
    mut stopped: oneshot::Receiver<()>,
) {
    let (sender, notices) = mpsc::unbounded_channel();
    let open = async {
        let store = Store::start(address, &settings, random_id(), sender, reporter.log())?;
        if start == Start::Connected {
            let probed = store.probe().await;
            probed.map_err(|error| remarks.explain(error).error_while("cannot connect"))?;
            store.wait_for_new_servers().await;
        }
        Ok(store)
    };
    let store = tokio::select! {
        store = open => store,
        _ = &mut stopped => return,
    };
    // Nothing is held yet, so warnings about the set-up may come out before `connect` returns.
    reporter.block_until_idle();
    let first_contact = FirstContact::new(start == Start::Connected);
    let shared = match store {
        Ok(store) => Arc::new(Shared::new(
            settings,
            store,
            reporter,
            first_contact,
            Clock::System,
        )),
        Err(error) => return report(Err(error)),
    };
    if start == Start::Lazy {
        shared.spawn("first contact", move |shared| {
            connect_unless_closed(shared, remarks.clone())
        });
    }
    // As tasks, these are woken without a system call by others on this thread.
    let notices = Arc::new(Mutex::new(notices));
    shared.spawn("timers", drive);
    shared.spawn("wake-ups", move |shared| {
        pass_notices(shared, notices.clone())
    });
    shared.spawn("errands", Shared::run_errands);
    shared.spawn("cards", async |shared| shared.keep_publishing().await);
    shared.spawn("deadlocks", async |shared| shared.detect_deadlocks().await);
    report(Ok(shared.clone()));

    let _ = stopped.await;
    shared.change(Engine::close);
    // Long enough for a release to get through and be repeated.
    until(&shared, shared.settings.timeout * 3, Engine::is_empty).await;
}

async fn connect_unless_closed(shared: Arc<Shared>, remarks: Remarks) {
    tokio::select! {
        () = shared.first_contact.make(&shared.store, &remarks, shared.reporter.log()) => {}
        () = shared.once(Engine::is_closed) => {}
    }
}

async fn drive(shared: Arc<Shared>) {
    let mut set_for = Timestamp::START;
    let mut sleep = pin!(tokio::time::sleep_until(set_for.instant()));
    loop {
        let (batches, alarm) = shared.drive();
        shared.dispatch_all(batches);
        // Callers may wake this task without pause, and the calls that it has started must run.
        tokio::task::yield_now().await;
        if std::mem::replace(&mut set_for, alarm) != alarm {
            sleep.as_mut().reset(alarm.instant());
        }
        tokio::select! {
            biased;
            () = shared.wake_driver.notified() => {}
            () = &mut sleep => {}
        }
    }
}

async fn pass_notices(shared: Arc<Shared>, notices: Arc<Mutex<mpsc::UnboundedReceiver<Notice>>>) {
    let mut notices = notices.lock().await;
    while let Some(notice) = notices.recv().await {
        match notice {
            Notice::Opened(latch) => shared.latch_waits.hurry(latch.as_ref()),
            notice => shared.handle_notice(notice),
        }
    }
}

async fn wind_down(shared: Arc<Shared>, deadline: Option<Timestamp>) {
    give_up_locks(&shared, deadline).await;
    shared.flushed.store(true, Relaxed);
    shared.store.disconnect();
    let _ = tokio::task::spawn_blocking(move || shared.reporter.block_until_idle()).await;
}

/// Gives holders until `deadline`, ends the rest, and gives the releases one timeout to get through.
async fn give_up_locks(shared: &Shared, deadline: Option<Timestamp>) {
    let holders_finished = shared.once(|engine| !engine.has_holds());
    shared.before(deadline, holders_finished).await;
    shared.change(Engine::end_holds);
    let is_flushed = |engine: &Engine| {
        !engine.has_pending_releases(engine.now()) && !shared.errands.has_removals()
    };
    until(shared, shared.settings.timeout, is_flushed).await;
}

/// Waits up to `limit` for a closed engine to meet `condition`.
async fn until(shared: &Shared, limit: Duration, condition: impl Fn(&Engine) -> bool) {
    let deadline = shared.now().checked_add(limit);
    shared.before(deadline, shared.once(condition)).await;
}

/// For a simulation, which polls these futures in place of the thread.
#[cfg(test)]
impl Driver {
    /// `store` only says what kind of deployment it is. No request goes to it.
    pub(crate) fn without_thread(store: Store, settings: Settings) -> Self {
        let (reporter, contact) = (Reporter::without_thread(), FirstContact::new(true));
        let shared = Arc::new(Shared::new(
            settings,
            store,
            reporter,
            contact,
            Clock::System,
        ));
        // Dropping it must not wait for releases that nobody sends.
        shared.flushed.store(true, Relaxed);
        let running = None;
        Self { shared, running }
    }

    pub(crate) async fn drive_here(&self, mut send: impl FnMut(crate::protocol::Batch)) {
        loop {
            let (batches, alarm) = self.drive();
            batches.into_iter().for_each(&mut send);
            self.before(Some(alarm), self.wake_driver.notified()).await;
        }
    }

    pub(crate) async fn close_here(&self, time_to_finish: Duration) {
        self.change(Engine::close);
        give_up_locks(self, self.now().checked_add(time_to_finish)).await;
    }
}
