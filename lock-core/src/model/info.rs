//! What `inspect` and `holders` report.

use std::time::Duration;

/// A lock that is taken, as [`Client::inspect`](crate::Client::inspect) found it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockInfo {
    /// The lock's name, without the prefix.
    pub key: String,
    /// How it is held.
    pub kind: LockKind,
    /// How many hold it: more than one only for readers and permits. A holder with a `weight` counts
    /// that many times. On a quorum this is one server's count, which can lack readers that the other
    /// servers admitted.
    pub holders: u32,
    /// Who holds it; of several holders, the latest. `None` if another library took it.
    pub holder: Option<Holder>,
    /// That holder's hold count. 0 for a placeholder, which [`Holder::status`] explains.
    pub hold_count: u32,
    /// That holder's fencing token. If another client has since passed the lock among its own tasks,
    /// then for the hold's first 1.5 s this is the token that Redis granted, which is up to 2,047 lower.
    pub token: Option<u64>,
    /// The time until the key expires unless it is renewed. `None` if it has no expiry.
    pub time_left: Option<Duration>,
    /// The waiting tasks of this client, plus the queue entries of other live clients (up to 1,000).
    /// A client's tasks share one entry, unless they wait with `shared`, `permits` or `fair`.
    pub waiters: u32,
    /// That holder's [`note`](crate::Lock::note). Anybody who can take the lock can write one.
    pub note: Option<String>,
}

/// The process that holds a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Its host's name.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// The time since Redis granted the lock.
    pub age: Duration,
    /// Whether it still holds the lock, or only a placeholder does.
    pub status: HoldStatus,
    /// It has [detached](crate::Guard::detach) the lock, which now belongs to a ticket.
    pub detached: bool,
}

/// One hold of a lock, as [`Client::holders`](crate::Client::holders) found it.
///
/// Its texts come from its holder, so anybody who can take the lock can write them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HoldInfo {
    /// Its host's name.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// The time since Redis granted the lock.
    pub age: Duration,
    /// The time until its lease ends, unless that is renewed.
    pub time_left: Duration,
    /// Its fencing token. In its first 1.5 s, this can be that of an earlier task of its process.
    pub token: u64,
    /// How many permits it has. For the other kinds it is 1.
    pub weight: u32,
    /// Its [`note`](crate::Lock::note).
    pub note: Option<String>,
    /// Whether its process still holds the lock, or only a placeholder does.
    pub status: HoldStatus,
    /// Its process has [detached](crate::Guard::detach) it, so it belongs to a ticket.
    pub detached: bool,
    /// Where it was taken, as `file:line`. For the attribute, the function's path and ` at ` come first.
    /// It may be `None` in the hold's first 2 s.
    pub site: Option<String>,
    /// The locks for which code in its scope has been waiting for over a second.
    pub waits_for: Vec<String>,
}

/// Why a key is taken in a holder's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HoldStatus {
    /// It has not been released.
    Held,
    /// It has been released, and [`min_hold`](crate::Lock::min_hold) keeps the key taken.
    KeptByMinHold,
    /// It was [released by force](crate::Client::force_release), and its holder has yet to stop.
    ForcedOut,
}

impl LockInfo {
    /// Makes `hold` the holder that it shows.
    pub(crate) fn showing(self, hold: Option<HoldInfo>) -> Self {
        let Some(hold) = hold else {
            return self;
        };
        Self {
            token: Some(hold.token),
            note: hold.note,
            holder: Some(Holder {
                host: hold.host,
                pid: hold.pid,
                age: hold.age,
                status: hold.status,
                detached: hold.detached,
            }),
            ..self
        }
    }
}

/// How a key is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockKind {
    /// By one holder, of this library or of Redisson.
    Exclusive,
    /// By readers.
    Shared,
    /// By holders of permits, with the smallest of their limits.
    Permits(u32),
    /// The key holds some other value. It counts as taken, and is never changed.
    Foreign,
}

/// A latch of which somebody has been counted.
#[derive(Clone, Debug)]
pub struct LatchInfo {
    /// Its name.
    pub key: String,
    /// How many members open it.
    pub count: u32,
    /// Who has been counted, sorted.
    pub members: Vec<String>,
    /// The time until it starts again. `None` if it has no expiry.
    pub time_left: Option<Duration>,
}
