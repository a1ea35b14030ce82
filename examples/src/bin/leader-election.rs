//! How to elect a leader: whoever holds the lock leads, its fencing token is the term, and its note
//! tells the followers where it is.
//!
//! It plays through a shutdown, a forced release and an outage. With `--serve` it waits for SIGTERM.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use lock_core::{Client, Error, Held, Watch};
use private_redis::PrivateRedis;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const KEY: &str = "leader";
/// The longest that the group goes without a leader after one dies.
const LEASE: Duration = Duration::from_secs(3);
/// How long requests may go on after a shutdown has begun.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);
/// Requests and watches fail this soon in an outage. A campaign does not.
const OUTAGE_WAIT: Duration = Duration::from_secs(1);
const ADDRESSES: [&str; 3] = ["node-a:8080", "node-b:8080", "node-c:8080"];

/// Stands for election until the client is closed. `wait_forever` outlasts any outage.
async fn campaign(address: &str, client: Client) -> Result<()> {
    let office = client.lock(KEY).note(address).lease(LEASE).wait_forever();
    loop {
        match office.run(|held| lead(address, held, &client)).await {
            // `run` has already cancelled the leader's work.
            Err(Error::Lost { .. }) => println!("{address} was deposed"),
            Err(Error::Closed { .. }) => return Ok(()),
            outcome => outcome?,
        }
    }
}

/// The leader's work. It should send its token and its id with each read and write, and stores
/// should admit only a greater token, or the same token with the same id. A leader may be paused,
/// or deposed, a while before it notices, and two primaries can each elect one for the same term.
async fn lead(address: &str, held: Held, client: &Client) {
    println!("{address} leads in term {}", held.token());
    client.closing().await;
    println!("{address} steps down");
}

/// What a follower does: waits for a new leader, and gives its address and its term.
async fn next_leader(watch: &mut Watch) -> Result<(String, u64)> {
    loop {
        let change = timeout(LEASE * 10, watch.next()).await;
        match change.context("nobody was elected")? {
            Ok(Some(leader)) => {
                return leader
                    .note
                    .zip(leader.token)
                    .context("not one of our nodes");
            }
            Ok(None) | Err(Error::Unavailable { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Starts a request that holds a lock and never finishes.
async fn get_stuck(client: &Client) -> Result<JoinHandle<()>> {
    let guard = client.lock("request").acquire().await?;
    println!("a request is stuck");
    Ok(tokio::spawn(async move {
        if guard.run(|_| std::future::pending::<()>()).await.is_err() {
            println!("gave up on the request");
        }
    }))
}

async fn play(
    redis: &mut PrivateRedis,
    follower: &Client,
    nodes: &HashMap<&str, Client>,
) -> Result<()> {
    let mut watch = follower.watch(KEY);
    let (address, first) = next_leader(&mut watch).await?;
    let leader = nodes.get(&*address).context("an unknown address")?;

    // The first leader shuts down. It steps down at once, however long its requests take.
    let _request = get_stuck(leader).await?;
    let (successor, second) = tokio::select! {
        () = leader.close(Duration::MAX) => bail!("the request was not stuck"),
        elected = next_leader(&mut watch) => elected?,
    };
    ensure!(successor != address, "a closed node leads");

    // An operator deposes the second, which finds out at its next renewal and stands again.
    follower.force_release(KEY).await?;
    let (_, third) = next_leader(&mut watch).await?;

    // Redis is away for longer than a lease and than `outage_wait`. Nobody gives up.
    redis.kill();
    ensure!(matches!(watch.next().await, Err(Error::Unavailable { .. })));
    println!("followers can't reach Redis");
    sleep(LEASE).await;
    redis.restart()?;
    let (address, fourth) = next_leader(&mut watch).await?;
    println!("followers now talk to {address}");

    let terms = [first, second, third, fourth];
    ensure!(
        terms.is_sorted_by(|a, b| a < b),
        "terms must grow: {terms:?}"
    );
    println!("each of {} terms was greater than the last", terms.len());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut sigterm = signal(SignalKind::terminate())?;
    let mut redis = PrivateRedis::start()?;
    let url = redis.throwaway_url();
    let connect = || Client::builder().outage_wait(OUTAGE_WAIT).connect(&url);
    let (follower, mut nodes, mut campaigns) = (connect().await?, HashMap::new(), Vec::new());
    for address in ADDRESSES {
        let client = connect().await?;
        campaigns.push(tokio::spawn(campaign(address, client.clone())));
        nodes.insert(address, client);
    }

    let mut request = None;
    if std::env::args().any(|argument| argument == "--serve") {
        let (address, _) = next_leader(&mut follower.watch(KEY)).await?;
        request = Some(get_stuck(nodes.get(&*address).context("an unknown address")?).await?);
        sigterm.recv().await;
    } else {
        tokio::select! {
            played = play(&mut redis, &follower, &nodes) => played?,
            _ = sigterm.recv() => {}
        }
    }

    // `close` comes first, and does not wait for requests to drain: it is what tells the leader.
    join_all(nodes.values().map(|node| node.close(TIME_TO_FINISH))).await;
    for campaign in campaigns {
        campaign.await??;
    }
    if let Some(request) = request {
        request.await?;
    }
    println!("all nodes have stopped");
    Ok(())
}
