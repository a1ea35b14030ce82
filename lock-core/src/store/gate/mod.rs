//! Applies the rules of [`trust`](crate::trust) to one primary, through whatever reaches it.
//!
//! | File | Job |
//! |---|---|
//! | `state.rs` | The [`Gate`] that each primary has: its monitor, and the course of its beats |
//! | `beats.rs` | Sending beats: once a second, and when a request needs one |
//! | `places.rs` | Following a Cluster node's marker from one hash slot to another |
//! | `requests.rs` | Keeping acquires from a primary in a grace, and giving trust to what it confirms |
//! | `forced.rs` | A forced release, which stops the holder before it admits the next |

mod beats;
mod forced;
mod places;
mod primary;
mod requests;
mod state;

pub(crate) use self::forced::ForcedStep;
pub(crate) use self::primary::{Primary, Terms};
pub(crate) use self::requests::execute;
pub(crate) use self::state::Gate;
