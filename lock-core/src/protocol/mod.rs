//! All that the engine and the stores share: what is asked, what is answered, and what can go wrong.

mod client_event;
mod holders;
mod outcome;
mod reading;
mod request;
mod router;
mod store_error;

pub(crate) use self::client_event::{ClientEvent, Log};
pub(crate) use self::holders::{CardUpdate, HoldRecord};
pub(crate) use self::outcome::{
    Busy, Displaced, Notice, Outcome, PushedGrant, all_failed, outage_in,
};
pub(crate) use self::reading::{CountDown, LatchState, TakenLock};
pub(crate) use self::request::*;
pub(crate) use self::router::{NodeId, Router};
pub(crate) use self::store_error::{Fault, Severity, StoreError, UnknownErrors};
