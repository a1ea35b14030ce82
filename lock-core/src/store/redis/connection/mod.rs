//! Finding the primaries, and keeping connections to them.
//!
//! A [`Deployment`] has a [`Node`] for each primary. A node's connections replace themselves through
//! its [`Dialer`], which knows the primary's present address as a [`Server`].
//!
//! Every connection opens in the same way: `stream` dials, `handshake` logs in and learns who the
//! server is, and `opened` makes of the stream a command connection or a subscriber. `direct` makes
//! of it a socket for callers.

mod callback;
mod cluster;
mod deployment;
mod dialer;
mod direct;
mod handshake;
mod logins;
mod multiplexed;
mod node;
mod opened;
mod reconnecting;
pub(super) mod resp;
mod sentinel;
mod server;
mod session;
mod socket;
mod stream;
#[cfg(feature = "tls-no-provider")]
mod tls;

pub(super) use self::cluster::Cluster;
pub(crate) use self::deployment::Deployment;
pub(super) use self::dialer::Dialer;
pub(super) use self::direct::{Availability, Call, Heard, TICK, Turn, Values};
pub(super) use self::handshake::says_replica;
pub(crate) use self::logins::Logins;
pub(crate) use self::multiplexed::Multiplexed;
pub(crate) use self::node::{Delivery, Node};
pub(super) use self::opened::Opened;
pub(super) use self::reconnecting::{Failure, Message};
pub(crate) use self::server::Server;
pub(crate) use self::session::Accept;
pub(super) use self::session::Session;
