//! The driver of a client on Tokio's clock: one task on the user's runtime, in place of a thread.
//!
//! Its store answers on the spot, and every change to the engine first fires the timers that are
//! due. So all that is left is to make a change when the next one is.

use std::sync::{Arc, Weak};

use tokio::sync::oneshot;

use super::first_contact::FirstContact;
use super::reporter::Reporter;
use super::shared::Shared;
use crate::model::{Error, Result, Settings};
use crate::store::{Memory, Store};
use crate::util::Clock;

/// Starts a client on the current runtime. Dropping the sender ends its task.
pub(super) fn start(
    settings: Settings,
    reporter: Arc<Reporter>,
) -> Result<(Arc<Shared>, oneshot::Sender<()>)> {
    let runtime = Clock::runtime_with_timers().map_err(|lack| {
        Error::invalid(format!(
            "`memory://?clock=tokio` must connect inside a Tokio runtime with timers, but {lack}"
        ))
    })?;
    let (store, contact) = (Store::Memory(Memory::default()), FirstContact::new(true));
    let shared = Arc::new_cyclic(|client: &Weak<Shared>| {
        let client = client.clone();
        let catch_up = move || {
            let client = client.upgrade().filter(|client| !client.is_inherited())?;
            Some(client.change(|engine| engine.now()))
        };
        Shared::new(
            settings,
            store,
            reporter,
            contact,
            Clock::of_tokio(runtime, catch_up),
        )
    });
    let (running, stopped) = oneshot::channel();
    shared
        .runtime
        .spawn(run(ClosedOnDrop(shared.clone()), stopped));
    Ok((shared, running))
}

/// A runtime that shuts down drops its tasks. No wait or hold would ever end after that.
struct ClosedOnDrop(Arc<Shared>);

impl Drop for ClosedOnDrop {
    fn drop(&mut self) {
        if !self.0.is_inherited() {
            self.0.change(|engine| engine.end_holds());
        }
    }
}

async fn run(client: ClosedOnDrop, mut stopped: oneshot::Receiver<()>) {
    let shared = &client.0;
    let mut detective = std::pin::pin!(shared.detect_deadlocks());
    loop {
        // An idle client sets no timer, so paused time has nothing of ours to advance to.
        let next = shared.change(|engine| engine.next_timer());
        let due = async {
            match next {
                Some(at) => tokio::time::sleep_until(shared.clock.instant(at)).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = &mut stopped => return,
            () = shared.wake_driver.notified() => {}
            () = due => {}
            () = &mut detective => {}
        }
    }
}
