//! Monotonic time that never overflows.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds on the monotonic clock. Sums saturate at [`Moment::NEVER`], so any wait is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    pub(crate) const START: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) fn now() -> Self {
        Self::START + EPOCH.elapsed()
    }

    /// The latest multiple of `step` that is not after this moment.
    pub(crate) fn rounded_down(self, step: Duration) -> Self {
        Self(self.0 - self.0 % nanos(step).max(1))
    }

    pub(crate) fn instant(self) -> tokio::time::Instant {
        (*EPOCH + Duration::from_nanos(self.0)).into()
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

/// The time from `earlier` to `self`, or zero.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
