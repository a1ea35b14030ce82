//! Promise 5: the requests that a client really sent, sent again.

use redis::Value;

use crate::prelude::*;

cases!(EVERY_KIND, IDLE => each_request_can_run_twice, late_copies_spare_the_next_holder);

/// A command and its arguments.
type Request = Vec<Vec<u8>>;

fn start_recording(rig: &Rig) {
    rig.server
        .run(("CONFIG", "SET", "slowlog-max-len", 100_000));
    rig.server
        .run(("CONFIG", "SET", "slowlog-log-slower-than", 0));
}

/// Takes the script calls out of the slow log, oldest first.
fn recorded(rig: &Rig) -> Vec<Request> {
    let entries: Vec<Vec<Value>> = rig.server.query(("SLOWLOG", "GET", 100_000));
    rig.server.run(("SLOWLOG", "RESET"));
    let requests = entries
        .into_iter()
        .rev()
        .map(|mut entry| redis::from_redis_value(entry.remove(3)).unwrap());
    requests
        .filter(|request: &Request| request[0].eq_ignore_ascii_case(b"evalsha"))
        .collect()
}

fn replay(rig: &Rig, requests: &[Request]) {
    assert!(!requests.is_empty());
    for request in requests {
        let cut_short =
            |word: &Vec<u8>| word.ends_with(b" more bytes)") || word.ends_with(b" more arguments)");
        assert!(
            !request.iter().any(cut_short),
            "the slow log cut a request short"
        );
        rig.server.run(request);
    }
    rig.server.run(("SLOWLOG", "RESET"));
}

/// What the locks' keys say, but for the times.
async fn state(rig: &Rig) -> String {
    let infos = try_join_all([KEY, TWIN].map(|name| rig.b.inspect(name)))
        .await
        .unwrap();
    let holds = infos.iter().flatten().map(|info| {
        (
            &info.key,
            info.kind,
            info.holders,
            info.hold_count,
            info.token,
            info.waiters,
        )
    });
    format!("{:?} {:?}", Vec::from_iter(holds), rig.keys())
}

async fn each_request_can_run_twice(rig: Rig) {
    start_recording(&rig);
    let repeat = async |step: &str| {
        let requests = recorded(&rig);
        let before = state(&rig).await;
        replay(&rig, &requests);
        assert_eq!(state(&rig).await, before, "{step}");
        rig.assert_every_key_expires();
        rig.server.run(("SLOWLOG", "RESET"));
    };
    let lock = rig.lock().lease(MINUTE * 10);

    let guard = take(&lock).await;
    repeat("acquire").await;
    let inner = guard.reenter().await.unwrap();
    repeat("count up").await;
    inner.release().await.unwrap();
    repeat("count down").await;
    guard.extend(MINUTE * 20).await.unwrap();
    repeat("extend").await;
    let waiter = spawn_acquire(rig.rival());
    rig.await_waiters(1).await;
    repeat("queue").await;
    waiter.abort();
    rig.await_waiters(0).await;
    repeat("leave the queue").await;
    guard.release().await.unwrap();
    repeat("release").await;

    let guard = take(&lock.min_hold(MINUTE)).await;
    repeat("acquire with min_hold").await;
    guard.release().await.unwrap();
    repeat("release with min_hold").await;
    let left = rig.b.inspect(KEY).await.unwrap().unwrap().time_left;
    assert_just_under(left.unwrap(), MINUTE);
}

async fn late_copies_spare_the_next_holder(rig: Rig) {
    start_recording(&rig);
    let guard = take(&rig.lock().lease(MINUTE * 10)).await;
    guard.reenter().await.unwrap().release().await.unwrap();
    guard.extend(MINUTE * 20).await.unwrap();
    guard.release().await.unwrap();
    let requests = recorded(&rig);

    let successor = take(&rig.kind.rival(&rig.a).lease(MINUTE)).await;
    let before = state(&rig).await;
    replay(&rig, &requests);
    assert_eq!(state(&rig).await, before);
    let left = rig.b.inspect(KEY).await.unwrap().unwrap().time_left;
    assert_just_under(left.unwrap(), MINUTE);
    successor.release().await.unwrap();
}
