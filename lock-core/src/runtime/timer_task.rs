//! The driver of a client on Tokio's clock: one task on the user's runtime, in place of a thread.
//!
//! Its store answers on the spot, and every change to the engine first fires the timers that are
//! due. So all that is left is to make a change when the next one is.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::first_contact::FirstContact;
use super::reporter::Reporter;
use super::shared::Shared;
use crate::model::{Error, Result, Settings};
use crate::store::{Memory, Store};
use crate::util::TokioClock;

/// Starts a client on the current runtime. Dropping the sender ends its task.
pub(super) fn start(
    settings: Settings,
    reporter: Arc<Reporter>,
) -> Result<(Arc<Shared>, oneshot::Sender<()>)> {
    let clock = TokioClock::current().map_err(|lack| {
        Error::invalid(format!(
            "`memory://?clock=tokio` must connect inside a Tokio runtime with timers, but {lack}"
        ))
    })?;
    let (store, contact) = (Store::Memory(Memory::default()), FirstContact::new(true));
    let shared = Arc::new(Shared::new(settings, store, reporter, contact, Some(clock)));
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
            self.0.change(|engine| {
                engine.close();
                engine.end_holds();
            });
        }
    }
}

async fn run(client: ClosedOnDrop, mut stopped: oneshot::Receiver<()>) {
    let shared = &client.0;
    loop {
        // An idle client sets no timer, so paused time has nothing of ours to advance to.
        let next = shared.change(|engine| engine.next_timer());
        let alarm = next.zip(shared.tokio_clock.as_ref());
        let due = async {
            match alarm {
                Some((at, clock)) => tokio::time::sleep_until(clock.instant(at)).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = &mut stopped => return,
            () = shared.wake_driver.notified() => {}
            () = due => {}
        }
    }
}
