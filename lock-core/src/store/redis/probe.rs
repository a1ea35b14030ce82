//! What `connect` finds out about the servers.

use futures_util::future::join_all;
use redis::Value;

use super::connection::{Delivery, Node};
use super::encode::{QueueClock, Queues};
use super::script::BATCH;
use super::{Redis, script};
use crate::protocol::{ClientEvent, StoreError};

impl Redis {
    /// Connects, loads the scripts and proves that they can run. Some nodes of a Cluster may be down.
    pub(crate) async fn check(&self) -> Result<(), StoreError> {
        let primaries = self.deployment.discover().await?;
        let checks: Vec<_> = primaries.iter().map(|node| self.check_node(node)).collect();
        let results = join_all(checks).await;
        let errors = results.iter().filter_map(|result| result.as_ref().err());
        if let Some(worst) = errors.max_by_key(|error| error.severity)
            && (!worst.is_retryable() || results.iter().all(Result::is_err))
        {
            return Err(worst.clone());
        }
        if let Some(warning) = results.into_iter().flatten().flatten().next() {
            (self.log)(warning);
        }
        self.subscriber.first_attempt().await;
        Ok(())
    }

    /// Returns a warning, if the node may evict locks.
    async fn check_node(&self, node: &Node) -> Result<Option<ClientEvent>, StoreError> {
        // Something small comes first: a server that wants a password hangs up on a long command.
        match node.send(&redis::cmd("TIME")).await {
            Err(failure) if matches!(failure.code(), None | Some("NOAUTH")) => {
                return Err(node.error(failure));
            }
            _ => {}
        }
        let loads = script::scripts().map(|script| async move {
            let mut load = redis::cmd("SCRIPT");
            node.send(load.arg("LOAD").arg(script.text)).await
        });
        let memory = async { node.send(redis::cmd("INFO").arg("memory")).await };
        let empty_batch = self
            .encoder
            .batch(&[], QueueClock::Server, Queues::Declared);
        let call = node.call(&BATCH, &empty_batch, Delivery::plain(self.timeout));
        // Only the call must succeed: an ACL may deny the others.
        let (_, memory, call) = tokio::join!(biased; join_all(loads), memory, call);
        call.map_err(|failure| node.error(failure))?;
        let policy = memory.ok().and_then(eviction_policy);
        Ok(policy.map(|policy| ClientEvent::MayEvict {
            server: node.dialer.address(),
            policy,
        }))
    }
}

/// The policy of a server that can evict keys.
fn eviction_policy(memory: Value) -> Option<String> {
    let memory: redis::InfoDict = redis::from_redis_value(memory).ok()?;
    let policy: String = memory.get("maxmemory_policy")?;
    (memory.get::<u64>("maxmemory")? > 0 && policy != "noeviction").then_some(policy)
}
