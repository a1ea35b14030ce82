//! The client's own thread. It renews, sends and listens whatever the callers' runtimes are doing.

use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::hub::Hub;
use crate::moment::Moment;
use crate::settings::Settings;
use crate::store::{Address, Notice, Store};

/// Keeps the thread running. Every `Client`, `Lock` and `Guard` shares one.
pub(crate) struct Driver {
    hub: Arc<Hub>,
    /// Dropping it lets the thread finish.
    _running: oneshot::Sender<()>,
}

impl Driver {
    pub(crate) async fn start(address: Address, settings: Settings) -> Result<Self> {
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
                        runtime.block_on(run(address, settings, report, stopped));
                        // A name lookup cannot be cancelled.
                        runtime.shutdown_background();
                    }
                    Err(error) => drop(report.send(Err(no_thread(&error)))),
                }
            });
        thread.map_err(|error| no_thread(&error))?;
        let hub = connected.await.map_err(|error| no_thread(&error))??;
        Ok(Self {
            hub,
            _running: running,
        })
    }

    /// Closes the client on its own thread, so that dropping the future changes nothing.
    pub(crate) async fn close(&self, grace: Duration) {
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
        if self.read(Engine::is_flushed) {
            return;
        }
        let (done, flushed) = std::sync::mpsc::channel();
        let hub = self.hub.clone();
        self.runtime.spawn(async move {
            wind_down(&hub, Duration::ZERO).await;
            let _ = done.send(());
        });
        let _ = flushed.recv_timeout(self.settings.timeout);
    }
}

async fn run(
    address: Address,
    settings: Settings,
    report: oneshot::Sender<Result<Arc<Hub>>>,
    mut stopped: oneshot::Receiver<()>,
) {
    let (sender, notices) = mpsc::unbounded_channel();
    let store = tokio::select! {
        store = Store::open(address, &settings, sender) => store,
        _ = &mut stopped => return,
    };
    let hub = match store {
        Ok(store) => Arc::new(Hub::new(settings, store)),
        Err(error) => return drop(report.send(Err(error))),
    };
    // As tasks, these are woken without a system call by others on this thread.
    tokio::spawn(take_turns(hub.clone()));
    tokio::spawn(pass_notices(hub.clone(), notices));
    tokio::spawn(tend_direct(hub.clone()));
    let _ = report.send(Ok(hub.clone()));

    let _ = stopped.await;
    hub.update(Engine::close);
    // Long enough for a release to get through and be repeated.
    until(&hub, hub.settings.timeout * 3, Engine::is_empty).await;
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

async fn pass_notices(hub: Arc<Hub>, mut notices: mpsc::UnboundedReceiver<Notice>) {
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
