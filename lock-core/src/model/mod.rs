//! Plain values, and their limits.

mod address_map;
mod credentials;
mod error;
mod error_kind;
mod hold_id;
mod hold_state;
mod info;
pub(crate) mod lease;
mod name;
mod options;
mod settings;
mod task_id;

pub(crate) use self::address_map::AddressMap;
pub use self::credentials::Credentials;
pub(crate) use self::credentials::Provider;
pub(crate) use self::error::Obstacle;
pub use self::error::{Error, Result};
pub use self::error_kind::ErrorKind;
pub(crate) use self::hold_id::{HoldId, HoldIds};
pub(crate) use self::hold_state::{EndReason, HoldState, Interest};
pub use self::info::{Holder, LockInfo, LockKind};
pub(crate) use self::name::{Name, NameMap};
pub(crate) use self::options::{Kind, Label, LockOptions, MAX_LEASE};
pub(crate) use self::settings::{Dialect, Settings};
pub(crate) use self::task_id::TaskId;
