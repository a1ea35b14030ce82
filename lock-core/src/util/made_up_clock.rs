//! A clock that a simulation sets for its own thread. While it is set, the library reads no other.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

#[derive(Clone, Copy)]
struct Setting {
    reading: Duration,
    /// The earliest reading that a pending sleep waits for.
    alarm: Option<Duration>,
}

thread_local! {
    static SETTING: Cell<Option<Setting>> = const { Cell::new(None) };
}

pub(crate) fn read() -> Option<Duration> {
    SETTING.get().map(|setting| setting.reading)
}

/// Runs `work` with the clock at `reading`. Also returns when the sleeps that it polled want to be
/// polled again, for they wake nobody.
pub(crate) fn at<T>(reading: Duration, work: impl FnOnce() -> T) -> (T, Option<Duration>) {
    let alarm = None;
    let outer = SETTING.replace(Some(Setting { reading, alarm }));
    let result = work();
    let inner = SETTING.replace(outer);
    (result, inner.and_then(|setting| setting.alarm))
}

pub(crate) async fn sleep_until(end: Duration) {
    poll_fn(|_| {
        let Setting { reading, alarm } = SETTING.get().expect("the clock is set");
        if reading >= end {
            return Poll::Ready(());
        }
        let alarm = Some(alarm.map_or(end, |alarm| alarm.min(end)));
        SETTING.set(Some(Setting { reading, alarm }));
        Poll::Pending
    })
    .await;
}
