//! All that differs when locks are shared with Redisson's `RLock`.
//!
//! Its clients take a free lock without queueing, hear of releases on a channel of each lock, and
//! know only the exclusive kind.

use super::keys::Layout;
use crate::model::{Dialect, Error, LockOptions, Result};
use crate::protocol::QueuePolicy;

/// The scripts' word for telling no other library of a release.
pub(super) const NOBODY: &str = "nobody";

impl Dialect {
    pub(crate) fn queue_policy(self) -> QueuePolicy {
        match self {
            Self::Native => QueuePolicy::EveryoneQueues,
            Self::Redisson => QueuePolicy::SomeBypass,
        }
    }

    pub(crate) fn check_options(self, options: &LockOptions) -> Result<()> {
        if self == Self::Redisson && !options.shares_an_entry() {
            return Err(Error::invalid(
                "`shared`, `permits` and `fair` cannot be used with `redisson_compatible`: only RLock is shared with Java",
            ));
        }
        Ok(())
    }

    pub(crate) fn check_can_change(self, call: &str) -> Result<()> {
        if self == Self::Redisson {
            return Err(Error::invalid(format!(
                "`{call}` cannot be used with `redisson_compatible`: Redisson's RLock has nothing like it"
            )));
        }
        Ok(())
    }

    pub(crate) fn check_quorum(self) -> Result<()> {
        if self == Self::Redisson {
            return Err(Error::invalid(
                "`redisson_compatible` needs one Redis deployment; Redisson's RLock has no quorum form",
            ));
        }
        Ok(())
    }

    /// The scripts' word for whom else to tell of a release.
    pub(super) fn others(self, layout: &Layout) -> &'static str {
        match self {
            Self::Native => NOBODY,
            Self::Redisson if layout.is_sharded() => "redisson-cluster",
            Self::Redisson => "redisson",
        }
    }

    /// Where the other library announces releases of `key`.
    pub(crate) fn release_channel(self, key: &str) -> Option<String> {
        match self {
            Self::Native => None,
            Self::Redisson if key.contains('{') => Some(format!("redisson_lock__channel:{key}")),
            Self::Redisson => Some(format!("redisson_lock__channel:{{{key}}}")),
        }
    }

    /// Whether that is a sharded channel in a Cluster, which plain subscribers don't hear.
    pub(super) fn has_sharded_channels(self) -> bool {
        self == Self::Redisson
    }
}
