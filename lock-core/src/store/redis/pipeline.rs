//! Sending the batches for one node of a Cluster as one pipeline.
//!
//! Each hash slot needs its own script call. Sent by itself, each would also need its own task, timer
//! and turn at the engine's mutex.

use std::sync::Arc;

use super::connection::{Message, Node};
use super::encode::{QueueClock, Queues};
use super::{Redis, errors, script};
use crate::model::Trust;
use crate::protocol::{Action, Batch, Outcome, StoreError};
use crate::trust::ConnectionId;
use crate::util::Timestamp;

/// A pipeline is answered whole. With more, the client and the node would wait for each other, and
/// a busy connection could pass for a silent one.
const MAX_REQUESTS: usize = 64;

pub(crate) struct Pipeline {
    node: Arc<Node>,
    connection: ConnectionId,
    /// Each with the trust for what its reply confirms.
    pub(crate) batches: Vec<(Batch, Trust)>,
    requests: usize,
}

impl Pipeline {
    fn takes(&self, batch: &Batch, connection: ConnectionId) -> bool {
        // Renewals wait for nothing else.
        let renews = |batch: &Batch| matches!(batch.requests[0].action, Action::Renew { .. });
        self.connection == connection
            && self.requests + batch.requests.len() <= MAX_REQUESTS
            && renews(&self.batches[0].0) == renews(batch)
    }
}

impl Redis {
    /// Takes out of `batches` those that can go in a pipeline, and keeps their order for each node.
    pub(crate) fn pipelines(&self, batches: &mut Vec<Batch>) -> Vec<Pipeline> {
        let mut pipelines = Vec::new();
        if self.is_cluster() && batches.len() > 1 {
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
        let requests = batch.requests.len();
        match latest.filter(|pipeline| pipeline.takes(&batch, connection)) {
            Some(pipeline) => {
                pipeline.batches.push((batch, trust));
                pipeline.requests += requests;
            }
            None => pipelines.push(Pipeline {
                node,
                connection,
                batches: vec![(batch, trust)],
                requests,
            }),
        }
        Ok(())
    }

    /// The outcomes of each batch, or `None` for one that did not run and must take the usual way.
    pub(crate) async fn execute_pipeline(&self, pipeline: &Pipeline) -> Vec<Option<Vec<Outcome>>> {
        let Pipeline { node, batches, .. } = pipeline;
        let mut calls = redis::Pipeline::with_capacity(batches.len());
        for (Batch { requests, .. }, trust) in batches {
            let script = script::batch(trust.server().is_some());
            let (clock, queues) = (QueueClock::Server, Queues::Declared);
            calls.add_command(self.encoder.batch(script, requests, clock, queues));
        }
        let patience = self.patience(batches.iter().flat_map(|(batch, _)| &batch.requests));
        let (message, sent) = (Message::Calls(&calls), Timestamp::now());
        let only_on = Some(pipeline.connection);
        let replies = node.commands.send(message, patience, only_on).await;
        let mut replies = replies
            .map(|replies| replies.into_sequence().unwrap_or_default().into_iter())
            .map_err(|failure| node.error(failure));
        let outcomes = |(batch, trust): &(Batch, _)| {
            let reply = match &mut replies {
                Ok(replies) => replies.next().ok_or_else(errors::garbled),
                Err(error) => Err(error.clone()),
            };
            let outcomes = self.shortcut_outcomes(node, &batch.requests, trust, reply)?;
            node.commands
                .breaker
                .record(sent, &outcomes, StoreError::is_outage);
            Some(outcomes)
        };
        batches.iter().map(outcomes).collect()
    }
}
