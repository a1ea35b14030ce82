//! Which node of a Cluster serves which hash slot.
//!
//! The `redis` crate's Cluster client is not used for commands: it resends and reorders them, sends
//! ASKING apart from its call, and runs the program's logger on the thread that renews.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::select_ok;
use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::Value;
use tokio::sync::{Notify, watch};

use super::dialer::Dialer;
use super::node::Node;
use super::server::{Server, UNKNOWN_HOST};
use crate::model::Settings;
use crate::protocol::StoreError;
use crate::store::redis::info;
use crate::store::redis::slots::{SLOT_COUNT, slot_of};
use crate::trust::{Membership, Rules};
use crate::util::locked;

/// The slots are looked up no more often than this.
const REFRESH_PAUSE: Duration = Duration::from_millis(200);
/// How often a subscriber makes sure that its node is still a primary of the Cluster.
const MEMBERSHIP_CHECK: Duration = Duration::from_secs(3);
/// How many nodes are asked at first, since any of them may be silent.
const SAMPLE: usize = 3;

pub(crate) struct Cluster {
    /// The nodes in the URL.
    seeds: Vec<Arc<Node>>,
    timeout: Duration,
    rules: Rules,
    /// The first range that has a slot gives its owner.
    owners: Mutex<Vec<(RangeInclusive<u16>, Arc<Node>)>>,
    /// Each slot's owner, as announced, when they last all had one.
    former_owners: Mutex<Vec<(RangeInclusive<u16>, String)>>,
    /// Replicas, and nodes that took a redirect without owning any slot yet.
    others: Mutex<Vec<Arc<Node>>>,
    /// Told when the owners may have changed.
    stale: Arc<Notify>,
    /// Told once they have been looked up again.
    changes: watch::Sender<()>,
    rotation: AtomicUsize,
}

impl Cluster {
    pub(crate) fn new(seeds: Vec<Server>, settings: &Settings) -> Self {
        let (stale, timeout) = (Arc::default(), settings.timeout);
        let rules = Rules::new(settings);
        let node = |seed| Node::new(Dialer::fixed(seed), timeout, rules, &stale);
        Self {
            rotation: AtomicUsize::new(fastrand::u16(..).into()),
            seeds: seeds.into_iter().map(node).collect(),
            owners: Mutex::default(),
            former_owners: Mutex::default(),
            others: Mutex::default(),
            changes: watch::Sender::new(()),
            timeout,
            rules,
            stale,
        }
    }

    pub(crate) fn owner_of(&self, key: &str) -> Result<Arc<Node>, StoreError> {
        self.owner_of_slot(slot_of(key)).ok_or_else(|| {
            self.suspect_change();
            StoreError::transient("no node of the Cluster serves its hash slot")
        })
    }

    fn owner_of_slot(&self, slot: u16) -> Option<Arc<Node>> {
        let owners = locked(&self.owners);
        let owner = owners.iter().find(|(slots, _)| slots.contains(&slot));
        owner.map(|(_, node)| node.clone())
    }

    pub(crate) fn is_served_by(&self, slot: u16, node: &Arc<Node>) -> bool {
        (self.owner_of_slot(slot)).is_some_and(|owner| Arc::ptr_eq(&owner, node))
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Reads `node`'s own reply to CLUSTER SLOTS. Also gives the number of its replicas.
    pub(crate) async fn membership(
        &self,
        node: &Node,
        reply: Value,
    ) -> Result<(Membership, usize), StoreError> {
        let (mut membership, mut replicas) = (Membership::default(), 0);
        let (address, mut covered) = (node.dialer.address(), 0);
        for (slots, primary, its_replicas) in read_slots(node, reply).await? {
            let is_known = |slot: &u16| {
                let owner = self.owner_of_slot(*slot);
                owner.is_some_and(|owner| owner.dialer.address() == primary.address())
            };
            if !(is_known(slots.start()) && is_known(slots.end())) {
                self.suspect_change();
            }
            covered += slots.len();
            if primary.address() == address {
                replicas = its_replicas.len();
                membership.slots.push(slots);
            } else {
                membership
                    .peers
                    .push(info::word(&primary.announced_address()));
            }
        }
        membership.slots.sort_by_key(|slots| *slots.start());
        membership.peers.sort();
        membership.peers.dedup();
        membership.is_complete = covered == SLOT_COUNT;
        Ok((membership, replicas))
    }

    /// The primary that the Cluster announces at `address`.
    pub(crate) fn announced_primary(&self, address: &str) -> Option<Arc<Node>> {
        (self.primaries().into_iter()).find(|node| node.dialer.announced_address() == address)
    }

    /// How many primaries name `node` as one when asked afresh, and how many there are.
    pub(crate) async fn vote(&self, node: &Node, limit: Duration) -> (usize, usize) {
        let (primaries, address) = (self.primaries(), node.dialer.address());
        let mut answers = FuturesUnordered::new();
        primaries
            .iter()
            .for_each(|primary| answers.push(ask_slots(primary)));
        let mut yes = 0;
        let count = async {
            while yes <= primaries.len() / 2
                && let Some(answer) = answers.next().await
            {
                let mut owners = answer.unwrap_or_default().into_iter();
                yes += usize::from(owners.any(|(_, owner, _)| owner.address() == address));
            }
        };
        let _ = tokio::time::timeout(limit, count).await;
        (yes, primaries.len())
    }

    pub(crate) fn primaries(&self) -> Vec<Arc<Node>> {
        distinct(locked(&self.owners).iter().map(|(_, node)| node))
    }

    /// Every known node, so that the Cluster is found also after those in the URL have gone.
    pub(crate) fn nodes(&self) -> Vec<Arc<Node>> {
        let (primaries, others) = (self.primaries(), locked(&self.others));
        distinct(self.seeds.iter().chain(&primaries).chain(others.iter()))
    }

    /// Each primary in turn, once any is known.
    pub(crate) async fn next_primary(&self) -> Arc<Node> {
        let mut changes = self.changes();
        loop {
            let primaries = self.primaries();
            let turn = self.rotation.fetch_add(1, Relaxed);
            match turn.checked_rem(primaries.len()) {
                Some(index) => return primaries[index].clone(),
                None => drop(changes.changed().await),
            }
        }
    }

    /// Resolves once `node` is no primary. One that was removed from the Cluster may go on answering,
    /// and no request need ever show that, so another node is asked.
    pub(crate) async fn departure_of(&self, node: &Node) {
        let address = node.dialer.address();
        loop {
            tokio::time::sleep(MEMBERSHIP_CHECK).await;
            let mut others = self.primaries();
            let Some(own) = others
                .iter()
                .position(|other| other.dialer.address() == address)
            else {
                return;
            };
            let own = others.swap_remove(own);
            let witness = fastrand::choice(others).unwrap_or(own);
            let is_owner = |(_, primary, _): &SlotRange| primary.address() == address;
            if !ask_slots(&witness)
                .await
                .is_ok_and(|ranges| ranges.iter().any(is_owner))
            {
                self.suspect_change();
            }
        }
    }

    /// The node that `from` named in a MOVED or an ASK, as `host:port`.
    pub(crate) async fn redirected(&self, from: &Node, to: &str) -> Result<Arc<Node>, StoreError> {
        let (host, port) = to.rsplit_once(':').unwrap_or_default();
        let port = port.parse().map_err(|_| invalid_address(from))?;
        let server = from.dialer.server().await?.at(host, port)?;
        let mut known = self.nodes();
        let count = known.len();
        let node = self.find_or_add(&mut known, server);
        locked(&self.others).extend(known.drain(count..));
        Ok(node)
    }

    pub(crate) fn record_move(&self, slot: u16, to: &Arc<Node>) {
        self.name_former_owners(&(slot..=slot), to);
        let mut owners = locked(&self.owners);
        owners.retain(|(slots, _)| *slots != (slot..=slot));
        owners.insert(0, (slot..=slot, to.clone()));
        self.changes.send_replace(());
        self.suspect_change();
    }

    pub(crate) fn suspect_change(&self) {
        self.stale.notify_one();
    }

    /// Runs until it is dropped.
    pub(crate) async fn follow(&self) {
        loop {
            self.stale.notified().await;
            // The requests that fail meanwhile report the cause, and ask for the next refresh.
            let _ = self.refresh().await;
            tokio::time::sleep(REFRESH_PAUSE).await;
        }
    }

    /// Asks who owns the slots. A node that fails, and a seed, which may be another name for it, are
    /// asked last: they may be cut off, and behind the times.
    pub(crate) async fn refresh(&self) -> Result<(), StoreError> {
        let sample = |mut nodes: Vec<Arc<Node>>| {
            nodes.retain(|node| !node.commands.breaker.is_failing());
            fastrand::shuffle(&mut nodes);
            nodes.truncate(SAMPLE);
            nodes
        };
        let (mut known, others) = (self.nodes(), locked(&self.others).clone());
        let mut answer = first_answer(&sample(self.primaries())).await;
        for nodes in [&sample(others), &known] {
            if answer.is_err() {
                answer = first_answer(nodes).await;
            }
        }
        let mut node = |server| self.find_or_add(&mut known, server);
        let (mut owners, mut others) = (Vec::new(), Vec::new());
        for (slots, primary, replicas) in answer? {
            owners.push((slots, node(primary)));
            others.extend(replicas.into_iter().map(&mut node));
        }
        owners
            .iter()
            .for_each(|(slots, node)| self.name_former_owners(slots, node));
        if owners.iter().map(|(slots, _)| slots.len()).sum::<usize>() == SLOT_COUNT {
            let announced = |(slots, node): &(RangeInclusive<u16>, Arc<Node>)| {
                (slots.clone(), node.dialer.announced_address())
            };
            *locked(&self.former_owners) = owners.iter().map(announced).collect();
        }
        *locked(&self.owners) = owners;
        *locked(&self.others) = distinct(others.iter());
        self.changes.send_replace(());
        Ok(())
    }

    /// A node that had no slots of ours has no marker, which would tell whom it has got them from.
    fn name_former_owners(&self, slots: &RangeInclusive<u16>, node: &Node) {
        let address = node.dialer.announced_address();
        for (former_slots, owner) in locked(&self.former_owners).iter() {
            if former_slots.start() <= slots.end()
                && slots.start() <= former_slots.end()
                && *owner != address
            {
                node.gate.add_former_owner(owner);
            }
        }
    }

    fn find_or_add(&self, known: &mut Vec<Arc<Node>>, server: Server) -> Arc<Node> {
        let address = server.address();
        if let Some(node) = known.iter().find(|node| node.dialer.address() == address) {
            return node.clone();
        }
        let node = Node::new(Dialer::fixed(server), self.timeout, self.rules, &self.stale);
        known.push(node.clone());
        node
    }
}

fn distinct<'a>(nodes: impl Iterator<Item = &'a Arc<Node>>) -> Vec<Arc<Node>> {
    let by_address = nodes.map(|node| (node.dialer.address(), node.clone()));
    BTreeMap::from_iter(by_address).into_values().collect()
}

/// Some slots, their primary and its replicas.
type SlotRange = (RangeInclusive<u16>, Server, Vec<Server>);

async fn first_answer(nodes: &[Arc<Node>]) -> Result<Vec<SlotRange>, StoreError> {
    if nodes.is_empty() {
        return Err(StoreError::transient("no node is known"));
    }
    let questions: Vec<_> = nodes.iter().map(|node| Box::pin(ask_slots(node))).collect();
    Ok(select_ok(questions).await?.0)
}

async fn ask_slots(node: &Node) -> Result<Vec<SlotRange>, StoreError> {
    let reply = node.send(redis::cmd("CLUSTER").arg("SLOTS")).await;
    let reply = reply.map_err(|failure| node.error(failure).before_sending())?;
    read_slots(node, reply).await
}

async fn read_slots(node: &Node, reply: Value) -> Result<Vec<SlotRange>, StoreError> {
    let asked = node.dialer.server().await?;
    let entries: Vec<Vec<Value>> = redis::from_redis_value(reply).unwrap_or_default();
    if entries.is_empty() {
        return Err(StoreError::transient(
            "no node of the Cluster serves any slot",
        ));
    }
    let ranges = Option::<Vec<_>>::from_iter(entries.iter().map(|entry| slot_range(entry)));
    let ranges = ranges.ok_or_else(|| invalid_address(node))?;
    let listed = ranges
        .iter()
        .flat_map(|(_, primary, replicas)| replicas.iter().chain([primary]));
    let is_alone = BTreeSet::from_iter(listed).len() == 1;
    let server = |(host, port, id): &Listed| match host.as_str() {
        UNKNOWN_HOST if is_alone => asked.at("", *port),
        // It still counts among the primaries, and the slots of the others can be used.
        UNKNOWN_HOST => Ok(asked.at_unknown_host(id.as_deref().unwrap_or_default(), *port)),
        host => asked.at(host, *port),
    };
    let range = |(slots, primary, replicas): &(RangeInclusive<u16>, _, Vec<_>)| {
        Ok((
            slots.clone(),
            server(primary)?,
            replicas.iter().flat_map(server).collect(),
        ))
    };
    ranges.iter().map(range).collect()
}

/// A node's host, port and id, as CLUSTER SLOTS gives them.
type Listed = (String, u16, Option<String>);

/// Reads one entry of the reply to CLUSTER SLOTS. `None` if it is malformed.
fn slot_range(entry: &[Value]) -> Option<(RangeInclusive<u16>, Listed, Vec<Listed>)> {
    let [first, last, primary, replicas @ ..] = entry else {
        return None;
    };
    let number = |value: &Value| redis::from_redis_value_ref::<u16>(value).ok();
    let text = |value: &Value| redis::from_redis_value_ref::<Option<String>>(value).ok();
    let listed = |node: &Value| {
        let [host, port, rest @ ..] = node.as_sequence()? else {
            return None;
        };
        let id = rest.first().and_then(text).flatten();
        Some((text(host)?.unwrap_or_default(), number(port)?, id))
    };
    let replicas = replicas.iter().filter_map(listed).collect();
    Some((number(first)?..=number(last)?, listed(primary)?, replicas))
}

fn invalid_address(node: &Node) -> StoreError {
    let at = node.dialer.address();
    StoreError::transient(format_args!("{at}: it names a node by no valid address"))
}
