//! Requests that reach the servers of a quorum in different orders.

use lock_core::{Client, Guard};
use lock_tests::{Aftermath, PATIENCE, Quorum, Route, Server, eventually, soon};

use crate::support::*;

const NAME: &str = "catalogue";

/// A client that waits for held-back requests, and lists the servers in the given order.
async fn connect_in_order<'a>(nodes: impl Iterator<Item = &'a Server>) -> Client {
    let addresses = Vec::from_iter(nodes.map(Server::address)).join(",");
    let patient = builder().timeout(PATIENCE).lease(LONG_LEASE);
    let url = format!("redis+quorum://{addresses}");
    patient.connect(&url).await.unwrap()
}

async fn read(client: Client) -> Guard {
    client.lock(NAME).shared().acquire().await.unwrap()
}

/// As if the server's clock ran far ahead.
fn set_counter(node: &Server, token: u64) {
    node.run(("SET", [PREFIX.as_bytes(), b"\xFFtoken"].concat(), token));
}

#[tokio::test]
async fn readers_with_different_majorities_get_different_tokens() {
    let quorum = Quorum::start(Route::Proxied, 3);
    let nodes = quorum.servers();
    let one = connect_in_order(nodes.iter()).await;
    let other = connect_in_order(nodes.iter().rev()).await;
    // Each reader takes the offer of a server that the other never reaches.
    set_counter(&nodes[0], 1 << 52);
    set_counter(&nodes[2], 1 << 52);
    let hold_back = |node: &Server, word| node.proxy().swallow_request(word, Aftermath::Silence);
    let traps = [
        hold_back(&nodes[2], "acquire"),
        hold_back(&nodes[1], "renew"),
    ];
    let first = tokio::spawn(read(one.clone()));
    for trap in traps {
        trap.sprung().await;
    }
    hold_back(&nodes[0], "acquire");
    let second = soon("the second reader enters", read(other.clone())).await;
    nodes[1].proxy().heal();
    let first = soon("the first reader enters", first).await.unwrap();

    assert!(first.token().min(second.token()) > 1 << 52);
    assert_ne!(first.token(), second.token());
}

#[tokio::test]
async fn a_late_server_spares_the_holder_that_followed_a_forced_release() {
    let quorum = Quorum::start(Route::Proxied, 3);
    let nodes = quorum.servers();
    let operator = connect_in_order(nodes.iter()).await;
    let client = connect_in_order(nodes.iter()).await;
    let late = &nodes[2];
    let members = || late.query::<u32>(("ZCOUNT", key(NAME), "(0", "+inf"));
    let _removed = read(client.clone()).await;
    eventually("the first reader is everywhere", || members() == 1).await;

    let trap = late.proxy().swallow_request(&key(NAME), Aftermath::Silence);
    assert!(operator.force_release(NAME).await.unwrap());
    trap.sprung().await;
    let _successor = read(client.clone()).await;
    eventually("the second reader is everywhere", || members() == 2).await;
    late.proxy().heal();
    eventually("the late server has caught up", || members() < 2).await;
    assert_eq!(members(), 1);
}
