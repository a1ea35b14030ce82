//! Sending the batches for one node of a Cluster as one pipeline.
//!
//! Each hash slot needs its own script call. Sent by itself, each would also need its own task, timer
//! and turn at the engine's mutex. Pipelines make 256 tasks on their own keys about 1.6 times as fast.

use std::sync::Arc;

use redis::Value;

use super::Redis;
use super::connection::{Message, Node};
use super::encode::Queues;
use super::shortcut::Reply;
use crate::model::Trust;
use crate::protocol::{Action, Batch, StoreError};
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
            let (connection, trust) = self.shortcut_to(&node, &first.name, batch.sent)?;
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

    /// Gives a reply for each batch.
    pub(crate) async fn execute_pipeline(&self, pipeline: &Pipeline) -> Vec<Reply> {
        let Pipeline { node, batches, .. } = pipeline;
        let mut calls = redis::Pipeline::with_capacity(2 * batches.len());
        let add = |(batch, trust): &(Batch, _)| {
            let before = calls.len();
            self.add_commands(&mut calls, (batch, trust), Queues::Declared);
            calls.len() == before + 2
        };
        let have_two_replies = Vec::from_iter(batches.iter().map(add));
        let patience = self.patience(batches.iter().flat_map(|(batch, _)| &batch.requests));
        let (message, sent) = (Message::Calls(&calls), Timestamp::now());
        let only_on = Some(pipeline.connection);
        let replies = node.commands.send(message, patience, only_on).await;
        let mut replies = replies
            .map(|replies| replies.into_sequence().unwrap_or_default().into_iter())
            .map_err(|failure| node.error(failure));
        let read = |((batch, trust), has_two): (&(Batch, _), bool)| {
            let values = match &mut replies {
                Ok(replies) => {
                    let mut next = || replies.next().unwrap_or(Value::Nil);
                    Ok((next(), has_two.then(next)))
                }
                Err(error) => Err(error.clone()),
            };
            let reply = self.read_reply(node, &batch.requests, trust, values);
            if let Reply::Answered(outcomes) = &reply {
                (node.commands.breaker).record(sent, outcomes, StoreError::is_outage);
            }
            reply
        };
        batches.iter().zip(have_two_replies).map(read).collect()
    }
}
