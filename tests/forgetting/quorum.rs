//! A quorum whose servers forget one after another, or are fewer than its URL says.

use crate::prelude::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_rolling_restart_admits_no_second_holder() {
    let quorum = Quorum::start(Route::Direct, 3);
    let (url, links) = (quorum.bare_url(), Links::to(quorum.servers()));
    let (holder, rival) = (connect(&url).await, connect(&url).await);
    let cut_off = connect_over(&links, &url).await;
    let duels = [
        Duel::over("reconnecting", &holder, &rival).await,
        Duel::over("cut off", &cut_off, &rival).await,
        Duel::against_waiter(hold(&cut_off, "awaited").await, rival.lock("awaited")),
    ];
    links.all().for_each(Proxy::silence);
    for server in quorum.servers() {
        server.restart_empty();
        sleep(SECOND / 2).await;
    }
    Duel::settle(duels).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn one_restart_disturbs_nobody_and_a_later_one_admits_no_second_holder() {
    let quorum = Quorum::start(Route::Direct, 3);
    let (url, links) = (quorum.bare_url(), Links::to(quorum.servers()));
    let (holder, rival) = (connect_over(&links, &url).await, connect(&url).await);
    let [first, second, third] = quorum.servers() else {
        unreachable!()
    };
    // `connect` waits only for a majority's grace, and the holds need a vote to spare.
    sleep(GRACE).await;
    let (kept, contested) = (hold(&holder, "kept").await, hold(&holder, "job").await);
    let has_both = |server: &Server| server.exists(&key("kept")) && server.exists(&key("job"));
    eventually("all have both", || quorum.servers().iter().all(has_both)).await;

    first.restart_empty();
    assert_undisturbed(&holder, kept, "free").await;
    assert!(contested.is_held());

    let duel = Duel::against_attempts(contested, rival.lock("job"));
    links.all_but(third).for_each(Proxy::silence);
    second.restart_empty();
    Duel::settle([duel]).await;
}

/// A server's first grant takes several round trips, for its token counter, and a release only one.
async fn outrun_a_slow_server(holds: u32) {
    let quorum = Quorum::start(Route::Proxied, 3);
    let client = connect(&quorum.bare_url()).await;
    // `connect` waits only for a majority's grace.
    sleep(GRACE).await;
    let slow = &quorum.servers()[2];
    let before = slow.command_count("hset");
    slow.proxy().delay(2 * RETRY);
    let mut guard = hold(&client, "job").await;
    for _ in 1..holds {
        // Its release and the next acquire go in one batch, whose reply is then late too.
        let mut next = Box::pin(hold(&client, "job"));
        cases::poll_once(&mut next).await;
        drop(guard);
        guard = next.await;
    }
    guard.release().await.unwrap();
    eventually("it has granted too", || slow.command_count("hset") > before).await;
    promptly(eventually("it has no key", || !slow.exists(&key("job")))).await;
}

#[tokio::test]
async fn a_release_that_overtakes_its_acquire_on_a_slow_server_leaves_no_key_there() {
    tokio::join!(outrun_a_slow_server(1), outrun_a_slow_server(2));
}

/// The URL of a quorum in which the first server has two names.
fn url_naming_the_first_twice(quorum: &Quorum) -> String {
    format!("{},127.1:{}", quorum.bare_url(), quorum.servers()[0].port())
}

#[tokio::test]
async fn connect_refuses_a_server_with_two_names() {
    let quorum = Quorum::start(Route::Direct, 2);
    let outcome = promptly(Client::connect(&url_naming_the_first_twice(&quorum))).await;
    assert_error!(outcome, Invalid, "the same server");
}

#[tokio::test]
async fn a_server_with_two_names_that_was_down_at_first_has_one_vote() {
    let quorum = Quorum::start(Route::Direct, 4);
    let [twice, _, third, fourth] = quorum.servers() else {
        unreachable!()
    };
    twice.kill();
    let client = connect(&url_naming_the_first_twice(&quorum)).await;
    twice.restart_empty();
    fourth.kill();
    // Three servers of five names are a majority, once the first has had its grace.
    hold(&client, "earlier").await.release().await.unwrap();
    third.kill();
    assert_error!(client.lock("job").wait(SECOND).acquire().await, Unavailable);
}
