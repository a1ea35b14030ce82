//! A release grants the lock to the head of the queue, and the notice carries the grant.

use crate::prelude::*;

const PUSHED: &[Kind] = &[Kind::Exclusive, Kind::Fair];

cases!(PUSHED, ANY_TRAFFIC => a_waiter_enters_without_asking_again);
cases!(PUSHED, IDLE =>
    a_pushed_grant_is_renewed_to_its_full_lease,
    a_dead_waiter_keeps_its_grant_for_one_heartbeat_at_most,
    the_next_poll_finds_a_grant_whose_notice_was_lost,
    a_notice_with_any_but_the_latest_secret_admits_nobody,
    leaving_the_queue_releases_a_grant_that_crossed_it,
);
cases!(PLAIN, IDLE =>
    a_pushed_grant_brings_tokens_for_the_other_local_waiters,
    locks_that_need_their_own_first_expiry_take_no_pushed_grant,
    a_heartbeat_that_the_clock_has_cut_short_gets_no_pushed_grant,
);

const QUEUE: &[u8] = b"lock:\xFFqueue:report";
const HEARTBEAT_MS: i64 = 2500;

fn secrets(rig: &Rig) -> Vec<u64> {
    let members: Vec<(String, f64)> = rig.server.query(("ZRANGE", QUEUE, 0, -1, "WITHSCORES"));
    let secrets = members
        .iter()
        .filter(|(member, _)| member.starts_with("secret "));
    secrets.map(|(_, score)| -score as u64).collect()
}

fn ms_left(rig: &Rig) -> i64 {
    rig.server.query(("PTTL", STORED_KEY))
}

/// The rival holds the lock, and `lock` waits for it.
async fn queue(rig: &Rig, lock: Lock) -> (Guard, Waiter) {
    let holder = take(&rig.rival()).await;
    let waiter = spawn_acquire(lock);
    rig.await_waiters(1).await;
    (holder, waiter)
}

/// Passes the lock from the rival to `a`, until that takes no acquire but the one that queued.
/// On a busy machine, a poll may come between.
async fn pass_by_notice(rig: &Rig) -> Guard {
    promptly(async {
        loop {
            let before = rig.proxy().count("acquire");
            let (holder, waiter) = queue(rig, rig.lock()).await;
            let token = holder.token();
            holder.release().await.unwrap();
            let guard = entered(waiter).await;
            assert!(guard.token() > token);
            if rig.proxy().count("acquire") - before == 1 {
                return guard;
            }
            guard.release().await.unwrap();
        }
    })
    .await
}

async fn a_waiter_enters_without_asking_again(rig: Rig) {
    let guard = pass_by_notice(&rig).await;
    let info = rig.b.inspect(KEY).await.unwrap().unwrap();
    assert_eq!((info.token, info.waiters), (Some(guard.token()), 0));
    assert_busy(&rig.rival()).await;
    guard.release().await.unwrap();
    assert_eq!(rig.keys(), Vec::<Vec<u8>>::new());
}

async fn a_pushed_grant_is_renewed_to_its_full_lease(rig: Rig) {
    let guard = pass_by_notice(&rig).await;
    sleep(Duration::from_secs(3)).await;
    assert!(guard.is_held() && ms_left(&rig) > HEARTBEAT_MS);
    guard.release().await.unwrap();
}

async fn a_dead_waiter_keeps_its_grant_for_one_heartbeat_at_most(rig: Rig) {
    let (holder, _dead) = queue(&rig, rig.lock()).await;
    rig.proxy().refuse();
    holder.release().await.unwrap();
    assert!(ms_left(&rig) <= HEARTBEAT_MS);
    drop(promptly(take(&rig.rival())).await);
}

async fn the_next_poll_finds_a_grant_whose_notice_was_lost(rig: Rig) {
    let (holder, waiter) = queue(&rig, rig.lock()).await;
    rig.proxy().silence_subscribers();
    holder.release().await.unwrap();
    let pushed = rig.b.inspect(KEY).await.unwrap().unwrap().token;
    let guard = entered(waiter).await;
    assert_eq!(Some(guard.token()), pushed);
    assert!(ms_left(&rig) > HEARTBEAT_MS);
}

async fn a_notice_with_any_but_the_latest_secret_admits_nobody(rig: Rig) {
    let (holder, waiter) = queue(&rig, rig.lock()).await;
    let old = secrets(&rig)[0];
    eventually("a poll has replaced the secret", || secrets(&rig) != [old]).await;
    for secret in [old, 0, 1 << 52] {
        let grant = format!("{secret} 1 {}", holder.token() + 1);
        let notice = [STORED_KEY.as_bytes(), grant.as_bytes()].join(&0xFF);
        for channel in rig.server.channels("lock:wake:") {
            rig.server.run(("PUBLISH", channel, &notice));
        }
    }
    sleep(MOMENT).await;
    waiter.takes_over_from(holder).await;
}

async fn leaving_the_queue_releases_a_grant_that_crossed_it(rig: Rig) {
    let holder = take(&rig.rival()).await;
    let lock = rig.lock();
    let mut wait = Box::pin(lock.acquire());
    assert_pending(&mut wait).await;
    rig.await_waiters(1).await;
    rig.proxy().silence_subscribers();
    holder.release().await.unwrap();
    // Only a release can remove it now.
    assert!(rig.server.query::<bool>(("PEXPIRE", STORED_KEY, 600_000)));
    drop(wait);
    rig.becomes_empty().await;
}

async fn a_pushed_grant_brings_tokens_for_the_other_local_waiters(rig: Rig) {
    let holder = take(&rig.rival()).await;
    let _waiters = Vec::from_iter((0..5).map(|_| spawn_acquire(rig.lock())));
    let asks_for_five = || secrets(&rig).iter().any(|secret| secret % 2048 + 1 == 5);
    eventually("the head asks for five tokens", asks_for_five).await;
    rig.proxy().refuse();
    holder.release().await.unwrap();
    let first = rig.b.inspect(KEY).await.unwrap().unwrap().token.unwrap();
    let last: u64 = rig.server.query(("GET", b"lock:\xFFtoken"));
    assert_eq!(last, first + 4);
}

async fn locks_that_need_their_own_first_expiry_take_no_pushed_grant(rig: Rig) {
    let options: [fn(Lock) -> Lock; 4] = [
        |lock| lock.renew(false),
        |lock| lock.max_hold(MINUTE),
        |lock| lock.min_hold(Duration::from_millis(1)),
        |lock| lock.lease(Duration::from_secs(2)),
    ];
    for (index, option) in options.into_iter().enumerate() {
        let (holder, waiter) = queue(&rig, option(rig.lock())).await;
        assert_eq!(secrets(&rig), [0; 0], "option {index}");
        waiter.takes_over_from(holder).await;
    }
}

async fn a_heartbeat_that_the_clock_has_cut_short_gets_no_pushed_grant(rig: Rig) {
    let holder = take(&rig.rival()).await;
    let (seconds, micros): (i64, i64) = rig.server.query("TIME");
    let members = (
        (1, "host:1:ab 1 exclusive"),
        (-(1i64 << 52), "secret host:1:ab 1 exclusive"),
        (-(seconds * 1000 + micros / 1000 + 999), "beat host:1:ab"),
    );
    rig.server.run(("ZADD", QUEUE, members));
    holder.release().await.unwrap();
    assert!(!rig.server.query::<bool>(("EXISTS", STORED_KEY)));
}
