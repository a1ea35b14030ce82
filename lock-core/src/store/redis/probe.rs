//! What `connect` finds out about the servers.

use std::sync::Arc;

use futures_util::future::join_all;
use redis::Value;

use super::connection::{Dialer, Node};
use super::primary::info_denied;
use super::script::{IDENTIFY, PROBE, PUBLISH};
use super::{Redis, errors, info, script};
use crate::protocol::{ClientEvent, Fault, Severity, StoreError};
use crate::store::batcher::Shard;

/// No exclusive lock can be taken, renewed and released without these. The others are for queues,
/// groups and `inspect`, which not every program uses.
const ESSENTIAL: [&str; 10] = [
    "TIME",
    "SET",
    "EXISTS",
    "TYPE",
    "PTTL",
    "PEXPIRE",
    "DEL",
    "HSET",
    "HDEL",
    "HRANDFIELD",
];
/// A user that is denied just these is meant only to inspect locks.
const WRITES: [&str; 9] = [
    "SET",
    "PEXPIRE",
    "DEL",
    "UNLINK",
    "HSET",
    "HDEL",
    "ZADD",
    "ZREM",
    "ZREMRANGEBYSCORE",
];

/// What was found out about one node.
struct Findings {
    eviction: Option<ClientEvent>,
    denial: Option<Denial>,
}

struct Denial {
    error: StoreError,
    stops_every_lock: bool,
}

impl Redis {
    /// Connects, and proves that the scripts can run. Some nodes of a Cluster may be down,
    /// or deny commands: the locks on the others still work.
    pub(crate) async fn check(&self) -> Result<(), StoreError> {
        let primaries = self.deployment.discover().await?;
        let check = |node| Some(self.check_node(node, self.shard_on(node)?));
        let checks: Vec<_> = primaries.iter().filter_map(check).collect();
        let results = join_all(checks).await;
        let errors = results.iter().filter_map(|result| result.as_ref().err());
        if let Some(worst) = errors.max_by_key(|error| error.severity)
            && (!worst.is_retryable() || results.iter().all(Result::is_err))
        {
            return Err(worst.clone());
        }
        let findings = results.into_iter().flatten();
        let (evictions, denials): (Vec<_>, Vec<_>) =
            findings.map(|node| (node.eviction, node.denial)).unzip();
        let is_useless = |node: &Option<Denial>| node.as_ref().is_some_and(|d| d.stops_every_lock);
        let none_works = denials.iter().all(is_useless);
        // The nodes of a Cluster are mostly set up alike, so one warning of each sort will do.
        match denials.into_iter().flatten().next() {
            Some(denial) if none_works => return Err(denial.error),
            Some(denial) => (self.log)(ClientEvent::PartlyDenied(denial.error)),
            None => {}
        }
        if let Some(warning) = evictions.into_iter().flatten().next() {
            (self.log)(warning);
        }
        tokio::join!(self.beat_once(), self.check_notices());
        Ok(())
    }

    /// A release hides the refusal of its notice, so nothing else would tell why waiters are slow.
    async fn check_notices(&self) {
        let Some(channel) = self.subscriber.first_attempt().await else {
            return;
        };
        let name = "probe";
        let key = self.encoder.layout.probe_key(self.shard_of(name));
        let call = PUBLISH.call((1, key, channel));
        if let Ok(node) = self.node_for(name)
            && let Ok(Value::BulkString(refusal)) = self.run_on(&node, &PUBLISH, &call).await
        {
            let refusal = String::from_utf8_lossy(&refusal);
            let error = StoreError::transient(format_args!("a script cannot publish: {refusal}"));
            (self.log)(ClientEvent::NoNotices(error.at(node.dialer.address())));
        }
    }

    /// Whether `key` with different endings leads to different servers.
    async fn spreads_keys(&self, node: &Arc<Node>, key: &[u8]) -> bool {
        let identify = async |ending: u8| {
            let call = IDENTIFY.call((1, [key, &[ending]].concat()));
            match self.run_on(node, &IDENTIFY, &call).await {
                Ok(Value::BulkString(run_id)) => Some(run_id),
                _ => None,
            }
        };
        // The first also finds out whether there is any point, and has the script cached.
        let Some(first) = identify(b'0').await else {
            return false;
        };
        let others = join_all(Vec::from_iter((b'a'..=b'p').map(identify))).await;
        others.into_iter().flatten().any(|other| other != first)
    }

    async fn check_node(&self, node: &Arc<Node>, shard: Shard) -> Result<Findings, StoreError> {
        let policy = if node.dialer.is_proxy() {
            // A proxy may hang up on any command but a script call, so these get their own connection.
            let dialer = Dialer::fixed(node.dialer.server().await?);
            let spare = Node::new(dialer, self.timeout, self.rules, &Arc::default());
            prepare(&spare).await.unwrap_or_default()
        } else {
            prepare(node).await?
        };
        let key = self.encoder.layout.probe_key(shard);
        Ok(Findings {
            eviction: policy.map(|policy| ClientEvent::MayEvict {
                server: node.dialer.address(),
                policy,
            }),
            denial: self.probe(node, &key).await?,
        })
    }

    async fn probe(&self, node: &Arc<Node>, key: &[u8]) -> Result<Option<Denial>, StoreError> {
        let keyless = async || self.run_on(node, &PROBE, &PROBE.call(0)).await;
        let denial = match self.run_on(node, &PROBE, &PROBE.call((1, key))).await {
            Ok(reply) => judge(node, reply)?,
            // The user's patterns may be narrower than the prefix, and still cover its locks.
            Err(error) if error.fault == Fault::KeyDenied => {
                let time = keyless().await.and_then(|reply| judge(node, reply));
                time.ok().flatten().or(Some(Denial {
                    error,
                    stops_every_lock: false,
                }))
            }
            // A server that has no scripts, such as a sentinel, quotes the key in saying so.
            Err(error) if error.fault == Fault::Unreadable => {
                return Err(keyless().await.err().unwrap_or(error));
            }
            Err(error) => return Err(error),
        };
        if self.encoder.layout.is_sharded() {
            return Ok(denial);
        }
        // A proxy would send a batch of locks to the shard of the first, where the others look free.
        match keyless().await {
            Ok(_) if self.spreads_keys(node, key).await => {
                let error = StoreError::transient("different keys lead to different servers");
                Err(errors::routes_by_key(&error.at(node.dialer.address())))
            }
            Ok(_) => Ok(denial),
            Err(error) if error.severity == Severity::Transient => Err(error),
            Err(error) => Err(errors::routes_by_key(&error)),
        }
    }

    /// A shard that `node` serves. There is none if the prefix keeps all locks on another node.
    pub(super) fn shard_on(&self, node: &Arc<Node>) -> Option<Shard> {
        let is_here = |name: &String| {
            let owner = self.node_for(name);
            owner.is_ok_and(|owner| Arc::ptr_eq(&owner, node))
        };
        let layout = &self.encoder.layout;
        let name = layout.name_in_each_slot().find(is_here)?;
        Some(layout.shard_of(&name))
    }
}

/// Loads the scripts that this client expects to call, and returns the policy of a server that can
/// evict keys. An ACL may deny both, unless there is a grace.
async fn prepare(node: &Node) -> Result<Option<String>, StoreError> {
    // Something small comes first: a server that wants a password hangs up on a long command.
    match node.send(&redis::cmd("TIME")).await {
        Err(failure) if matches!(failure.code(), None | Some("NOAUTH")) => {
            return Err(node.error(failure));
        }
        _ => {}
    }
    // No others: Lua's garbage collector walks every cached script, which slows all calls.
    let load = async |text| node.send(redis::cmd("SCRIPT").arg("LOAD").arg(text)).await;
    let batch = script::batch(node.gate.is_guarded());
    let memory = async { node.send(redis::cmd("INFO").arg("memory")).await };
    let (_, _, memory) = tokio::join!(load(batch.text), load(PROBE.text), memory);
    match memory {
        Err(denial) if denial.code() == Some("NOPERM") && !node.gate.rules().grace.is_zero() => {
            Err(info_denied(node))
        }
        memory => Ok(memory.ok().as_ref().and_then(info::eviction_policy)),
    }
}

/// Reads the reply of `probe.lua`.
fn judge(node: &Node, reply: Value) -> Result<Option<Denial>, StoreError> {
    let mut refused: Vec<(String, String)> = errors::parse_reply(reply)?;
    refused.retain(|(command, error)| command == "TIME" || errors::refuses_a_command(error));
    let Some((first, cause)) = refused.first() else {
        return Ok(None);
    };
    let commands = Vec::from_iter(refused.iter().map(|(command, _)| command.as_str()));
    let advice = match first.as_str() {
        "TIME" => {
            "leases, queues and fencing tokens need the server's clock, since the clocks of \
             clients disagree; allow +time, or use a service that lets scripts call TIME"
        }
        _ => "locks need Redis 6.2 or later, and an ACL that allows these commands",
    };
    let text = format!(
        "scripts may not call {} ({cause}); {advice}",
        commands.join(", ")
    );
    let is_essential = |command| ESSENTIAL.contains(command);
    Ok(Some(Denial {
        error: StoreError::new(Severity::Rejected, text).at(node.dialer.address()),
        stops_every_lock: commands != WRITES && commands.iter().any(is_essential),
    }))
}
