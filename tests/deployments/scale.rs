//! Thousands of locks on one client.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_core::Client;
use lock_tests::{Child, Deployment, Kind, Route, eventually, soon, wait_until};

use crate::support::*;

#[tokio::test]
async fn of_ten_thousand_holds_only_the_overwritten_one_is_lost() {
    const LEASE: Duration = Duration::from_secs(45);
    let deployment = Deployment::start(Kind::Standalone, Route::Direct);
    let client = Client::builder()
        .lease(LEASE)
        .timeout(LEASE)
        .connect(&deployment.url())
        .await
        .unwrap();
    let mut guards = join_all((0..10_000).map(async |n| hold(&client, &n.to_string()).await)).await;

    let all_granted = Instant::now();

    let victim = guards.swap_remove(5_000);
    let overwritten = key(victim.key());
    deployment.run(&overwritten, ("SET", &overwritten, "theirs"));
    soon("the loss is signalled", victim.lost()).await;
    let mut times_left = redis::pipe();
    for guard in &guards {
        times_left.pttl(key(guard.key()));
    }
    let mut connection = deployment.servers()[0].connection();
    eventually("every other lock is renewed", || {
        let unrenewed = LEASE.saturating_sub(all_granted.elapsed()) + Duration::from_secs(1);
        let left: Vec<u64> = times_left.query(&mut connection).unwrap();
        left.into_iter()
            .all(|millis| Duration::from_millis(millis) > unrenewed)
    })
    .await;
    assert_eq!(guards.iter().filter(|guard| !guard.is_held()).count(), 0);
    assert_eq!(deployment.leftovers(PREFIX).len(), 10_000);

    drop((victim, guards));
    eventually("all else is released", || {
        deployment.leftovers(PREFIX) == [overwritten.clone()]
    })
    .await;
    assert_eq!(
        deployment.query::<i64>(&overwritten, ("PTTL", &overwritten)),
        [-1]
    );
}

#[test]
fn waits_on_five_thousand_names_leave_nothing_behind() {
    const NAMES: usize = 5_000;
    /// Less than any record of a name would take.
    const BYTES_PER_NAME: usize = 32;
    let deployment = Deployment::start(Kind::Standalone, Route::Proxied);
    let server = &deployment.servers()[0];
    let mut child = Child::start(&mut child(&[
        "abandon-waits",
        &server.url(),
        &NAMES.to_string(),
    ]));
    let queues = || {
        deployment
            .leftovers(PREFIX)
            .iter()
            .filter(|key| key.contains("queue:"))
            .count()
    };

    let wait_and_cancel_half = |child: &mut Child, round: &str| {
        let keys = Vec::from_iter((0..NAMES).map(|index| key(&format!("{round}-{index}"))));
        server.run((
            "MSET",
            Vec::from_iter(keys.iter().map(|key| (key, "theirs"))),
        ));
        child.ask(&format!("wait {round}"));
        wait_until("every name has its queue", || queues() == NAMES);
        child.ask("cancel-half");
        wait_until("half of the queues are gone", || queues() == NAMES / 2);
        server.run(("DEL", keys));
        child.ask("finish");
        wait_until("no key is left", || deployment.leftovers(PREFIX).is_empty());
    };
    let heap = |child: &mut Child| child.ask("heap").parse::<usize>().unwrap();

    // The first round grows the client's tables and buffers to their working size.
    wait_and_cancel_half(&mut child, "first");
    let allowed = heap(&mut child) + NAMES * BYTES_PER_NAME;
    wait_and_cancel_half(&mut child, "second");
    wait_until("the heap is back to its size", || {
        heap(&mut child) <= allowed
    });
    assert!(server.channels(PREFIX).len() <= 1);
    assert!(server.proxy().open_connections() <= 3);
}

#[tokio::test]
async fn a_wait_for_many_keys_is_busy_only_if_somebody_is_in_the_way() {
    let deployment = Deployment::start(Kind::Standalone, Route::Proxied);
    let server = &deployment.servers()[0];
    // A zero wait takes a round trip for each slot.
    let url = deployment.url();
    let client = builder().sharded_endpoint().connect(&url).await.unwrap();
    server.proxy().delay_replies(Duration::from_millis(10));
    let names = (0..1_000).map(|n| n.to_string());
    let lock = client
        .lock_all(names)
        .lease(LONG_LEASE)
        .wait(Duration::ZERO);
    assert_error!(failure(lock.clone()).await, Unavailable);
    assert_nothing_left(&deployment).await;

    server.run(("SET", key("1"), "theirs"));
    assert_error!(failure(lock).await, Busy);
}
