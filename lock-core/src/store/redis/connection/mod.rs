//! Finding the primaries, and keeping connections to them.
//!
//! A [`Deployment`] has a [`Node`] for each primary. A node's connections replace themselves through
//! its [`Dialer`], which knows the primary's present address as a [`Server`].

mod cluster;
mod deployment;
mod dialer;
mod logins;
mod node;
mod reconnecting;
mod sentinel;
mod server;
mod session;
#[cfg(feature = "tls-no-provider")]
mod tls;

pub(super) use self::cluster::Cluster;
pub(crate) use self::deployment::Deployment;
pub(super) use self::dialer::Dialer;
pub(crate) use self::logins::Logins;
pub(crate) use self::node::{Delivery, Node};
pub(super) use self::reconnecting::Failure;
pub(crate) use self::server::Server;
pub(super) use self::server::{ROLE_CHECK_INTERVAL, is_replica};
pub(crate) use self::session::Accept;
pub(super) use self::session::Session;
