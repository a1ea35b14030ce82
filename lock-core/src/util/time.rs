//! Monotonic time that never overflows.

use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds on the monotonic clock. It is never zero, so that an `Option` of it takes no more room.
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
        Self::START + EPOCH.elapsed()
    }

    /// `None` if that is centuries away.
    pub(crate) fn checked_add(self, duration: Duration) -> Option<Self> {
        self.0.checked_add(nanos(duration)).map(Self)
    }

    /// The latest multiple of `step` that is not after this time.
    pub(crate) fn rounded_down(self, step: Duration) -> Self {
        NonZeroU64::new(self.0.get() - self.0.get() % nanos(step).max(1)).map_or(self, Self)
    }

    pub(crate) fn instant(self) -> tokio::time::Instant {
        (*EPOCH + (self - Self::START)).into()
    }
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
