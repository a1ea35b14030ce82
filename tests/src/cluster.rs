use std::collections::BTreeSet;
use std::ops::Range;

use crate::replicated::PROMPT_SYNC;
use crate::server::address_list;
use crate::{Route, Server, wait_until};

const SLOTS: u16 = 16_384;
const SHARDS: [Range<u16>; 3] = [0..5_461, 5_461..10_922, 10_922..SLOTS];
const NODE_ARGS: [[&str; 2]; 5] = [
    ["--cluster-enabled", "yes"],
    ["--cluster-require-full-coverage", "no"],
    ["--cluster-replica-validity-factor", "0"],
    ["--cluster-allow-replica-migration", "no"],
    PROMPT_SYNC,
];

/// A Redis Cluster of three shards.
pub struct Cluster {
    servers: Vec<Server>,
}

impl Cluster {
    /// Three primaries.
    pub fn start(route: Route) -> Self {
        Self::start_with(route, &[])
    }

    /// Three primaries, each given `args`.
    pub fn start_with(route: Route, args: &[&str]) -> Self {
        Self::form(route, SHARDS.len(), args)
    }

    /// Three primaries with a replica each, which takes over after two seconds of silence.
    pub fn start_with_replicas(route: Route) -> Self {
        let cluster = Self::form(route, 2 * SHARDS.len(), &["--cluster-node-timeout", "2000"]);
        let (primaries, replicas) = cluster.servers.split_at(SHARDS.len());
        for (primary, replica) in primaries.iter().zip(replicas) {
            replica.run(("CLUSTER", "REPLICATE", node_id(primary)));
        }
        wait_until("every node knows the replicas", || {
            cluster.servers.iter().all(|server| {
                let nodes: String = server.query(("CLUSTER", "NODES"));
                nodes.matches("slave").count() == replicas.len()
            })
        });
        for primary in primaries {
            primary.wait_for_replicas(1);
        }
        cluster
    }

    /// One node that owns every slot. By a `redis://` URL it looks standalone, but answers CROSSSLOT.
    pub fn single_node(route: Route) -> Server {
        let server = Server::start_routed(route, NODE_ARGS.as_flattened());
        server.run(("CLUSTER", "ADDSLOTS", Vec::from_iter(0..SLOTS)));
        wait_until("the node serves its slots", || is_serving(&server));
        server
    }

    fn form(route: Route, nodes: usize, args: &[&str]) -> Self {
        let args = [NODE_ARGS.as_flattened(), args].concat();
        let servers = Vec::from_iter((0..nodes).map(|_| Server::start_routed(route, &args)));
        for (index, server) in servers.iter().enumerate() {
            server.run(("CLUSTER", "SET-CONFIG-EPOCH", index + 1));
            if let Some(slots) = SHARDS.get(index) {
                server.run(("CLUSTER", "ADDSLOTS", Vec::from_iter(slots.clone())));
            }
            for earlier in &servers[..index] {
                server.run(("CLUSTER", "MEET", "127.0.0.1", earlier.port()));
            }
        }
        wait_until("the cluster forms", || {
            servers.iter().all(|server| {
                let view: String = server.query(("CLUSTER", "NODES"));
                let knows = |other: &Server| {
                    view.contains(&format!("{} {}@", node_id(other), other.address()))
                };
                is_serving(server) && servers.iter().all(knows)
            })
        });
        Self { servers }
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", address_list(&self.servers))
    }

    /// Those that started as primaries come first.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// The nodes that answer and are primaries now.
    pub fn primaries(&self) -> Vec<&Server> {
        self.servers
            .iter()
            .filter(|node| node.is_primary())
            .collect()
    }

    pub fn slot_of(&self, key: &str) -> u16 {
        let ask = |node: &Server| node.probe(("CLUSTER", "KEYSLOT", key));
        self.servers.iter().find_map(ask).expect("a node answers")
    }

    /// The primary that serves `key`. Waits for one, so after a crash this is the successor.
    pub fn owner_of(&self, key: &str) -> &Server {
        let slot = self.slot_of(key);
        self.await_node("a node owns the slot", |node| owns(node, slot))
    }

    pub fn replica_of(&self, primary: &Server) -> &Server {
        let port = Some(primary.public_port().to_string());
        self.await_node("the primary has a replica", |node| {
            node.is_replicating() && node.info("replication", "master_port") == port
        })
    }

    /// Swaps `primary` with its replica as an operator would, losing nothing. Returns the new primary.
    pub fn fail_over(&self, primary: &Server) -> &Server {
        let replica = self.replica_of(primary);
        // A manual failover gives up after five seconds, so it may have to be asked for again.
        wait_until("the replica takes over", || {
            replica.probe::<()>(("CLUSTER", "FAILOVER"));
            (0..300).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(20));
                replica.is_primary()
            })
        });
        wait_until("the old primary steps down", || !primary.is_primary());
        replica
    }

    /// Starts to move the slot of `key` to another primary. No key has moved yet.
    pub fn begin_migration(&self, key: &str) -> Migration<'_> {
        let (slot, source) = (self.slot_of(key), self.owner_of(key));
        let target = self.await_node("there is another primary", |node| {
            node.port() != source.port() && node.is_primary()
        });
        target.run(("CLUSTER", "SETSLOT", slot, "IMPORTING", node_id(source)));
        source.run(("CLUSTER", "SETSLOT", slot, "MIGRATING", node_id(target)));
        Migration {
            cluster: self,
            slot,
            source,
            target,
        }
    }

    fn await_node(&self, what: &str, wanted: impl Fn(&Server) -> bool) -> &Server {
        let mut found = None;
        wait_until(what, || {
            found = self.servers.iter().find(|node| wanted(node));
            found.is_some()
        });
        found.expect("the wait ends only on a find")
    }
}

/// A slot on its way from one primary to another.
#[must_use]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: u16,
    pub source: &'a Server,
    pub target: &'a Server,
}

impl Migration<'_> {
    /// Moves one key, which leaves the slot split between the two nodes.
    pub fn move_key(&self, key: impl AsRef<[u8]>) {
        let (port, timeout_ms) = (self.target.port(), 30_000);
        self.source.run((
            "MIGRATE",
            "127.0.0.1",
            port,
            key.as_ref(),
            0,
            timeout_ms,
            "REPLACE",
        ));
    }

    /// Moves every key. The source still owns the slot, and answers ASK.
    pub fn move_keys(&self) {
        wait_until("the source has no key of the slot", || {
            let keys: BTreeSet<Vec<u8>> =
                self.source
                    .query(("CLUSTER", "GETKEYSINSLOT", self.slot, 1_000));
            keys.iter().for_each(|key| self.move_key(key));
            keys.is_empty()
        });
    }

    /// Moves what is left, and gives the slot to the target.
    pub fn finish(self) {
        self.move_keys();
        let assign = (
            "CLUSTER",
            "SETSLOT",
            self.slot,
            "NODE",
            node_id(self.target),
        );
        self.target.run(&assign);
        for primary in self.cluster.primaries() {
            primary.run(&assign);
        }
    }
}

fn node_id(node: &Server) -> String {
    node.query(("CLUSTER", "MYID"))
}

fn is_serving(node: &Server) -> bool {
    let info: String = node.query(("CLUSTER", "INFO"));
    info.contains("cluster_state:ok") && info.contains(&format!("cluster_slots_ok:{SLOTS}"))
}

/// Whether `node` answers and lists `slot` as its own.
fn owns(node: &Server, slot: u16) -> bool {
    let view: String = node.probe(("CLUSTER", "NODES")).unwrap_or_default();
    let own_line = view.lines().filter(|line| line.contains("myself"));
    let mut ranges = own_line.flat_map(|line| line.split(' ').skip(8));
    ranges.any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&slot))
    })
}
