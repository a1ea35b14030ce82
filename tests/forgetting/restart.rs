//! A server that restarts with none of its data, some of it, or all.

use crate::prelude::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_server_that_restarts_empty_admits_no_second_holder() {
    let server = Server::start();
    let mut duels = Duels::connect(Client::builder(), &server).await;
    duels.begin().await;
    server.restart_empty();
    duels.settle().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_server_that_restarts_from_an_older_snapshot_admits_no_second_holder() {
    let server = Server::start();
    let mut duels = Duels::connect(Client::builder(), &server).await;
    server.run("SAVE");
    duels.begin().await;
    server.restart_from_disk();
    duels.settle().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn in_redisson_mode_a_restart_admits_no_second_holder() {
    let server = Server::start();
    let mut duels = Duels::connect(Client::builder().redisson_compatible(), &server).await;
    duels.begin_exclusive().await;
    server.restart_empty();
    duels.settle().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_client_that_never_knew_the_server_before_its_restart_waits_too() {
    let newcomer_waits = async |restart: fn(&Server)| {
        let server = Server::start();
        let link = Proxy::start(&server);
        let holder = connect(&link.bare_url()).await;
        assert_granted_at_once(&holder, "earlier").await;
        server.run("SAVE");
        let guard = hold(&holder, "job").await;
        link.silence();
        restart(&server);
        // Unlike `connect`, this waits for nothing.
        let newcomer = Client::builder().connect_lazy(&server.bare_url()).unwrap();
        Duel::settle([Duel::against_attempts(guard, newcomer.lock("job"))]).await;
    };
    tokio::join!(
        newcomer_waits(Server::restart_empty),
        newcomer_waits(Server::restart_from_disk),
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_holder_whose_lock_was_replicated_stops_when_the_primary_restarts_empty() {
    let group = Replicated::start(Route::Direct, 1);
    let url = group.bare_url();
    let (holder, rival) = (connect(&url).await, connect(&url).await);
    let duel = Duel::over("job", &holder, &rival).await;
    sleep(GRACE).await;
    group.primary().restart_empty();
    let lost = Duel::settle([duel]).await.remove(0);
    assert_error!(lost.release().await, Lost, "restarted");
}

#[tokio::test]
async fn a_lost_hold_says_that_the_server_restarted() {
    let server = Server::start();
    let guard = hold(&connect(&server.bare_url()).await, "job").await;
    server.restart_empty();
    promptly(guard.lost()).await;
    assert_error!(guard.release().await, Lost, "restarted");
}

#[tokio::test]
async fn a_long_hold_survives_a_restart_of_twelve_seconds_with_its_append_only_data() {
    let server = Server::start_with(&["--appendonly", "yes"]);
    let client = connect(&server.bare_url()).await;
    let guard = hold(&client, "job").await;
    sleep(GRACE).await;
    server.kill();
    sleep(12 * SECOND).await;
    server.restart_from_disk();
    // This ends with the grace.
    drop(hold(&client, "other").await);
    assert_kept(guard).await;
}

#[tokio::test]
async fn a_hold_that_survives_a_restart_without_its_card_shows_its_site_again() {
    let server = Server::start_with(&["--appendonly", "yes"]);
    let client = connect(&server.bare_url()).await;
    let guard = hold(&client, "job").await;
    let shows_site = async || {
        let holders = client.holders("job").await;
        holders.is_ok_and(|holders| holders[0].site.is_some())
    };
    eventually_async("the site shows", shows_site).await;
    server.run(("DEL", b"lock:\xFFcards:job"));
    sleep(GRACE).await;
    assert_eq!(client.holders("job").await.unwrap()[0].site, None);
    server.kill();
    server.restart_from_disk();
    eventually_async("the site shows again", shows_site).await;
    assert_kept(guard).await;
}
