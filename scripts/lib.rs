//! The Lua scripts of `lock-core`, as text.
//!
//! This crate exists because Cargo packages nothing outside a crate's folder. It has no stable API.

/// Runs a batch of acquire, join, count, renew and release requests.
pub const BATCH: &str = concat!(
    include_str!("lone.lua"),
    include_str!("common.lua"),
    include_str!("tokens.lua"),
    include_str!("uniform.lua"),
    include_str!("queue.lua"),
    include_str!("turn.lua"),
    include_str!("holders.lua"),
    include_str!("waiters.lua"),
    include_str!("acquire.lua"),
    include_str!("count.lua"),
    include_str!("renew.lua"),
    include_str!("release.lua"),
    include_str!("batch.lua"),
);

/// Describes one lock.
pub const INSPECT: &str = concat!(
    include_str!("common.lua"),
    include_str!("holders.lua"),
    include_str!("inspect.lua"),
);

/// Frees one lock, whoever holds it.
pub const FORCE_RELEASE: &str = concat!(
    include_str!("common.lua"),
    include_str!("holders.lua"),
    include_str!("queue.lua"),
    include_str!("waiters.lua"),
    include_str!("force_release.lua"),
);
