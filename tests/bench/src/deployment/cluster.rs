//! Brings a new Cluster to the state of one that has been in use.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use lock_core::Client;
use lock_tests::Cluster;
use redis::cluster_routing::Slot;

const SLOTS: usize = 16_384;

/// Takes a lock in every slot. The first in a slot's life makes its token counter, in further calls.
#[tokio::main]
pub async fn use_every_slot(cluster: &Cluster) -> Result<()> {
    let mut names = HashMap::new();
    let mut tags = (0..).map(|number| format!("{{{number}}}"));
    while let Some(name) = tags.next().filter(|_| names.len() < SLOTS) {
        names.insert(Slot::for_key(&name), name);
    }
    let client = Client::connect(&cluster.bare_url()).await?;
    let locks = stream::iter(names.into_values()).map(|name| Ok(client.lock(name).wait_forever()));
    let cycles = locks.try_for_each_concurrent(256, async |lock| lock.run(async |_| ()).await);
    cycles.await?;
    client.close(Duration::ZERO).await;
    Ok(())
}
