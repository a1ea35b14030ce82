//! The round trips that it takes to acquire many free keys.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;
use lock_core::{Client, Lock};
use lock_tests::{Cluster, Server, delay_line};
use tokio::runtime::Runtime;

use crate::Options;
use crate::deployment::{FAR, outlast_grace, round_trip};
use crate::figures::Spread;
use crate::report::Table;
use crate::stopwatch::Stopwatch;

const FEW_KEYS: u32 = 40;
const MANY_KEYS: u32 = 1_000;

pub fn measure(server: &Server, cluster: &Cluster, options: &Options) -> Result<Table> {
    let _stopwatch = Stopwatch::start("lock_all");
    let runtime = Runtime::new()?;
    let mut rows = Vec::new();
    for (name, scheme, nodes) in [
        ("One server", "redis", slice::from_ref(server)),
        ("Cluster", "redis+cluster", cluster.servers()),
    ] {
        nodes.iter().for_each(outlast_grace);
        let (client, link) = runtime.block_on(connect_through_links(scheme, nodes))?;
        // This opens the connections and loads the scripts.
        runtime.block_on(time_acquire(&lock_all(&client, FEW_KEYS).wait_forever()))?;
        for keys in [FEW_KEYS, MANY_KEYS] {
            let trips = |lock| round_trips(&runtime, &lock, link, options.rounds);
            let waiting = trips(lock_all(&client, keys).wait_forever())?;
            let mut row = vec![name.into(), keys.to_string(), waiting.to_string()];
            // Across slots, a zero wait goes key by key, which would take 10 s a run.
            if keys == FEW_KEYS || nodes.len() == 1 {
                row.push(trips(lock_all(&client, keys).wait(Duration::ZERO))?.to_string());
            }
            rows.push(row);
        }
        runtime.block_on(client.close(Duration::ZERO));
    }
    let header = ["Servers", "Keys", "Round trips", "With a zero wait"];
    Ok(Table::new(
        "10 ms proxy: `lock_all` of free keys",
        &header,
        rows,
    ))
}

/// Puts a link before each node. Gives the client, and the first link's address.
async fn connect_through_links(scheme: &str, nodes: &[Server]) -> Result<(Client, SocketAddr)> {
    let link = |node: &Server| (node.port(), delay_line(node, FAR));
    let links: HashMap<_, _> = nodes.iter().map(link).collect();
    let (first, first_link) = (nodes[0].address(), links[&nodes[0].port()]);
    let through_link = move |host: &str, port| {
        let port = links.get(&port).map_or(port, SocketAddr::port);
        (host.to_owned(), port)
    };
    let builder = Client::builder().map_address(through_link);
    let client = builder.connect(&format!("{scheme}://{first}")).await?;
    Ok((client, first_link))
}

/// The keys have no hash tag, so they spread over a Cluster's slots.
fn lock_all(client: &Client, keys: u32) -> Lock {
    client.lock_all((0..keys).map(|number| format!("account:{number:04}")))
}

fn round_trips(runtime: &Runtime, lock: &Lock, link: SocketAddr, rounds: u32) -> Result<Spread> {
    let ping = round_trip(link)?;
    let sample = |_| Ok(runtime.block_on(time_acquire(lock))?.div_duration_f64(ping));
    let samples: Result<Vec<f64>> = (0..rounds).map(sample).collect();
    Ok(Spread::of(samples?))
}

async fn time_acquire(lock: &Lock) -> Result<Duration> {
    let start = Instant::now();
    let guard = lock.acquire().await?;
    let time = start.elapsed();
    guard.release().await?;
    Ok(time)
}
