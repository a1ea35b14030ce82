//! Tickets, downgrades, watches and latches: what they send, and how they take a bad link.

use lock_core::LockKind;
use lock_tests::{Aftermath, Proxy, Times};

use crate::cancellation::drop_after;
use crate::prelude::*;

cases!(PLAIN, IDLE =>
    each_call_takes_one_request_for_the_lock,
    a_card_goes_with_its_hold,
    a_call_whose_reply_is_lost_is_repeated_and_counts_once,
    a_call_that_is_dropped_at_any_point_leaves_nothing,
    a_downgrade_that_is_never_confirmed_is_released_in_either_form,
    a_renewal_that_crosses_a_downgrade_finds_no_loss,
    a_watch_and_a_latch_wait_outlast_an_outage,
    a_notice_opens_a_latch_and_admits_readers_sooner_than_polling_would,
    a_latch_wait_looks_once_more_at_its_end,
    a_downgrade_that_a_failover_has_lost_is_stored_again,
    ten_thousand_watches_and_latch_waits_share_their_requests,
);

fn calls(rig: &Rig) -> u64 {
    rig.proxy().count("evalsha")
}

async fn one_request<T>(rig: &Rig, call: impl Future<Output = Result<T, Error>>) -> T {
    let before = calls(rig);
    let output = call.await.unwrap();
    assert_eq!(calls(rig) - before, 1);
    output
}

async fn each_call_takes_one_request_for_the_lock(rig: Rig) {
    let writer = one_request(&rig, rig.lock().note("n").acquire()).await;
    let before = calls(&rig);
    let ticket = writer.detach().await.unwrap();
    let writer = rig.a.resume(&ticket).await.unwrap();
    // Each takes another for the card of the detached hold.
    promptly(eventually("the card is gone", || rig.cards().is_empty())).await;
    assert_eq!(calls(&rig) - before, 4);
    let reader = one_request(&rig, writer.downgrade()).await;
    one_request(&rig, reader.release()).await;
    let _heavy = one_request(&rig, rig.lock().permits(9).weight(8).acquire()).await;
    one_request(&rig, rig.a.watch(KEY).next()).await;
    one_request(&rig, rig.a.latch(KEY, 1).count_down("one")).await;
    one_request(&rig, rig.a.latch(KEY, 1).wait(MINUTE)).await;
}

async fn a_card_goes_with_its_hold(rig: Rig) {
    let guard = take(&rig.lock().lease(MINUTE * 10)).await;
    promptly(eventually("it has a card", || !rig.cards().is_empty())).await;
    rig.assert_every_key_expires();
    guard.release().await.unwrap();
    promptly(eventually("the card is gone", || rig.cards().is_empty())).await;
}

async fn losing_a_reply<T>(rig: &Rig, call: impl Future<Output = Result<T, Error>>) -> T {
    let trap = rig.proxy().swallow_reply("evalsha", Aftermath::Reset);
    let output = call.await.unwrap();
    assert!(trap.has_sprung());
    output
}

async fn a_call_whose_reply_is_lost_is_repeated_and_counts_once(rig: Rig) {
    let ticket = losing_a_reply(&rig, take(&rig.lock()).await.detach()).await;
    let writer = losing_a_reply(&rig, rig.a.resume(&ticket)).await;
    let reader = losing_a_reply(&rig, writer.downgrade()).await;
    let info = rig.b.inspect(KEY).await.unwrap().unwrap();
    assert_eq!(
        (info.kind, info.holders, info.token),
        (LockKind::Shared, 1, Some(reader.token()))
    );
    reader.release().await.unwrap();
    rig.becomes_empty().await;

    let latch = rig.a.latch(KEY, 3);
    assert_eq!(latch.count_down("one").await.unwrap(), 2);
    assert_eq!(losing_a_reply(&rig, latch.count_down("two")).await, 1);
    rig.assert_every_key_expires();
}

async fn a_call_that_is_dropped_at_any_point_leaves_nothing(rig: Rig) {
    // Otherwise a reply could come within the first poll.
    rig.proxy().delay_replies(MOMENT / 10);
    for polls in 0..3 {
        drop_after(polls, take(&rig.lock()).await.downgrade()).await;
        rig.becomes_empty().await;

        let (guard, mut ticket) = (take(&rig.lock()).await, None);
        drop_after(polls, async { ticket = guard.detach().await.ok() }).await;
        let ticket = match ticket {
            Some(ticket) => ticket,
            None => take(&rig.rival()).await.detach().await.unwrap(),
        };
        drop_after(polls, rig.a.resume(&ticket)).await;
        // Either that call has not used the ticket, or it releases the lock.
        match rig.b.resume(&ticket).await {
            Ok(_) | Err(Error::Lost { .. }) => {}
            Err(error) => panic!("{error:?}"),
        }
        rig.becomes_empty().await;
    }
}

async fn a_downgrade_that_is_never_confirmed_is_released_in_either_form(rig: Rig) {
    let impatient = Client::builder().timeout(TIMEOUT).outage_wait(TIMEOUT);
    let client = impatient.connect(&rig.server.url()).await.unwrap();
    for has_run in [false, true] {
        let writer = take(&client.lock(KEY)).await;
        let (proxy, error) = (rig.proxy(), "LOADING not now");
        let fail = if has_run {
            Proxy::fail_reply
        } else {
            Proxy::fail_request
        };
        let trap = fail(proxy, "evalsha", error, Times::UntilHealed);
        assert_error!(writer.downgrade().await, Unavailable);
        assert!(trap.has_sprung());
        proxy.heal();
        rig.becomes_empty().await;
    }
}

async fn a_renewal_that_crosses_a_downgrade_finds_no_loss(rig: Rig) {
    let writer = take(&rig.lock().lease(LEASE * 4)).await;
    let renewal = rig.proxy().swallow_request("renew", Aftermath::Silence);
    renewal.sprung().await;
    let (reader, ()) = tokio::join!(writer.downgrade(), async {
        sleep(MOMENT).await;
        rig.proxy().heal();
    });
    let (reader, renewals) = (reader.unwrap(), rig.proxy().count("renew"));
    eventually("it is renewed", || rig.proxy().count("renew") > renewals).await;
    reader.release().await.unwrap();
}

async fn a_watch_and_a_latch_wait_outlast_an_outage(rig: Rig) {
    let (mut watch, latch) = (rig.a.watch(KEY), rig.a.latch(KEY, 1));
    assert_eq!(watch.next().await.unwrap(), None);
    let mut both = Box::pin(async { tokio::try_join!(watch.next(), latch.wait(MINUTE)) });
    assert_pending(&mut both).await;
    rig.proxy().refuse();
    let holder = take(&rig.rival()).await;
    rig.b.latch(KEY, 1).count_down("one").await.unwrap();
    assert!(timeout(TIMEOUT + LEASE, &mut both).await.is_err());
    assert_error!(latch.wait(MOMENT).await, Unavailable);
    rig.proxy().heal();
    let (seen, ()) = promptly(both).await.unwrap();
    assert_eq!(seen.unwrap().token, Some(holder.token()));
}

async fn a_notice_opens_a_latch_and_admits_readers_sooner_than_polling_would(rig: Rig) {
    // Forty turns at a poll a second would take more than the slack.
    promptly(async {
        for turn in 0..40 {
            let [ours, theirs] = [&rig.a, &rig.b].map(|client| client.latch(turn.to_string(), 1));
            let count = async {
                assert_error!(ours.wait(ZERO).await, Busy);
                theirs.count_down("one").await
            };
            tokio::try_join!(ours.wait(MINUTE), count).unwrap();
        }
    })
    .await;
    promptly(async {
        for _ in 0..40 {
            let writer = take(&rig.rival()).await;
            let waiter = spawn_acquire(rig.lock().shared());
            rig.await_waiters(1).await;
            let _reader = writer.downgrade().await.unwrap();
            entered(waiter).await.release().await.unwrap();
        }
    })
    .await;
}

async fn a_latch_wait_looks_once_more_at_its_end(rig: Rig) {
    let latch = rig.a.latch(KEY, 2);
    latch.count_down("one").await.unwrap();
    let (mut wait, before) = (Box::pin(latch.wait(MOMENT)), calls(&rig));
    poll_once(&mut wait).await;
    eventually("it has looked", || calls(&rig) > before).await;
    // With no notice.
    rig.server
        .run(("HSET", b"lock:\xFFlatch:report", "member two", 1));
    wait.await.unwrap();
}

async fn a_downgrade_that_a_failover_has_lost_is_stored_again(rig: Rig) {
    let writer = take(&rig.lock()).await;
    let snapshot: Vec<u8> = rig.server.query(("DUMP", STORED_KEY));
    let reader = writer.downgrade().await.unwrap();
    rig.server
        .run(("RESTORE", STORED_KEY, 30_000, snapshot, "REPLACE"));
    rig.proxy().cut();
    let _other = take(&rig.rival().shared()).await;
    assert!(reader.is_held());
}

/// As many lock waits ask once a second, 64 keys to a call.
async fn ten_thousand_watches_and_latch_waits_share_their_requests(rig: Rig) {
    const NAMES: u64 = 5000;
    let builder = Client::builder().timeout(MINUTE);
    let client = builder.connect(&rig.server.url()).await.unwrap();
    let follow = async |number: u64| {
        let (mut watch, latch) = (
            client.watch(&number.to_string()),
            client.latch(number.to_string(), 1),
        );
        watch.next().await?;
        tokio::try_join!(watch.next(), latch.wait(Duration::MAX))
    };
    let mut all = Box::pin(join_all((0..NAMES).map(follow)));
    assert!(timeout(LEASE * 2, &mut all).await.is_err());

    let (start, before) = (Instant::now(), calls(&rig));
    assert!(timeout(LEASE * 2, &mut all).await.is_err());
    let (sent, rounds) = (calls(&rig) - before, start.elapsed().as_secs() + 2);
    assert!(
        sent > 0 && sent <= rounds * 2 * (NAMES / 64 + 2),
        "{sent} requests"
    );
    assert!(rig.server.channels("").len() <= 4);
}
