//! What a hold takes of its key, and says of itself.

use std::fmt;

use super::error::{Error, Result};
use super::note::Note;

/// Each permit is a member in Redis, which every renewal writes. lock-macros has a copy of this limit.
const MAX_WEIGHT: u32 = 64;

/// The admission rule: who may hold a key together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Exclusive,
    Shared,
    Permits(u32),
}

/// The name under which it is stored.
impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => formatter.write_str("exclusive"),
            Self::Shared => formatter.write_str("shared"),
            Self::Permits(limit) => write!(formatter, "permits:{limit}"),
        }
    }
}

impl Kind {
    /// Whether the two can never hold a key together.
    pub(crate) fn excludes(self, other: Self) -> bool {
        !matches!(
            (self, other),
            (Self::Shared, Self::Shared) | (Self::Permits(_), Self::Permits(_))
        )
    }

    pub(crate) fn limit(self) -> Option<u32> {
        match self {
            Self::Permits(limit) => Some(limit),
            Self::Exclusive | Self::Shared => None,
        }
    }
}

/// The part of a lock's options that the store keeps. It is the same in all requests of an owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) kind: Kind,
    /// How many permits it takes. For the other kinds it is 1.
    pub(crate) weight: u32,
    pub(crate) note: Option<Note>,
}

impl Claim {
    /// With no weight and no note.
    pub(crate) fn plain(kind: Kind) -> Self {
        Self {
            kind,
            weight: 1,
            note: None,
        }
    }

    /// Whether the store would give the two the same answer.
    pub(crate) fn takes_as_much_as(&self, other: &Self) -> bool {
        let Self {
            kind,
            weight,
            note: _,
        } = *self;
        (kind, weight) == (other.kind, other.weight)
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.kind == Kind::Permits(0) {
            return Err(Error::invalid(
                "`permits` is 0, so nobody could enter; use 1 or more",
            ));
        }
        match (self.kind, self.weight) {
            (_, 1) => Ok(()),
            (Kind::Permits(limit), weight) if (1..=limit.min(MAX_WEIGHT)).contains(&weight) => {
                Ok(())
            }
            (Kind::Permits(limit), weight) => Err(Error::invalid(format!(
                "`weight` is {weight}; it must be at least 1, at most `permits({limit})`, and at most 64"
            ))),
            (_, weight) => Err(Error::invalid(format!(
                "`weight` is {weight}, but the lock has no `permits` to take that many of"
            ))),
        }
    }
}
