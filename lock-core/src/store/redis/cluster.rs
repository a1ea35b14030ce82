//! Which node of a Cluster serves which hash slot.
//!
//! The `redis` crate's Cluster client is not used for commands: it resends and reorders them, sends
//! ASKING apart from its call, and runs the program's logger on the thread that renews.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use futures_util::future::select_ok;
use redis::cluster_routing::Slot;
use redis::{ConnectionAddr, Value};
use tokio::sync::Notify;

use super::dial::{Dialer, Server};
use super::node::Node;
use crate::locked;
use crate::settings::Settings;
use crate::store::Fault;

/// The slots are looked up no more often than this.
const REFRESH_PAUSE: Duration = Duration::from_millis(200);
/// How many nodes are asked at first, since any of them may be silent.
const SAMPLE: usize = 3;

/// The `redis` crate keeps a slot's number to itself.
static SLOT_NUMBERS: LazyLock<HashMap<Slot, u16>> = LazyLock::new(|| {
    (0..)
        .map_while(|number| Some((Slot::new(number)?, number)))
        .collect()
});

pub(crate) struct Cluster {
    /// The nodes in the URL.
    seeds: Vec<Arc<Node>>,
    timeout: Duration,
    /// The first range that has a slot gives its owner.
    owners: Mutex<Vec<(RangeInclusive<u16>, Arc<Node>)>>,
    /// Nodes that took a redirect without owning any slot yet.
    importers: Mutex<Vec<Arc<Node>>>,
    /// Told when the owners may have changed.
    stale: Arc<Notify>,
    rotation: AtomicUsize,
}

impl Cluster {
    pub(super) fn new(seeds: Vec<Server>, settings: &Settings) -> Self {
        LazyLock::force(&SLOT_NUMBERS);
        let (stale, timeout) = (Arc::default(), settings.timeout);
        let node = |seed| Node::new(Dialer::fixed(seed), timeout, &stale);
        Self {
            rotation: AtomicUsize::new(fastrand::usize(..seeds.len().max(1))),
            seeds: seeds.into_iter().map(node).collect(),
            owners: Mutex::default(),
            importers: Mutex::default(),
            timeout,
            stale,
        }
    }

    pub(crate) fn owner_of(&self, key: &str) -> Result<Arc<Node>, Fault> {
        let slot = SLOT_NUMBERS.get(&Slot::for_key(key));
        let owners = locked(&self.owners);
        let owner = slot.and_then(|slot| owners.iter().find(|(slots, _)| slots.contains(slot)));
        owner.map(|(_, node)| node.clone()).ok_or_else(|| {
            self.suspect_change();
            Fault::passing("no node of the Cluster serves its hash slot")
        })
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        distinct(locked(&self.owners).iter().map(|(_, node)| node))
    }

    /// Every known node, so that the Cluster is found also after those in the URL have gone.
    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        let (primaries, importers) = (self.primaries(), locked(&self.importers));
        distinct(self.seeds.iter().chain(&primaries).chain(importers.iter()))
    }

    pub(super) fn next_node(&self) -> Result<Arc<Node>, Fault> {
        let nodes = self.nodes();
        let index = self.rotation.fetch_add(1, Relaxed) % nodes.len().max(1);
        let node = nodes.into_iter().nth(index);
        node.ok_or_else(|| Fault::passing("no node is known"))
    }

    /// The node that `from` named in a MOVED or an ASK, as `host:port`.
    pub(super) async fn redirected(&self, from: &Node, to: &str) -> Result<Arc<Node>, Fault> {
        let (host, port) = to.rsplit_once(':').unwrap_or_default();
        let port = port.parse().map_err(|_| invalid_address(from))?;
        let server = announced(&from.dialer.server().await?, host, port)?;
        let mut known = self.nodes();
        let count = known.len();
        let node = self.find_or_add(&mut known, server);
        locked(&self.importers).extend(known.drain(count..));
        Ok(node)
    }

    pub(super) fn record_move(&self, slot: u16, to: &Arc<Node>) {
        let mut owners = locked(&self.owners);
        owners.retain(|(slots, _)| *slots != (slot..=slot));
        owners.insert(0, (slot..=slot, to.clone()));
        self.suspect_change();
    }

    pub(super) fn suspect_change(&self) {
        self.stale.notify_one();
    }

    /// Runs until it is dropped.
    pub(super) async fn follow(&self) {
        loop {
            self.stale.notified().await;
            // The requests that fail meanwhile report the cause, and ask for the next refresh.
            let _ = self.refresh().await;
            tokio::time::sleep(REFRESH_PAUSE).await;
        }
    }

    /// Asks who owns the slots. A failing node is asked last: it may be cut off, and behind the times.
    pub(super) async fn refresh(&self) -> Result<(), Fault> {
        let mut known = self.nodes();
        let mut healthy = known.clone();
        healthy.retain(|node| !node.commands.breaker.is_failing());
        fastrand::shuffle(&mut healthy);
        healthy.truncate(SAMPLE);
        let ranges = match first_answer(&healthy).await {
            Err(_) if healthy.len() < known.len() => first_answer(&known).await,
            answer => answer,
        }?;
        let owner = |(slots, server)| (slots, self.find_or_add(&mut known, server));
        *locked(&self.owners) = ranges.into_iter().map(owner).collect();
        locked(&self.importers).clear();
        Ok(())
    }

    fn find_or_add(&self, known: &mut Vec<Arc<Node>>, server: Server) -> Arc<Node> {
        let address = server.address();
        if let Some(node) = known.iter().find(|node| node.dialer.address() == address) {
            return node.clone();
        }
        let node = Node::new(Dialer::fixed(server), self.timeout, &self.stale);
        known.push(node.clone());
        node
    }
}

fn distinct<'a>(nodes: impl Iterator<Item = &'a Arc<Node>>) -> Vec<Arc<Node>> {
    let by_address = nodes.map(|node| (node.dialer.address(), node.clone()));
    BTreeMap::from_iter(by_address).into_values().collect()
}

type SlotRange = (RangeInclusive<u16>, Server);

async fn first_answer(nodes: &[Arc<Node>]) -> Result<Vec<SlotRange>, Fault> {
    if nodes.is_empty() {
        return Err(Fault::passing("no node is known"));
    }
    let questions: Vec<_> = nodes.iter().map(|node| Box::pin(ask_slots(node))).collect();
    Ok(select_ok(questions).await?.0)
}

async fn ask_slots(node: &Node) -> Result<Vec<SlotRange>, Fault> {
    let reply = node.send(redis::cmd("CLUSTER").arg("SLOTS")).await;
    let reply = reply.map_err(|failure| node.fault(failure).before_sending())?;
    let asked = node.dialer.server().await?;
    let entries: Vec<Vec<Value>> = redis::from_redis_value(reply).unwrap_or_default();
    if entries.is_empty() {
        return Err(Fault::passing("no node of the Cluster serves any slot"));
    }
    let range = |entry: &Vec<Value>| {
        let (slots, host, port) = slot_range(entry).ok_or_else(|| invalid_address(node))?;
        Ok((slots, announced(&asked, &host, port)?))
    };
    entries.iter().map(range).collect()
}

/// One entry of the reply to CLUSTER SLOTS: some slots, and the host and port of their primary.
fn slot_range(entry: &[Value]) -> Option<(RangeInclusive<u16>, String, u16)> {
    let [first, last, Value::Array(owner), ..] = entry else {
        return None;
    };
    let number = |value| redis::from_redis_value_ref::<u16>(value).ok();
    let host: Option<String> = redis::from_redis_value_ref(owner.first()?).ok()?;
    let slots = number(first)?..=number(last)?;
    Some((slots, host.unwrap_or_default(), number(owner.get(1)?)?))
}

/// The server that `by` has named. No host means the one by which `by` was reached.
fn announced(by: &Server, host: &str, port: u16) -> Result<Server, Fault> {
    match (host, by.info().addr()) {
        ("" | "?", ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. }) => {
            by.at(host, port)
        }
        _ => by.at(host.trim_matches(['[', ']']), port),
    }
}

fn invalid_address(node: &Node) -> Fault {
    let at = node.dialer.address();
    Fault::passing(format_args!("{at}: it names a node by no valid address"))
}
