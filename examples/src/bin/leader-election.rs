//! How to elect a leader: whoever holds the lock leads, and its fencing token is the term.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lock_core::{Client, Error, Held};
use private_redis::PrivateRedis;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{sleep, timeout};

const KEY: &str = "leader";
/// The longest that the group goes without a leader after one dies.
const LEASE: Duration = Duration::from_secs(3);

/// A node's number and its hold on the office.
type Leader = (usize, Held);

/// Stands for election until the client is closed.
async fn campaign(node: usize, client: Client, elected: UnboundedSender<Leader>) -> Result<()> {
    let office = client.lock(KEY).lease(LEASE).wait_forever();
    loop {
        match office.run(|held| lead((node, held), &elected)).await {
            // `run` has already cancelled the leader's work.
            Err(Error::Lost { .. }) => println!("node {node} stopped leading"),
            Err(Error::Closed { .. }) => return Ok(()),
            outcome => outcome??,
        }
    }
}

/// The leader's work. It should send its token and its id with each read and write, and stores
/// should admit only a greater token, or the same token with the same id. A leader may be paused,
/// or deposed, a while before it notices, and two primaries can each elect one for the same term.
async fn lead(leader: Leader, elected: &UnboundedSender<Leader>) -> Result<()> {
    println!("node {} leads in term {}", leader.0, leader.1.token());
    elected.send(leader).ok().context("nobody is listening")?;
    loop {
        sleep(Duration::from_secs(1)).await;
    }
}

async fn next_leader(elections: &mut UnboundedReceiver<Leader>) -> Result<Leader> {
    let elected = timeout(LEASE * 10, elections.recv()).await;
    elected.ok().flatten().context("nobody was elected")
}

#[tokio::main]
async fn main() -> Result<()> {
    let redis = PrivateRedis::start()?;
    let (elected, mut elections) = mpsc::unbounded_channel();
    let (mut clients, mut campaigns) = (Vec::new(), Vec::new());
    for node in 0..3 {
        let client = Client::connect(&redis.url()).await?;
        campaigns.push(tokio::spawn(campaign(
            node,
            client.clone(),
            elected.clone(),
        )));
        clients.push(client);
    }

    // The first leader shuts down, and another takes over.
    let (node, first) = next_leader(&mut elections).await?;
    clients[node].close(Duration::ZERO).await;
    let (successor, second) = next_leader(&mut elections).await?;
    ensure!(successor != node && !first.is_held(), "two leaders at once");

    // An operator deposes the second, which finds out at its next renewal and stands again.
    clients[successor].force_release(KEY).await?;
    let noticed = timeout(LEASE * 10, second.lost()).await;
    noticed.context("the deposed leader never noticed")?;
    let (_, third) = next_leader(&mut elections).await?;

    let terms = [first, second, third].map(|held| held.token());
    ensure!(
        terms.is_sorted_by(|a, b| a < b),
        "terms must grow: {terms:?}"
    );
    for (client, campaign) in clients.iter().zip(campaigns) {
        client.close(Duration::ZERO).await;
        campaign.await??;
    }
    println!("each of {} terms was greater than the last", terms.len());
    Ok(())
}
