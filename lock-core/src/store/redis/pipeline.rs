//! Sending the batches for one node of a Cluster as one pipeline.
//!
//! Each hash slot needs its own script call. Sent by itself, each would also need its own task, timer
//! and turn at the engine's mutex.

use std::sync::Arc;

use redis::Value;

use super::connection::{Deployment, Message, Node};
use super::encode::{QueueClock, Queues};
use super::{Redis, errors, script};
use crate::model::Trust;
use crate::protocol::{Batch, Outcome};
use crate::trust::ConnectionId;
use crate::util::Timestamp;

/// With more, the node would wait while the client encodes, and the client while the node works.
const MAX_CALLS: usize = 64;

pub(crate) struct Pipeline {
    node: Arc<Node>,
    connection: ConnectionId,
    pub(crate) batches: Vec<Batch>,
    /// One for each batch.
    trusts: Vec<Trust>,
}

impl Redis {
    /// Takes out of `batches` those that can go in a pipeline, and keeps their order for each node.
    pub(crate) fn pipelines(&self, batches: &mut Vec<Batch>) -> Vec<Pipeline> {
        let mut pipelines = Vec::new();
        if matches!(*self.deployment, Deployment::Cluster(_)) && batches.len() > 1 {
            let left_out = |batch| self.add_to(&mut pipelines, batch).err();
            *batches = batches.drain(..).filter_map(left_out).collect();
        }
        pipelines
    }

    fn add_to(&self, pipelines: &mut Vec<Pipeline>, batch: Batch) -> Result<(), Batch> {
        let way = batch.requests.first().and_then(|first| {
            let node = self.node_for(&first.name).ok()?;
            let connection = self.sound_connection(&node)?;
            let trust = self.trust_at_once(&node, Some(connection), &first.name, batch.sent)?;
            Some((node, connection, trust))
        });
        let Some((node, connection, trust)) = way else {
            return Err(batch);
        };
        let latest = (pipelines.iter_mut()).rfind(|pipeline| Arc::ptr_eq(&pipeline.node, &node));
        match latest.filter(|it| it.batches.len() < MAX_CALLS && it.connection == connection) {
            Some(pipeline) => {
                pipeline.batches.push(batch);
                pipeline.trusts.push(trust);
            }
            None => pipelines.push(Pipeline {
                node,
                connection,
                batches: vec![batch],
                trusts: vec![trust],
            }),
        }
        Ok(())
    }

    /// The outcomes of each batch, or `None` for one that did not run and must take the usual way.
    pub(crate) async fn execute_pipeline(&self, pipeline: &Pipeline) -> Vec<Option<Vec<Outcome>>> {
        let Pipeline { node, batches, .. } = pipeline;
        let parts = || batches.iter().zip(&pipeline.trusts);
        let mut calls = redis::Pipeline::with_capacity(batches.len());
        for (Batch { requests, .. }, trust) in parts() {
            let script = script::batch(trust.server().is_some());
            let (clock, queues) = (QueueClock::Server, Queues::Declared);
            calls.add_command(self.encoder.batch(script, requests, clock, queues));
        }
        let patience = self.patience(batches.iter().flat_map(|batch| &batch.requests));
        let (message, sent) = (Message::Calls(&calls), Timestamp::now());
        let replies = node
            .commands
            .send(message, patience, Some(pipeline.connection));
        let mut replies = match replies.await.map_err(|failure| node.error(failure)) {
            Ok(replies) => Ok(Value::into_sequence(replies)
                .unwrap_or_default()
                .into_iter()),
            Err(error) if error.is_the_gates() => Err(error),
            Err(error) => {
                node.commands.breaker.record_failure(sent, &error);
                Err(error)
            }
        };
        let outcomes = |(batch, trust): (&Batch, _)| {
            let reply = match &mut replies {
                Ok(replies) => replies.next().ok_or_else(errors::garbled),
                Err(error) => Err(error.clone()),
            };
            self.shortcut_outcomes(node, &batch.requests, trust, reply)
        };
        parts().map(outcomes).collect()
    }
}
