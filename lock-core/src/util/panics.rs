//! Going on after a panic.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;

/// So that a task which panics at once does not spin.
const RESTART_PAUSE: Duration = Duration::from_millis(50);

/// Guards release while a panic unwinds, so a poisoned mutex must not panic again.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs code of the program's, whose panic must not end ours.
pub(crate) fn guarded(foreign_code: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(foreign_code));
}

/// Runs the future that `start` makes. Each time it panics, tells `on_panic` why and runs a new one.
pub(crate) async fn supervise<F: Future>(mut start: impl FnMut() -> F, on_panic: impl Fn(String)) {
    while let Err(cause) = catch_panic(start()).await {
        on_panic(cause);
        tokio::time::sleep(RESTART_PAUSE).await;
    }
}

/// The output of `future`, or the message of its panic.
pub(crate) fn catch_panic<F: Future>(future: F) -> impl Future<Output = Result<F::Output, String>> {
    let caught = AssertUnwindSafe(future).catch_unwind();
    caught.map(|result| result.map_err(|panic| panic_message(&*panic)))
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic").to_owned()
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    #[tokio::test]
    async fn a_task_is_started_again_until_it_ends_by_itself() {
        let (starts, causes) = (Cell::new(0), RefCell::new(Vec::new()));
        let task = async || {
            starts.set(starts.get() + 1);
            assert!(starts.get() == 3, "start {}", starts.get());
        };
        supervise(task, |cause| causes.borrow_mut().push(cause)).await;
        assert_eq!(causes.into_inner(), ["start 1", "start 2"]);
    }
}
