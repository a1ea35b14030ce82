//! The system's time, which never goes back or overflows, and runs on while the machine sleeps.

use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[cfg(test)]
use futures_util::FutureExt;

/// Nanoseconds on a clock. It is never zero, so that an `Option` of it takes no more room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(NonZeroU64);

impl Timestamp {
    pub(crate) const START: Self = Self(NonZeroU64::MIN);

    /// By the system's clock. Whatever concerns a lock asks its client, which may have another.
    pub(crate) fn now() -> Self {
        #[cfg(test)]
        if let Some(reading) = super::made_up_clock::read() {
            return Self::START + reading;
        }
        Self::START + system_reading()
    }

    /// `None` if that is centuries away.
    pub(crate) fn checked_add(self, duration: Duration) -> Option<Self> {
        self.0.checked_add(nanos(duration)).map(Self)
    }

    /// The latest multiple of `step` that is not after this time.
    pub(crate) fn rounded_down(self, step: Duration) -> Self {
        NonZeroU64::new(self.0.get() - self.0.get() % nanos(step).max(1)).map_or(self, Self)
    }

    /// For a timer that is set now. Tokio's timers stop while the machine sleeps, so it may fire late.
    pub(crate) fn instant(self) -> tokio::time::Instant {
        let left = self - Self::now();
        (Instant::now() + left).into()
    }
}

/// A time that only moves forward, and that any thread can read. It begins at [`Timestamp::START`].
#[derive(Debug, Default)]
pub(crate) struct Latest(AtomicU64);

impl Latest {
    pub(crate) fn get(&self) -> Timestamp {
        NonZeroU64::new(self.0.load(Relaxed)).map_or(Timestamp::START, Timestamp)
    }

    pub(crate) fn advance(&self, to: Timestamp) {
        self.0.fetch_max(to.0.get(), Relaxed);
    }
}

/// A lease runs out in Redis while this machine sleeps, and on Linux and macOS `Instant` stands still.
#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
fn system_reading() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(not(target_vendor = "apple"))]
    let reading = clock_gettime(ClockId::Boottime);
    #[cfg(target_vendor = "apple")]
    let reading = clock_gettime(ClockId::Monotonic);
    Duration::new(reading.tv_sec as u64, reading.tv_nsec as u32)
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
fn system_reading() -> Duration {
    static EPOCH: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    EPOCH.elapsed()
}

/// Sleeps until [`Timestamp::now`] has reached `at`, with a timer on the runtime that is current at the call.
pub(crate) fn sleep_until(at: Timestamp) -> impl Future<Output = ()> {
    let timer = || tokio::time::sleep_until(at.instant());
    #[cfg(test)]
    return match super::made_up_clock::read() {
        Some(_) => super::made_up_clock::sleep_until(at - Timestamp::START).left_future(),
        None => timer().right_future(),
    };
    #[cfg(not(test))]
    timer()
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

/// The time from `earlier` to `self`, or zero.
impl Sub for Timestamp {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.get().saturating_sub(earlier.0.get()))
    }
}

pub(crate) fn earliest<const N: usize>(times: [Option<Timestamp>; N]) -> Option<Timestamp> {
    times.into_iter().flatten().min()
}

/// Blocks this thread until `condition` holds, but not beyond `deadline`.
pub(crate) fn block_until(deadline: Timestamp, condition: impl Fn() -> bool) {
    while !condition() && Timestamp::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_time_is_the_kernels_uptime_which_counts_sleep() {
        let uptime = || {
            let text = std::fs::read_to_string("/proc/uptime").unwrap();
            Duration::from_secs_f64(text.split(' ').next().unwrap().parse().unwrap())
        };
        let (before, now, after) = (uptime(), Timestamp::now() - Timestamp::START, uptime());
        let precision = Duration::from_millis(20);
        assert!(before < now + precision && now < after + precision);
    }
}
