//! Promise 8: what a lock looks like in Redis.

use std::collections::HashMap;

use crate::prelude::*;

cases!(&[Kind::Exclusive, Kind::Fair, Kind::All], ANY_TRAFFIC => an_exclusive_lock_is_a_hash_of_owner_to_count);
cases!(EVERY_KIND, IDLE => every_key_has_the_prefix_and_an_expiry_and_goes_away);
cases!(&[Kind::Permits], IDLE => a_zero_wait_passes_the_entries_of_its_own_kind);
cases!(PLAIN, IDLE =>
    each_grant_has_its_own_owner,
    many_locks_leave_only_one_counter,
    tokens_follow_the_greater_of_counter_and_clock,
    tokens_do_not_outrun_the_clock,
);

fn fields(rig: &Rig) -> HashMap<String, String> {
    rig.server.query(("HGETALL", STORED_KEY))
}

fn server_micros(rig: &Rig) -> u64 {
    let (seconds, micros): (u64, u64) = rig.server.query("TIME");
    seconds * 1_000_000 + micros
}

async fn an_exclusive_lock_is_a_hash_of_owner_to_count(rig: Rig) {
    let guard = take(&rig.lock()).await;
    let owner = fields(&rig).into_keys().next().unwrap();
    assert!(
        owner.contains(&format!(":{}:", std::process::id())),
        "{owner}"
    );
    assert!(owner.ends_with(&format!(":{}", guard.token())), "{owner}");
    let counted = |count: &str| HashMap::from([(owner.clone(), count.to_owned())]);
    assert_eq!(fields(&rig), counted("1"));
    let inner = guard.reenter().await.unwrap();
    assert_eq!(fields(&rig), counted("2"));
    inner.release().await.unwrap();
    assert_eq!(fields(&rig), counted("1"));
    guard.release().await.unwrap();
    assert!(!rig.server.exists(STORED_KEY));
}

async fn every_key_has_the_prefix_and_an_expiry_and_goes_away(rig: Rig) {
    let guard = take(&rig.lock()).await;
    let inner = guard.reenter().await.unwrap();
    let waiter = spawn_acquire(rig.rival());
    rig.await_waiters(1).await;
    assert_eq!(rig.server.keys(""), rig.server.keys("lock:"));
    assert_eq!(rig.server.channels(""), rig.server.channels("lock:"));
    rig.assert_every_key_expires();

    drop((guard, inner));
    entered(waiter).await.release().await.unwrap();
    assert_eq!(rig.keys(), Vec::<Vec<u8>>::new());

    rig.lock().min_hold(MINUTE).run(async |_| ()).await.unwrap();
    rig.assert_every_key_expires();
}

async fn a_zero_wait_passes_the_entries_of_its_own_kind(rig: Rig) {
    let enqueue = |arrival: i64, entry: &str| {
        let members = ((arrival, entry), (-(1i64 << 50), "beat host:1:ab"));
        rig.server.run(("ZADD", b"lock:\xFFqueue:report", members));
    };
    enqueue(1, "host:1:ab 1 permits:1");
    assert_busy(&rig.lock().fair()).await;
    take(&rig.lock().wait(ZERO)).await.release().await.unwrap();
    enqueue(2, "host:1:ab 2 exclusive");
    assert_busy(&rig.lock()).await;
}

async fn each_grant_has_its_own_owner(rig: Rig) {
    let mut owners = Vec::new();
    for _ in 0..2 {
        let _guard = take(&rig.lock()).await;
        let field = fields(&rig).into_keys().next().unwrap();
        owners.push(field.rsplit_once(':').unwrap().0.to_owned());
        rig.server.run(("DEL", STORED_KEY));
    }
    assert_ne!(owners[0], owners[1]);
}

async fn many_locks_leave_only_one_counter(rig: Rig) {
    let locks = Vec::from_iter((0..300).map(|number| rig.a.lock(format!("{{{number}}}"))));
    try_join_all(locks.iter().map(|lock| lock.run(async |_| ())))
        .await
        .unwrap();
    assert_eq!(rig.server.keys(""), [b"lock:\xFFtoken"]);
}

async fn tokens_follow_the_greater_of_counter_and_clock(rig: Rig) {
    let lock = rig.lock();
    let next_token = async || lock.run(async |held| held.token()).await.unwrap();
    let before = server_micros(&rig);
    assert!(next_token().await >= before);

    // Far past where Lua starts to round numbers that it turns into text.
    let ahead: u64 = (1 << 53) - 100;
    rig.server.run(("SET", b"lock:\xFFtoken", ahead));
    assert_eq!(
        [next_token().await, next_token().await],
        [ahead + 1, ahead + 2]
    );
}

async fn tokens_do_not_outrun_the_clock(rig: Rig) {
    let lock = rig.lock();
    let tokens = try_join_all((0..2000).map(|_| lock.run(async |held| held.token()))).await;
    let highest = tokens.unwrap().into_iter().max().unwrap();
    assert!(highest <= server_micros(&rig) + 512);
}
