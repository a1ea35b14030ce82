//! A subscriber or a recorder that blocks holds up no renewal and no loss.

use lock_core::Client;
use lock_tests::{Aftermath, Logs, Mishap, Proxy, Route, Server, Tripwire};
use tokio::time::timeout;

use crate::LEASE;

/// `fault` trips the wire, which stays blocked to the end. The locks have `label`.
async fn holds_are_tended(
    label: &'static str,
    tripwire: impl FnOnce(&Server) -> Tripwire,
    fault: impl FnOnce(&Proxy),
) {
    let server = Server::start_routed(Route::Proxied, &[]);
    let builder = Client::builder().lease(LEASE);
    let client = builder.connect(&server.url()).await.unwrap();
    let take = async |name| client.lock(name).label(label).acquire().await.unwrap();
    let (kept, deleted) = (take("kept").await, take("deleted").await);
    let tripwire = tripwire(&server);
    fault(server.proxy());
    tripwire.tripped().await;

    server.run(("DEL", "lock:deleted"));
    let early_loss = timeout(LEASE + LEASE / 3, kept.lost()).await;
    assert!(early_loss.is_err() && kept.is_held(), "renewals stopped");
    let told = timeout(LEASE * 3, deleted.lost()).await;
    told.expect("the deletion is signalled");

    server.proxy().refuse();
    let told = timeout(LEASE * 3, kept.lost()).await;
    told.expect("the end of the lease is signalled");
    server.proxy().heal();
}

fn fail_a_renewal(proxy: &Proxy) {
    proxy.swallow_request("renew", Aftermath::Reset);
}

#[tokio::test]
async fn a_subscriber_that_blocks_on_a_locks_warning_holds_up_nothing() {
    let logs = Logs::capture();
    let tripwire = |_: &Server| logs.tripwire(Mishap::Block, &["WARN", "stuck-log"]);
    holds_are_tended("stuck-log", tripwire, fail_a_renewal).await;
}

#[tokio::test]
async fn a_subscriber_that_blocks_on_a_connections_warning_holds_up_nothing() {
    let logs = Logs::capture();
    let tripwire = |server: &Server| logs.tripwire(Mishap::Block, &["WARN", &server.address()]);
    holds_are_tended("no-notices", tripwire, Proxy::cut_subscribers).await;
}

#[cfg(feature = "metrics")]
#[tokio::test]
async fn a_recorder_that_blocks_holds_up_nothing() {
    use crate::recorder::{TRIPWIRES, install};

    install();
    let failure = "lock_renewal_failures_total lock=stuck-recorder 1";
    let tripwire = |_: &Server| TRIPWIRES.set(Mishap::Block, &[failure]);
    holds_are_tended("stuck-recorder", tripwire, fail_a_renewal).await;
}
