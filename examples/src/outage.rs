//! Waiting for Redis to come back, as it does after a restart.

use std::time::{Duration, Instant};

use crate::store::Unreachable;

const LONGEST_OUTAGE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// An error that may be gone when Redis is back.
pub trait Transient {
    /// Whether it is worth trying again.
    fn is_transient(&self) -> bool;
}

impl Transient for anyhow::Error {
    fn is_transient(&self) -> bool {
        use lock_core::Error::{Lost, Unavailable};
        self.is::<Unreachable>()
            || matches!(self.downcast_ref(), Some(Unavailable { .. } | Lost { .. }))
    }
}

/// A run of transient errors.
#[derive(Default)]
pub struct Outage {
    since: Option<Instant>,
}

impl Outage {
    /// Pauses after an error. False once the errors have gone on for too long.
    pub async fn may_retry(&mut self) -> bool {
        let is_recent = self.since.get_or_insert_with(Instant::now).elapsed() < LONGEST_OUTAGE;
        if is_recent {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        is_recent
    }
}

/// Repeats `operation` through an outage. A failed try may have taken effect, so `operation` must
/// be safe to repeat.
pub async fn ride_out<T, E: Transient, F>(mut operation: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let mut outage = Outage::default();
    loop {
        match operation().await {
            Err(error) if error.is_transient() => {
                if !outage.may_retry().await {
                    return Err(error);
                }
            }
            outcome => return outcome,
        }
    }
}
