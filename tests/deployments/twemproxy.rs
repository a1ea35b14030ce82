//! The real twemproxy, which hangs up on all but keyed commands, and routes by a hash of its own.

use futures_util::future::join_all;
use lock_core::Client;
use lock_tests::{Route, Server, Twemproxy};

use crate::support::*;

async fn connect_through(proxy: &Twemproxy) -> Client {
    let builder = builder().sharded_endpoint();
    builder.connect(&proxy.url()).await.unwrap()
}

/// They share a hash slot, which means nothing to the proxy.
fn seats() -> Vec<String> {
    Vec::from_iter((0..64).map(|seat| format!("{seat}:{{show}}:seat")))
}

fn locks_on(server: &Server) -> Vec<String> {
    let keys = server.keys(PREFIX).into_iter();
    let keys = keys.filter_map(|key| String::from_utf8(key).ok());
    keys.map(|key| key[PREFIX.len()..].to_owned()).collect()
}

#[tokio::test]
#[ignore = "needs nutcracker"]
async fn without_sharded_endpoint_the_error_names_it() {
    let proxy = Twemproxy::start(Route::Direct);
    let error = refusal(builder(), &proxy.url()).await;
    assert_error!(error, Unavailable, "sharded_endpoint()");
}

#[tokio::test]
#[ignore = "needs nutcracker"]
async fn locks_of_one_slot_that_are_taken_together_each_exclude_others() {
    let (proxy, seats) = (Twemproxy::start(Route::Direct), seats());
    let (holder, other) = (connect_through(&proxy).await, connect_through(&proxy).await);
    let guards = join_all(seats.iter().map(|seat| hold(&holder, seat))).await;
    for seat in &seats {
        let second = other.lock(seat).try_acquire().await.unwrap();
        assert!(second.is_none(), "{seat} has two holders");
    }
    assert!(
        proxy
            .servers()
            .iter()
            .all(|server| !locks_on(server).is_empty())
    );

    // Their renewals and releases fall due together too.
    join_all(guards.iter().map(|guard| assert_kept(guard, 1))).await;
    for released in join_all(guards.into_iter().map(|guard| guard.release())).await {
        released.unwrap();
    }
    assert!(
        proxy
            .servers()
            .iter()
            .all(|server| locks_on(server).is_empty())
    );
}

#[tokio::test]
#[ignore = "needs nutcracker"]
async fn dense_traffic_never_makes_it_hang_up() {
    let proxy = Twemproxy::start(Route::Direct);
    let client = connect_through(&proxy).await;
    // Long enough for the direct socket to open, and for a check of the role to fall due.
    let (start, mut last) = (std::time::Instant::now(), 0);
    while start.elapsed() < TIMEOUT {
        let guard = client.lock("seat").try_acquire().await.unwrap().unwrap();
        assert!(guard.token() > last);
        last = guard.token();
        guard.release().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs nutcracker"]
async fn a_dead_server_stops_only_its_own_locks() {
    let (proxy, seats) = (Twemproxy::start(Route::Direct), seats());
    let (holder, other) = (connect_through(&proxy).await, connect_through(&proxy).await);
    let guards = join_all(seats.iter().map(|seat| hold(&holder, seat))).await;
    let [alive, dead] = proxy.servers() else {
        unreachable!()
    };
    let (kept, lost) = (locks_on(alive), locks_on(dead));
    dead.kill();

    assert_error!(failure(other.lock(&lost[0])).await, Unavailable);
    let guards = guards
        .iter()
        .filter(|guard| kept.iter().any(|name| name == guard.key()));
    join_all(guards.map(|guard| assert_kept(guard, 2))).await;
    dead.restart_empty();
    take_turn(&other, &lost[0]).await;
}
