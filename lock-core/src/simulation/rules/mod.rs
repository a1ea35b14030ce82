//! What must be true in every run. A rule that is broken panics.

pub(super) mod cycles;
pub(super) mod excuses;
pub(super) mod fence;
pub(super) mod holds;
pub(super) mod leftovers;
pub(super) mod pushes;
pub(super) mod readings;
pub(super) mod replies;
pub(super) mod revivals;
pub(super) mod rounds;
pub(super) mod visit;
pub(super) mod waits;
