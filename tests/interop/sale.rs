//! A flash sale with buyers in both languages.

use futures_util::future::join_all;
use lock_core::Lock;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;

use crate::stage::{Stage, new_name};

const STOCK: u32 = 1_000;
const BUYERS_PER_SIDE: usize = 8;

on_both_deployments!(
    java_and_one_rust_client_share_exactly_the_stock,
    java_and_four_rust_clients_share_exactly_the_stock,
);

/// One client hands the lock from task to task, and could keep it from Java altogether.
async fn java_and_one_rust_client_share_exactly_the_stock(stage: &Stage) {
    sell(stage, 1).await;
}

/// Clients have nothing in common, so they compete as processes do.
async fn java_and_four_rust_clients_share_exactly_the_stock(stage: &Stage) {
    sell(stage, 4).await;
}

async fn sell(stage: &Stage, rust_clients: usize) {
    let name = new_name();
    let stock = format!("{name}:stock");
    stage.redis.run(&stock, ("SET", &stock, STOCK));
    let shop = redis::Client::open(stage.redis.servers_for(&stock)[0].url()).unwrap();
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let shop = shop.get_multiplexed_async_connection_with_config(&config);
    let shop = shop.await.unwrap();
    let clients = join_all((0..rust_clients).map(|_| stage.client())).await;

    let doors = stage.client().await.lock(&name).acquire().await.unwrap();
    let in_java =
        (0..BUYERS_PER_SIDE).map(async |_| stage.java.lock(&name).await.buy(&stock).await);
    let in_rust = clients.iter().cycle().take(BUYERS_PER_SIDE);
    let in_rust = in_rust.map(|client| buy(client.lock(&name), shop.clone(), &stock));
    let (java, rust, ()) = tokio::join!(join_all(in_java), join_all(in_rust), async {
        stage.until_java_sleeps(&name, BUYERS_PER_SIDE).await;
        doors.release().await.unwrap();
    });

    let (java, rust) = (java.concat(), rust.concat());
    let shares = format!("Java bought {}, Rust {}", java.len(), rust.len());
    println!("{:?}, {rust_clients} Rust client(s): {shares}", stage.kind);
    let mut sold = [&java[..], &rust].concat();
    sold.sort_unstable();
    assert!(sold.into_iter().eq(1..=STOCK), "each item once: {shares}");
    assert_eq!(stage.redis.query::<u32>(&stock, ("GET", &stock)), [0]);
    let least = STOCK as usize / 100;
    assert!(java.len() >= least && rust.len() >= least, "{shares}");
    assert_eq!(stage.redis.leftovers(&name), [stock]);
}

/// Buys until the stock is gone, by a read and a write that only the lock keeps together.
async fn buy(lock: Lock, mut shop: MultiplexedConnection, stock: &str) -> Vec<u32> {
    let mut items = Vec::new();
    loop {
        let guard = lock.acquire().await.unwrap();
        let item: u32 = shop.get(stock).await.unwrap();
        if item > 0 {
            let () = shop.set(stock, item - 1).await.unwrap();
            items.push(item);
        }
        guard.release().await.unwrap();
        if item == 0 {
            return items;
        }
    }
}
