//! Locks that share a script call don't share its failures.

use crate::prelude::*;

cases!(&[Kind::Exclusive, Kind::Shared], IDLE =>
    a_denied_key_fails_alone,
    a_damaged_queue_fails_alone,
    a_damaged_counter_stops_no_release,
);

/// Enough at once to go in batches, with [`KEY`] in the middle.
fn locks(rig: &Rig, client: &Client) -> Vec<Lock> {
    let mut names = Vec::from_iter((0..50).map(|number| number.to_string()));
    names.insert(25, KEY.to_owned());
    Vec::from_iter(names.iter().map(|name| rig.kind.lock(client, name, TWIN)))
}

async fn assert_only_the_key_fails(locks: &[Lock]) {
    let mut outcomes = promptly(join_all(locks.iter().map(Lock::acquire))).await;
    assert!(outcomes.remove(25).is_err());
    let releases = outcomes.into_iter().map(|guard| guard.unwrap().release());
    promptly(try_join_all(releases)).await.unwrap();
}

async fn a_denied_key_fails_alone(rig: Rig) {
    let rules = ["on", ">secret", "~lock:[^r]*", "allchannels", "+@all"];
    rig.server.run(("ACL", "SETUSER", "narrow", &rules[..]));
    let client = connect(&rig.server.url().replace("://", "://narrow:secret@")).await;
    assert_only_the_key_fails(&locks(&rig, &client)).await;
    rig.becomes_empty().await;
}

async fn a_damaged_queue_fails_alone(rig: Rig) {
    let queue = b"lock:\xFFqueue:report";
    rig.server.run(("SET", queue, "text"));
    let locks = locks(&rig, &rig.a).into_iter();
    assert_only_the_key_fails(&Vec::from_iter(locks.map(|lock| lock.wait(LEASE)))).await;
    assert_eq!(rig.keys(), [queue]);
}

async fn a_damaged_counter_stops_no_release(rig: Rig) {
    let locks = locks(&rig, &rig.a);
    let guards = join_all(locks.iter().map(take)).await;
    rig.server.run(("SET", b"lock:\xFFtoken", "abc"));
    let cycle = async |(guard, lock): (Guard, &Lock)| {
        let (released, again) = tokio::join!(guard.release(), lock.try_acquire());
        released.unwrap();
        assert!(!matches!(again, Ok(Some(_))));
    };
    promptly(join_all(guards.into_iter().zip(&locks).map(cycle))).await;
    rig.becomes_empty().await;
}
