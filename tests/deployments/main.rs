//! The library on each kind of deployment, and under the faults that each can suffer.

mod access;
mod address_map;
mod availability;
mod backlogs;
#[cfg(feature = "tls")]
mod causes;
#[cfg(feature = "tls")]
mod certificate_provider;
mod cluster;
mod connecting;
mod credentials;
mod cut_off;
mod hosted;
mod lost_messages;
mod permissions;
mod private_server;
mod quorum;
mod quorum_races;
mod renewal;
mod replicas;
mod roles;
mod scale;
mod sentinel;
mod sentinel_discovery;
mod server_state;
mod sharding_proxy;
mod shortcuts;
mod support;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tls")]
mod tls_names;
#[cfg(feature = "tls")]
mod tls_setups;
mod twemproxy;
mod urls;
