//! Keeping the beats of a deployment's primaries going, and waiting for a new server.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::{AbortHandle, abortable, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::Redis;
use super::connection::{Deployment, Node};
use crate::model::{Incident, Name, Trust};
use crate::protocol::Notice;
use crate::store::gate::Primary;
use crate::util::Timestamp;

impl Redis {
    /// The primaries that can have locks. With a hash tag in the prefix, a Cluster has only one.
    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        match &*self.deployment {
            Deployment::Single(node) => vec![node.clone()],
            Deployment::Cluster(cluster) if self.encoder.layout.spreads() => cluster.primaries(),
            Deployment::Cluster(_) => self.node_for("any").into_iter().collect(),
        }
    }

    /// Runs until it is dropped.
    pub(super) async fn keep_beating(&self) {
        let cluster = match &*self.deployment {
            Deployment::Single(node) => return node.gate.keep_beating(&self.primary(node)).await,
            Deployment::Cluster(cluster) => cluster,
        };
        let mut beating = HashMap::<String, (Arc<Node>, AbortHandle)>::new();
        let (mut tasks, mut changes) = (FuturesUnordered::new(), cluster.changes());
        loop {
            let primaries = self.primaries();
            let is_gone = |node: &Arc<Node>| !primaries.iter().any(|one| Arc::ptr_eq(one, node));
            for (_, (node, task)) in beating.extract_if(|_, (node, _)| is_gone(node)) {
                task.abort();
                if node.gate.depose() {
                    self.primary(&node).notify(Notice::PrimaryChanged);
                }
            }
            for node in primaries {
                beating.entry(node.dialer.address()).or_insert_with(|| {
                    let primary = self.primary(&node);
                    let beats = async move { primary.node.gate.keep_beating(&primary).await };
                    let (task, handle) = abortable(beats);
                    tasks.push(task);
                    (node, handle)
                });
            }
            tokio::select! {
                _ = changes.changed() => {}
                Some(_) = tasks.next() => {}
            }
        }
    }

    /// The trust of a grant that was pushed for the lock `name`, if it can have any.
    pub(crate) fn trust_in_push(&self, name: &Name) -> Option<Trust> {
        let node = self.node_for(name).ok()?;
        self.trust_at_once(&node, node.commands.id(), name, Timestamp::now())
    }

    /// When the grace ends, if it is one of primaries that have all just started.
    pub(crate) fn new_until(&self) -> Option<Timestamp> {
        let primaries = self.primaries();
        let graces = primaries.iter().filter_map(|node| node.gate.grace());
        let of_starts = graces
            .filter(|grace| matches!(grace.incident, Incident::Started | Incident::Restarted));
        let are_all_new = primaries.len() == 1 || primaries.iter().all(|node| node.gate.is_young());
        of_starts
            .map(|grace| grace.ends)
            .max()
            .filter(|_| are_all_new)
    }

    /// Sends each primary a beat. Its failure is for the first acquire to report.
    pub(super) async fn beat_once(&self) {
        let primaries = self.primaries();
        let guarded = primaries.iter().filter(|node| node.gate.is_guarded());
        let beat = async |node: &Arc<Node>| drop(node.gate.refresh(&self.primary(node)).await);
        join_all(Vec::from_iter(guarded.map(beat))).await;
    }

    /// The `run_id` of a quorum's server.
    pub(crate) fn run_id(&self) -> Option<String> {
        self.primaries().first()?.gate.server()
    }
}
