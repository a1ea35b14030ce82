//! The clock of one Tokio runtime, which a test may have paused.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::time::Timestamp;

/// It starts at [`Timestamp::START`], so its times can't be compared with [`Timestamp::now`].
#[derive(Debug)]
pub(crate) struct TokioClock {
    runtime: Handle,
    start: Instant,
}

impl TokioClock {
    /// The clock of the current runtime, or why there is none.
    pub(crate) fn current() -> Result<Self, &'static str> {
        let runtime = Handle::try_current().map_err(|_| "this thread is in none")?;
        // Tokio tells of missing timers only by a panic.
        catch_unwind(|| drop(tokio::time::sleep(Duration::ZERO)))
            .map_err(|_| "this one was built without `enable_time`")?;
        let start = Instant::now();
        Ok(Self { runtime, start })
    }

    /// The same on every thread. `None` where Tokio can't tell it: on one that is ending, and
    /// in the drop of a future that another runtime's `tokio::spawn` has turned away.
    pub(crate) fn now(&self) -> Option<Timestamp> {
        let _inside = match Handle::try_current() {
            Err(error) if error.is_thread_local_destroyed() => return None,
            Ok(current) if current.id() == self.runtime.id() => None,
            _ => Some(catch_unwind(AssertUnwindSafe(|| self.runtime.enter())).ok()?),
        };
        Some(Timestamp::START + self.start.elapsed())
    }

    pub(crate) fn instant(&self, at: Timestamp) -> Instant {
        self.start + (at - Timestamp::START)
    }

    /// For any executor. It also ends if the runtime shuts down, where a bare timer would panic.
    pub(crate) async fn sleep_until(&self, at: Timestamp) {
        if self.now().is_some_and(|now| now < at) {
            let (mut timer, at) = (JoinSet::new(), self.instant(at));
            let sleep = async move { tokio::time::sleep_until(at).await };
            timer.spawn_on(sleep, &self.runtime);
            timer.join_next().await;
        }
    }
}
