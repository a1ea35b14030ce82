//! A failover under Sentinel that leaves clients on both sides.

use std::thread::sleep;
use std::time::Duration;

use lock_tests::{Proxy, Sentinel};

use super::rivals::Rivals;
use super::sentinel::others;
use super::site::{cut_replication, restore_replication};

/// The way to the sentinels for the clients that a partition strands with the old primary.
pub struct Partition {
    links: Vec<Proxy>,
}

impl Partition {
    pub fn prepare(set: &Sentinel) -> Self {
        Self {
            links: set.sentinels().iter().map(Proxy::start).collect(),
        }
    }

    pub fn stranded_url(&self) -> String {
        let addresses: Vec<_> = self.links.iter().map(Proxy::address).collect();
        let (addresses, service) = (addresses.join(","), Sentinel::SERVICE);
        format!("redis+sentinel://{addresses}/{service}")
    }

    /// Has two primaries serve, each its own clients, for `length` after the `rivals` are done.
    pub fn inflict(&self, set: &Sentinel, rivals: Option<&Rivals>, length: Duration) {
        let old = set.primary();
        let replicas: Vec<_> = others(set, old).collect();
        if rivals.is_some() {
            Rivals::prepare(old);
            old.wait_for_replicas(replicas.len() as u32);
        }

        self.links.iter().for_each(Proxy::refuse);
        cut_replication(&replicas);
        // The sentinels share the clients' proxy, so this is what keeps them from demoting it.
        old.run(("ACL", "SETUSER", "default", "-replicaof", "-slaveof"));
        let fail_over = || {
            let new = set.fail_over();
            // The other replica follows the new primary.
            restore_replication(&replicas);
            new
        };
        match rivals {
            Some(rivals) => rivals.compete(old, fail_over).expect("the rivals compete"),
            None => _ = fail_over(),
        }
        sleep(length);

        assert!(old.is_primary(), "the old primary served to the end");
        old.run(("ACL", "SETUSER", "default", "+@all"));
        self.links.iter().for_each(Proxy::heal);
    }
}
