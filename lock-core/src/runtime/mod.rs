//! Runs the engine: its mutex, the thread that drives it, and the one path for logs and metrics.

mod board;
mod by_node;
mod callers;
mod calls;
mod cards;
mod detective;
mod dispatch;
mod driver;
mod errands;
mod exit;
mod first_contact;
mod logs;
#[cfg(feature = "metrics")]
mod metrics;
mod nested;
mod patience;
mod poller;
mod reporter;
mod shared;
mod timer_task;

pub(crate) use self::board::Reading;
pub(crate) use self::calls::Answer;
pub(crate) use self::driver::Driver;
#[cfg(test)]
pub(crate) use self::errands::Errand;
pub(crate) use self::nested::WaitWhileHolding;
pub(crate) use self::patience::Patience;
pub(crate) use self::reporter::Reporter;
pub(crate) use self::shared::{Shared, WaitResult};
