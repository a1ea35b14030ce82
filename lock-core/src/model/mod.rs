//! Plain values, and their limits.

mod address_map;
mod card;
#[cfg(feature = "tls-no-provider")]
mod certificates;
mod claim;
mod credentials;
mod error;
mod error_kind;
mod hold_id;
mod hold_state;
mod incident;
mod info;
pub(crate) mod lease;
mod name;
mod note;
mod options;
mod provider;
mod settings;
mod site;
mod task_id;
mod ticket;
mod trust;

pub(crate) use self::address_map::AddressMap;
pub(crate) use self::card::{CARD_DELAY, CARD_MARGIN, Card, NestedWait, WaitId, Want};
#[cfg(feature = "tls-no-provider")]
pub use self::certificates::Certificates;
pub(crate) use self::claim::{Claim, Kind};
pub use self::credentials::Credentials;
pub(crate) use self::error::Obstacle;
pub use self::error::{Error, Result};
pub use self::error_kind::ErrorKind;
pub(crate) use self::hold_id::{HoldId, HoldIds};
pub(crate) use self::hold_state::{EndReason, HoldState, Interest};
pub(crate) use self::incident::Incident;
pub use self::info::{HoldInfo, HoldStatus, Holder, LatchInfo, LockInfo, LockKind};
pub(crate) use self::name::{MAX_NAME_BYTES, Name, NameMap};
pub(crate) use self::note::Note;
pub(crate) use self::options::{Label, LockOptions, MAX_LEASE, check_lease};
pub(crate) use self::provider::Provider;
pub(crate) use self::settings::{Dialect, Settings};
pub(crate) use self::site::{Site, Warnings};
pub(crate) use self::task_id::TaskId;
pub(crate) use self::ticket::DetachedHold;
pub use self::ticket::Ticket;
pub(crate) use self::trust::{EraEnd, HoldTrust, Trust};
