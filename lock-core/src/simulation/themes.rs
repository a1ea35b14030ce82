//! What a plan is aimed at. Some mistakes show only where several rare things meet, which chance alone
//! brings about too seldom.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Theme {
    /// Many short holds, with any options and faults.
    Any,
    /// A few holds and faults, which outlast a grace.
    Slow,
    /// Callers queue for plain locks, alone or several at once.
    Crowd,
    /// A `lock_all` comes just as one of its keys is on its way to a waiter.
    Chains,
    /// Releases pass a lock on, also while its server forgets.
    Pushes,
    /// Those who take one permit compete with those who wait for several.
    Weights,
    /// Holds are passed on, and replies to their takers are lost.
    Tickets,
    /// Callers take locks inside each other, in any order.
    Nesting,
    /// Each of them holds one lock and wants that of the next.
    Ring,
    /// A server restarts from its append-only file, which lacks the newest holds.
    Syncing,
    /// Callers keep coming while a Cluster's slots move.
    Resharding,
}

impl Theme {
    pub(super) fn draw(dice: &mut Rng) -> Self {
        match dice.u8(..100) {
            0..49 => Self::Slow,
            49..63 => Self::Any,
            63..65 => Self::Syncing,
            65..72 => Self::Crowd,
            72..74 => Self::Chains,
            74..80 => Self::Pushes,
            80..82 => Self::Weights,
            82..85 => Self::Tickets,
            85..92 => Self::Nesting,
            92..94 => Self::Ring,
            _ => Self::Resharding,
        }
    }
}
