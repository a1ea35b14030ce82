//! A clock that a simulation sets for its own thread. While it is set, the library reads no other.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

/// A pending sleep: the reading that it waits for, and whom to wake then.
pub(crate) type Sleep = (Duration, Waker);

thread_local! {
    static READING: Cell<Option<Duration>> = const { Cell::new(None) };
    static SLEEPS: RefCell<Vec<Sleep>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn read() -> Option<Duration> {
    READING.get()
}

/// Runs `work` with the clock at `reading`. Also returns the sleeps that it has left pending, for the
/// caller to wake.
pub(crate) fn at<T>(reading: Duration, work: impl FnOnce() -> T) -> (T, Vec<Sleep>) {
    let (outer, outer_sleeps) = (READING.replace(Some(reading)), SLEEPS.take());
    let result = work();
    READING.set(outer);
    (result, SLEEPS.replace(outer_sleeps))
}

pub(crate) async fn sleep_until(end: Duration) {
    poll_fn(|cx| {
        if read().expect("the clock is set") >= end {
            return Poll::Ready(());
        }
        SLEEPS.with_borrow_mut(|sleeps| sleeps.push((end, cx.waker().clone())));
        Poll::Pending
    })
    .await;
}
