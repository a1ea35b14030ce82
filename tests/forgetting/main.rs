//! One holder, even when Redis forgets: real servers that restart, fail over, evict and are flushed.
//!
//! Clients have the default lease and grace, so these tests mostly sleep. Fixtures block, so a test
//! whose rivals must act during a fault has a runtime with a worker thread.

mod balancer;
mod bus;
mod cluster;
mod connecting;
mod duel;
mod during_grace;
mod eviction;
mod failover;
mod flush;
mod forced_release;
mod harmless;
mod permissions;
mod quorum;
mod restart;
mod shortcuts;
mod support;
mod traffic;
mod turns;

mod prelude {
    pub use std::time::{Duration, Instant};

    pub use lock_core::{Client, Error, Guard, Lock};
    pub use lock_tests::*;
    pub use tokio::time::sleep;

    pub use crate::duel::{Duel, Duels};
    pub use crate::support::*;
    pub use crate::turns::Turns;
}
