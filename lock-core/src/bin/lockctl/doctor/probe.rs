//! The ACL check: taking a lock that nobody else uses, in the ways that an application would.

use std::time::Duration;

use lock_core::__private::Node;
use lock_core::{Client, Lock};

use super::finding::Finding;
use crate::connect::Target;
use crate::exit::{Exit, Failure};

/// How long the probe stays if its release is denied.
const LEASE: Duration = Duration::from_secs(10);
/// Long enough to join the queue.
const RIVAL_WAIT: Duration = Duration::from_millis(50);
/// Enough hash tags to hit a node that has a single slot.
const TAGS: u32 = 200_000;

/// Words of the library's errors that point to something other than an ACL, and what to do then.
const REMEDIES: [(&str, &str); 6] = [
    (
        "scripts may not call TIME",
        "Locks will fail: they need the server's clock. Allow +time. If the service itself keeps \
         TIME from scripts, it cannot hold locks.",
    ),
    (
        "sharded_endpoint()",
        "Locks will fail. If this is a proxy in front of shards, use --sharded-endpoint, and \
         sharded_endpoint() in every client. For a Cluster, use a redis+cluster:// URL.",
    ),
    (
        OTHER_HASH_TAGS,
        "Locks will fail. Take the braces out of the prefix, or use a database with the Redis \
         hashing policy.",
    ),
    (
        "script_check_enable",
        "Locks will fail until the instance's parameter script_check_enable is 0.",
    ),
    (
        "the token counter",
        "Locks will fail until that key is deleted. Tokens then go on from the server's clock.",
    ),
    (
        "unknown command 'WAIT'",
        "Locks will fail: this server has no WAIT, so no client can require replicas.",
    ),
];
const OTHER_HASH_TAGS: &str = "reads hash tags unlike";

/// A name that lives on this Cluster node. There is none if the prefix pins all locks to another.
pub fn name_on(node: &Node, prefix: &str, id: &str) -> Option<String> {
    // The same tag each time, as every slot that is used keeps a token counter.
    (0..TAGS)
        .map(|tag| format!("{{{tag}}}{id}"))
        .find(|name| node.owns(&format!("{prefix}{name}")))
}

/// Fails only for wrong options, which are no finding about the server.
pub async fn check(target: &Target, name: &str) -> Result<Finding, Failure> {
    let Err(failure) = probe(target, name).await else {
        let found = "a probe lock was taken, re-entered, renewed, awaited and released";
        return Ok(Finding::about("acl", found).ok("This user may use locks under this prefix."));
    };
    let finding = Finding::about("acl", &failure.message);
    let remedy = REMEDIES
        .iter()
        .find(|(sign, _)| failure.message.contains(sign));
    if let Some((_, remedy)) = remedy {
        return Ok(finding.danger(remedy));
    }
    Ok(match failure.exit {
        Exit::Invalid => return Err(failure),
        Exit::Rejected => finding.danger(
            "Locks will fail. The user needs the keys under the prefix, and \
             +@read +@write +@scripting +time.",
        ),
        _ => {
            finding.danger("A lock could not be taken and kept just now, so applications fail too.")
        }
    })
}

/// Finds a proxy on which only names with braces fail.
pub async fn check_hash_tags(target: &Target, id: &str) -> Option<Finding> {
    let failure = probe(target, &format!("{{0}}{id}")).await.err()?;
    failure.message.contains(OTHER_HASH_TAGS).then(|| {
        Finding::about("hash-tags", &failure.message)
            .warning("A lock whose name has braces will be refused. Other names work.")
    })
}

async fn probe(target: &Target, name: &str) -> Result<(), Failure> {
    let (holder, rival) = tokio::try_join!(target.client(), target.client())?;
    let lock = |client: &Client| client.lock(name).lease(LEASE);
    let result = async {
        let rival = lock(&rival).wait(RIVAL_WAIT);
        exercise(lock(&holder).wait(target.timeout), &rival).await?;
        if !target.redisson_compatible {
            exercise(lock(&holder).wait(target.timeout).shared(), &rival).await?;
        }
        Ok(())
    }
    .await;
    tokio::join!(holder.close(Duration::ZERO), rival.close(Duration::ZERO));
    result
}

async fn exercise(lock: Lock, rival: &Lock) -> Result<(), Failure> {
    let guard = lock.acquire().await?;
    guard.reenter().await?.release().await?;
    guard.extend(LEASE).await?;
    match rival.acquire().await {
        Err(lock_core::Error::Busy { .. }) => Ok(guard.release().await?),
        Err(error) => Err(error.into()),
        Ok(_) => Err(Failure::new(
            Exit::Lost,
            "two clients held the probe lock at once",
        )),
    }
}
