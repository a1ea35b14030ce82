//! The Lua scripts of `lock-core`, as text.
//!
//! A script is the files listed here, joined in this order: a file sees the locals of those before it.
//!
//! - `ops/` has the operations: acquire, join, count, renew, release, resume and downgrade.
//! - `lib/` has their helpers.
//! - `fast/` has the fast paths, which serve the commonest calls sooner and with the same result.
//! - The files beside this one are the entry points.
//!
//! This crate exists because Cargo packages nothing outside a crate's folder. It has no stable API.

macro_rules! join {
    ($($file:literal)+) => { concat!($(include_str!($file)),+) };
}

/// Runs a batch of requests. Each fast path follows right after the helpers that it needs.
pub const BATCH: &str = join! {
    "fast/tags.lua" "lib/clock_token.lua" "fast/single_release.lua" "fast/single_acquire.lua"
    "lib/heartbeat.lua" "fast/wait.lua"
    "lib/tokens.lua" "lib/common.lua" "fast/batch_release.lua" "fast/batch_acquire.lua"
    "fast/batch_renew.lua"
    "lib/sweep.lua" "lib/queue.lua" "lib/push.lua"
    "lib/weights.lua" "lib/limits.lua" "lib/holders.lua" "lib/waiters.lua" "lib/call.lua"
    "ops/acquire.lua" "ops/join.lua" "ops/count.lua" "ops/renew.lua" "ops/release.lua"
    "ops/resume.lua" "ops/downgrade.lua" "batch.lua"
};

/// [`BATCH`] for a client with a grace: it takes no token from a counter that is missing or new. Being
/// another script, and no argument, that costs a call nothing.
pub fn guarded_batch() -> String {
    BATCH.replacen("local IS_GUARDED = false", "local IS_GUARDED = true", 1)
}

/// Describes locks.
pub const INSPECT: &str = join! {
    "lib/common.lua" "lib/heartbeat.lua" "lib/sweep.lua" "lib/queue.lua" "lib/weights.lua" "lib/limits.lua"
    "lib/holders.lua" "inspect.lua"
};

/// Lists the commands that the server keeps from scripts.
pub const PROBE: &str = join! {
    "probe.lua"
};

/// Lists the holders of locks.
pub const HOLDERS: &str = join! {
    "lib/common.lua" "lib/weights.lua" "lib/limits.lua" "lib/holders.lua" "holders.lua"
};

/// Stores or removes what holders say of themselves.
pub const CARDS: &str = join! {
    "lib/common.lua" "cards.lua"
};

/// Tells which server a key leads to.
pub const IDENTIFY: &str = join! {
    "identify.lua"
};

/// Shows whether a script may publish.
pub const PUBLISH: &str = join! {
    "publish.lua"
};

/// Frees one lock, whoever holds it.
pub const FORCE_RELEASE: &str = join! {
    "lib/common.lua" "lib/heartbeat.lua" "lib/sweep.lua" "lib/queue.lua" "lib/weights.lua" "lib/limits.lua"
    "lib/holders.lua" "lib/waiters.lua" "force_release.lua"
};

/// Cuts the lease of a detached hold.
pub const SHORTEN: &str = join! {
    "lib/common.lua" "lib/weights.lua" "lib/limits.lua" "lib/holders.lua" "shorten.lua"
};

/// Reads and replaces a primary's marker.
pub const MARKER: &str = join! {
    "lib/common.lua" "marker.lua"
};

/// Makes a token counter.
pub const COUNTER: &str = join! {
    "lib/common.lua" "counter.lua"
};

/// Shows whether a lock could be taken.
pub const HEALTH: &str = join! {
    "lib/clock_token.lua" "lib/tokens.lua" "health.lua"
};

/// Counts one member of a latch.
pub const COUNT_DOWN: &str = join! {
    "lib/common.lua" "count_down.lua"
};

/// Reads latches.
pub const READ_LATCHES: &str = join! {
    "read_latches.lua"
};

/// Reads one latch, with its members.
pub const DESCRIBE_LATCH: &str = join! {
    "describe_latch.lua"
};

/// Removes a latch.
pub const RESET_LATCH: &str = join! {
    "reset_latch.lua"
};
