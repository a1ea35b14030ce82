use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::{Client, Error, distributed_lock};
use lock_tests::{Route, Server, eventually, soon};

use crate::recorder::{exists, install, mentions, total, values};
use crate::{LEASE, connect};

const PAUSE: Duration = Duration::from_millis(100);
const OUTCOMES: [&str; 6] = [
    "acquired",
    "busy",
    "cancelled",
    "rejected",
    "unavailable",
    "closed",
];

#[tokio::test]
async fn series_are_named_by_template_or_label_and_never_by_key() {
    #[distributed_lock(key = "stock:{sku}", client = client)]
    async fn by_template(client: &Client, sku: &str) -> Result<(), Error> {
        Ok(())
    }

    #[distributed_lock(key = "stock:{sku}", label = "restock", client = client)]
    async fn by_label(client: &Client, sku: &str) -> Result<(), Error> {
        Ok(())
    }

    #[distributed_lock(key = sku.to_owned(), client = client)]
    async fn by_expression(client: &Client, sku: &str) -> Result<(), Error> {
        Ok(())
    }

    install();
    let (client, _) = connect(Client::builder()).await;
    for sku in ["teapot-1", "teapot-2"] {
        by_template(&client, sku).await.unwrap();
        by_label(&client, sku).await.unwrap();
        by_expression(&client, sku).await.unwrap();
        client.lock(sku).run(|_| async {}).await.unwrap();
    }
    for label in ["stock:{sku}", "restock", "by_expression"] {
        assert_eq!(
            total(&format!(
                "lock_acquires_total lock={label} outcome=acquired"
            )),
            2.0
        );
    }
    assert!(total("lock_acquires_total lock=unlabelled outcome=acquired") >= 2.0);
    assert!(!mentions("teapot"));
}

#[tokio::test]
async fn waits_and_holds_are_timed_in_seconds() {
    install();
    let (client, _) = connect(Client::builder()).await;
    let lock = client.lock("timed").label("timed");
    let guard = lock.acquire().await.unwrap();
    assert_eq!(total("lock_held lock=timed"), 1.0);
    lock.clone().wait(PAUSE).acquire().await.unwrap_err();
    guard.release().await.unwrap();

    assert_eq!(total("lock_held lock=timed"), 0.0);
    let plausible = |seconds: &f64| (0.09..60.0).contains(seconds);
    assert!(matches!(&values("lock_wait_seconds lock=timed")[..], [_, busy] if plausible(busy)));
    assert!(matches!(&values("lock_hold_seconds lock=timed")[..], [held] if plausible(held)));
    assert_eq!(total("lock_losses_total lock=timed"), 0.0);
}

#[tokio::test]
async fn every_wait_is_counted_under_its_outcome() {
    install();
    let server = Server::start_routed(Route::Proxied, &[]);
    let client = Client::connect(&server.url()).await.unwrap();
    let lock = |name| client.lock(name).label("outcomes");
    server.run(("SET", "lock:taken", ""));

    lock("free").run(|_| async {}).await.unwrap();
    assert!(lock("taken").try_acquire().await.unwrap().is_none());
    tokio::time::timeout(PAUSE, lock("taken").acquire())
        .await
        .unwrap_err();
    server.run(("ACL", "SETUSER", "default", "-hset"));
    lock("denied").acquire().await.unwrap_err();
    server.proxy().refuse();
    lock("unreachable").try_acquire().await.unwrap_err();
    server.proxy().heal();
    let waiter = lock("taken").wait_forever();
    let (closed, ()) = tokio::join!(biased; waiter.acquire(), client.close(Duration::ZERO));
    closed.unwrap_err();

    for outcome in OUTCOMES {
        let series = format!("lock_acquires_total lock=outcomes outcome={outcome}");
        assert_eq!(total(&series), 1.0, "{outcome}");
    }
}

#[tokio::test]
async fn a_hand_over_is_a_hold_and_a_reentry_is_not() {
    install();
    let (client, _) = connect(Client::builder()).await;
    let lock = client.lock("crowded").label("crowded");
    let nested = || lock.try_run(|_| lock.run(|_| async {}));
    try_join_all((0..100).map(|_| nested())).await.unwrap();

    assert_eq!(
        total("lock_acquires_total lock=crowded outcome=acquired"),
        100.0
    );
    assert_eq!(values("lock_hold_seconds lock=crowded").len(), 100);
    assert_eq!(total("lock_held lock=crowded"), 0.0);
}

#[tokio::test]
async fn losses_and_failed_renewals_are_counted() {
    install();
    let server = Server::start_routed(Route::Proxied, &[]);
    let client = Client::connect(&server.url()).await.unwrap();
    let lock = client.lock("troubled").label("troubled").lease(LEASE);

    let guard = lock.acquire().await.unwrap();
    server.run(("DEL", "lock:troubled"));
    guard.release().await.unwrap_err();
    let losses = || total("lock_losses_total lock=troubled");
    eventually("the loss is counted", || losses() == 1.0).await;

    let guard = lock.acquire().await.unwrap();
    server.proxy().refuse();
    soon("the loss", guard.lost()).await;
    server.proxy().heal();
    drop(guard);
    eventually("the gauge falls", || {
        total("lock_held lock=troubled") == 0.0
    })
    .await;
    eventually("the second loss is counted", || losses() == 2.0).await;
    assert!(total("lock_renewal_failures_total lock=troubled") >= 1.0);
}

#[tokio::test]
async fn counters_start_at_zero_so_that_their_first_rise_shows() {
    install();
    let (client, _) = connect(Client::builder()).await;
    let _guard = client.lock("new").label("new").acquire().await.unwrap();

    let failures = OUTCOMES[1..]
        .iter()
        .map(|outcome| format!("lock_acquires_total lock=new outcome={outcome}"));
    let troubles = [
        "lock_losses_total lock=new",
        "lock_renewal_failures_total lock=new",
    ];
    for series in failures.chain(troubles.map(String::from)) {
        assert!(exists(&series), "{series} is missing");
        assert_eq!(total(&series), 0.0, "{series}");
    }
    assert_eq!(total("lock_acquires_total lock=new outcome=acquired"), 1.0);
}
