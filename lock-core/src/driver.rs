//! The client's own thread. It renews, sends and listens whatever the callers' runtimes are doing.

use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc, oneshot};

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::hub::{Hub, LOG_GRACE, block_until};
use crate::moment::Moment;
use crate::reporter::Reporter;
use crate::settings::Settings;
use crate::store::{Address, ClientEvent, Log, Notice, Store};
use crate::supervise::supervise;

/// Keeps the thread running. Every `Client`, `Lock` and `Guard` shares one.
pub(crate) struct Driver {
    hub: Arc<Hub>,
    /// Dropping it lets the thread finish.
    running: Option<oneshot::Sender<()>>,
}

impl Driver {
    pub(crate) async fn start(
        address: Address,
        settings: Settings,
        reporter: Arc<Reporter>,
    ) -> Result<Self> {
        let (report, connected) = oneshot::channel();
        let (running, stopped) = oneshot::channel();
        let no_thread = |cause: &dyn std::fmt::Display| Error::Unavailable {
            reason: format!("cannot start the lock client's thread: {cause}"),
        };
        let thread = std::thread::Builder::new()
            .name("lock-core".into())
            .spawn(move || {
                match tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()
                {
                    Ok(runtime) => {
                        runtime.block_on(run(address, settings, reporter, report, stopped));
                        // A name lookup cannot be cancelled.
                        runtime.shutdown_background();
                    }
                    Err(error) => drop(report.send(Err(no_thread(&error)))),
                }
            });
        thread.map_err(|error| no_thread(&error))?;
        let hub = connected.await.map_err(|error| no_thread(&error))??;
        crate::exit::flush_at_exit(&hub);
        Ok(Self {
            hub,
            running: Some(running),
        })
    }

    /// Closes the client on its own thread, so that dropping the future changes nothing.
    pub(crate) async fn close(&self, grace: Duration) {
        if self.is_inherited() {
            return;
        }
        self.update(Engine::close);
        let hub = self.hub.clone();
        let _ = self
            .runtime
            .spawn(async move { wind_down(&hub, grace).await })
            .await;
    }
}

impl Deref for Driver {
    type Target = Arc<Hub>;

    fn deref(&self) -> &Arc<Hub> {
        &self.hub
    }
}

impl Drop for Driver {
    /// Waits for pending releases, since the process may be about to exit.
    fn drop(&mut self) {
        if self.is_inherited() {
            // Dropping it would wake a runtime that has no thread here.
            return std::mem::forget(self.running.take());
        }
        self.block_until_flushed(Moment::now());
    }
}

async fn run(
    address: Address,
    settings: Settings,
    reporter: Arc<Reporter>,
    report: oneshot::Sender<Result<Arc<Hub>>>,
    mut stopped: oneshot::Receiver<()>,
) {
    let (sender, notices) = mpsc::unbounded_channel();
    let log: Log = {
        let reporter = reporter.clone();
        Arc::new(move |event| reporter.client_event(event))
    };
    let store = tokio::select! {
        store = Store::open(address, &settings, sender, &log) => store,
        _ = &mut stopped => return,
    };
    // Nothing is held yet, so warnings about the set-up may come out before `connect` returns.
    block_until(Moment::now() + LOG_GRACE, || reporter.is_idle());
    let hub = match store {
        Ok(store) => Arc::new(Hub::new(settings, store, reporter)),
        Err(error) => return drop(report.send(Err(error))),
    };
    // As tasks, these are woken without a system call by others on this thread.
    let notices = Arc::new(Mutex::new(notices));
    spawn(&hub, "timers", take_turns);
    spawn(&hub, "wake-ups", move |hub| {
        pass_notices(hub, notices.clone())
    });
    spawn(&hub, "direct socket", tend_direct);
    let _ = report.send(Ok(hub.clone()));

    let _ = stopped.await;
    hub.update(Engine::close);
    // Long enough for a release to get through and be repeated.
    until(&hub, hub.settings.timeout * 3, Engine::is_empty).await;
}

fn spawn<F>(hub: &Arc<Hub>, task: &'static str, run: impl Fn(Arc<Hub>) -> F + Send + 'static)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (hub, reporter) = (hub.clone(), hub.reporter.clone());
    let on_panic = move |cause| reporter.client_event(ClientEvent::TaskPanicked { task, cause });
    tokio::spawn(supervise(move || run(hub.clone()), on_panic));
}

async fn take_turns(hub: Arc<Hub>) {
    let mut sleep = pin!(hub.sleep_until(Moment::START));
    loop {
        let alarm = hub.turn().instant();
        // Callers may wake this task without pause, and the calls that it has started must run.
        tokio::task::yield_now().await;
        if sleep.deadline() != alarm {
            sleep.as_mut().reset(alarm);
        }
        tokio::select! {
            biased;
            () = hub.wake_driver.notified() => {}
            () = &mut sleep => {}
        }
    }
}

async fn pass_notices(hub: Arc<Hub>, notices: Arc<Mutex<mpsc::UnboundedReceiver<Notice>>>) {
    let mut notices = notices.lock().await;
    while let Some(notice) = notices.recv().await {
        hub.update(|engine| engine.on_notice(&notice));
    }
}

async fn tend_direct(hub: Arc<Hub>) {
    if let Some(direct) = hub.store.direct() {
        direct.tend(|fate| hub.accept(fate)).await;
    }
}

/// Gives holders `grace`, ends the rest, and gives the releases one timeout to get through.
async fn wind_down(hub: &Hub, grace: Duration) {
    hub.update(Engine::close);
    until(hub, grace, |engine| !engine.has_holds()).await;
    hub.update(Engine::lose_all);
    until(hub, hub.settings.timeout, Engine::is_flushed).await;
    hub.store
        .nodes()
        .iter()
        .for_each(|redis| redis.disconnect());
    let logged = async {
        while !hub.reporter.is_idle() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    hub.before(Moment::now() + LOG_GRACE, logged).await;
}

/// Waits up to `limit` for a closed engine to meet `condition`.
async fn until(hub: &Hub, limit: Duration, condition: impl Fn(&Engine) -> bool) {
    let met = async {
        loop {
            let changed = hub.closing.notified();
            if hub.read(&condition) {
                return;
            }
            changed.await;
        }
    };
    hub.before(Moment::now() + limit, met).await;
}
