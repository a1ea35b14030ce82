//! The task that publishes a client's nested waits, follows where they lead, and ends a deadlock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};

use super::by_node::{Groups, by_node};
use super::nested::{HoldKey, WaitWhileHolding};
use super::shared::Shared;
use crate::deadlock::{Graph, Link, MAX_LINKS, Suspicion, Verdict};
use crate::engine::{CardChange, LockEvent};
use crate::model::{Error, Name, NestedWait, WaitId};
use crate::protocol::HoldRecord;
use crate::util::{Timestamp, locked, one_line};

/// A wait that is shorter than this costs no request.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// How often it looks for waits that have become long, and reads the cards while it suspects a cycle.
const TICK: Duration = Duration::from_millis(200);
/// How often it reads them otherwise.
const PERIOD: Duration = Duration::from_millis(800);
/// A silent node must not keep the cycles on the others from being found.
const READ_LIMIT: Duration = Duration::from_millis(400);
const READS_IN_FLIGHT: usize = 64;
/// Of a lock with more readers than this, the others are not followed.
const MAX_HOLDERS: u32 = 1024;
/// A card lists its oldest waits.
const MAX_WAITS_PER_CARD: usize = 32;

/// The long waits, by their serial numbers.
type Cases = BTreeMap<u64, (Arc<WaitWhileHolding>, Suspicion)>;

impl Shared {
    /// Runs until it is dropped.
    pub(crate) async fn detect_deadlocks(&self) {
        let (mut cases, mut listed, mut next_reading) =
            (Cases::new(), BTreeSet::new(), Timestamp::START);
        let mut last_serial = 0;
        loop {
            while !locked(&self.nested_waits.registry).is_watched {
                self.nested_waits.has_work.notified().await;
            }
            self.sleep_until(self.now() + TICK).await;
            let has_changed = self.update_cases(&mut cases);
            if !cases.is_empty() && self.now() >= next_reading {
                let started = self.now();
                let graph = self.read_graph(&cases).await;
                let is_suspect = self.review(&mut cases, &graph).await;
                next_reading = if is_suspect {
                    started
                } else {
                    started + PERIOD
                };
                // Also if nothing has changed, since the last cards may have been lost.
                listed = self.list_waits(&cases, listed);
            } else if has_changed {
                listed = self.list_waits(&cases, listed);
            }
            let mut registry = locked(&self.nested_waits.registry);
            let is_quiet = std::mem::replace(&mut last_serial, registry.last_serial) == last_serial;
            registry.is_watched = !(is_quiet && registry.waits.is_empty() && listed.is_empty());
        }
    }

    /// Drops the waits that have ended, and adds those that have become long. Returns whether there were any.
    fn update_cases(&self, cases: &mut Cases) -> bool {
        let (now, before) = (self.now(), cases.len());
        let registry = locked(&self.nested_waits.registry);
        cases.retain(|serial, _| registry.waits.contains_key(serial));
        let kept = cases.len();
        let long = (registry.waits.iter()).filter(|(_, wait)| now - wait.since >= LONG_WAIT);
        for (&serial, wait) in long {
            cases.entry(serial).or_insert_with(|| {
                let client = self.store.client();
                let suspicion = Suspicion::new(NestedWait {
                    id: WaitId { serial, client },
                    key: wait.name.to_string(),
                    want: wait.want,
                    challenge: 0,
                    answers: Vec::new(),
                });
                (wait.clone(), suspicion)
            });
        }
        before != kept || kept != cases.len()
    }

    async fn read_graph(&self, cases: &Cases) -> Graph {
        let mut graph = Graph::default();
        for _ in 0..MAX_LINKS {
            let unread = graph.unread(cases.values().map(|(_, suspicion)| &suspicion.wait));
            let names = unread.iter().filter_map(|key| Name::checked(key).ok());
            let nodes = by_node(&self.store, names).into_iter();
            let found = join_all(nodes.map(|groups| self.read_node(groups))).await;
            // A key that could not be read counts as free.
            unread.iter().for_each(|key| graph.insert(key, Vec::new()));
            (found.into_iter().flatten()).for_each(|(name, holders)| graph.insert(&name, holders));
        }
        graph
    }

    /// The holders of one node's locks, up to the first reading that takes too long.
    async fn read_node(&self, groups: Groups) -> Vec<(Name, Vec<HoldRecord>)> {
        let read = |names: Vec<Name>| async move {
            let found = self.read_holders(names.clone(), MAX_HOLDERS);
            let found = self.before(Some(self.now() + READ_LIMIT), found).await?;
            Some(names.into_iter().zip(found.unwrap_or_default()))
        };
        let reads = stream::iter(groups).map(read);
        let (mut reads, mut found) = (reads.buffer_unordered(READS_IN_FLIGHT), Vec::new());
        while let Some(Some(more)) = reads.next().await {
            found.extend(more);
        }
        found
    }

    /// Returns whether any of them is in a cycle.
    async fn review(&self, cases: &mut Cases, graph: &Graph) -> bool {
        let mut is_suspect = false;
        for (serial, (nested, mut suspicion)) in std::mem::take(cases) {
            // Renewals run on this thread too.
            tokio::task::yield_now().await;
            let (name, hold_id) = (&nested.name, nested.hold_id);
            match suspicion.review(graph) {
                Verdict::Clear => {}
                // Its task may not have run since the engine ended the wait, and must then answer nobody.
                _ if !self.read(|engine| engine.is_waiting(name, hold_id)) => continue,
                Verdict::Suspect => is_suspect = true,
                Verdict::Deadlocked(cycle) => {
                    let links = describe(&cycle);
                    let keys = cycle.iter().map(|link| link.key.to_owned()).collect();
                    let error = Error::deadlock(name, keys, &links);
                    if self.change(|engine| engine.end_wait(name, hold_id, error)) {
                        (self.reporter).lock_event(name, nested.label, LockEvent::Deadlock(links));
                    }
                    continue;
                }
            }
            cases.insert(serial, (nested, suspicion));
        }
        is_suspect
    }

    /// Puts each wait on the cards of what its scope holds, and takes the old ones off those `listed`.
    fn list_waits(&self, cases: &Cases, listed: BTreeSet<HoldKey>) -> BTreeSet<HoldKey> {
        let mut cards = BTreeMap::from_iter(listed.into_iter().map(|hold| (hold, Vec::new())));
        for (nested, suspicion) in cases.values() {
            for hold in &nested.holding {
                let waits = cards.entry(hold.clone()).or_default();
                waits.extend((waits.len() < MAX_WAITS_PER_CARD).then(|| suspicion.wait.clone()));
            }
        }
        let mut listed = BTreeSet::new();
        for ((name, id), waits) in cards {
            listed.extend((!waits.is_empty()).then(|| (name.clone(), id)));
            let update =
                self.change(|engine| engine.change_card(&name, id, CardChange::Waits(waits)));
            _ = update.map(|update| self.publish_card(update));
        }
        listed
    }
}

fn describe(cycle: &[Link]) -> String {
    let link = |Link { key, holder, wait }: &Link| {
        let (site, host) = (
            holder.info.site.as_deref().unwrap_or("a task"),
            &holder.info.host,
        );
        let who = format!("{site} in {host}:{}", holder.info.pid);
        format!(
            "{} holds {key:?} and waits for {:?}",
            one_line(&who),
            wait.key
        )
    };
    // The scope that gives way comes first.
    let (others, own) = cycle.split_at(cycle.len().saturating_sub(1));
    Vec::from_iter(own.iter().chain(others).map(link)).join("; ")
}
