//! Promise 8: keys that others wrote count as held, and are never changed.

use lock_core::LockKind;

use crate::prelude::*;

cases!(EVERY_KIND, ANY_TRAFFIC =>
    set_nx_locks_and_ours_exclude_each_other,
    a_key_of_any_type_counts_as_held_and_stays_as_it_is,
    a_holder_spares_the_key_that_replaced_its_own,
);
cases!(EVERY_KIND, IDLE => a_waiter_notices_a_deletion_that_nobody_announced);
cases!(PLAIN, IDLE => data_is_inspected_as_foreign_and_never_force_released);

/// Commands that write somebody's data to the lock's key.
const DATA: [&[&str]; 8] = [
    &["SET", STORED_KEY, "text"],
    &["RPUSH", STORED_KEY, "item"],
    &["SADD", STORED_KEY, "member"],
    &["ZADD", STORED_KEY, "1", "alice", "2", "bob"],
    &["ZADD", STORED_KEY, "-inf", "", "inf", "a:1:b:2:3"],
    &["HSET", STORED_KEY, "name", "alice"],
    &["HSET", STORED_KEY, "item:42", "3"],
    &["XADD", STORED_KEY, "*", "field", "value"],
];

fn plant(rig: &Rig, command: &[&str]) {
    rig.server.run(("DEL", STORED_KEY));
    rig.server.run(command);
}

/// The key's content and expiry.
fn dump(rig: &Rig) -> (Option<Vec<u8>>, i64) {
    (
        rig.server.query(("DUMP", STORED_KEY)),
        rig.server.query(("PTTL", STORED_KEY)),
    )
}

async fn set_nx_locks_and_ours_exclude_each_other(rig: Rig) {
    let set_nx = || {
        rig.server
            .query::<bool>(("SET", STORED_KEY, "theirs", "NX", "PX", 1500))
    };
    let guard = take(&rig.lock()).await;
    assert!(!set_nx());
    guard.release().await.unwrap();

    let start = Instant::now();
    assert!(set_nx());
    let _guard = take(&rig.lock()).await;
    assert_lasted(start, Duration::from_millis(1500));
}

async fn a_key_of_any_type_counts_as_held_and_stays_as_it_is(rig: Rig) {
    for command in DATA {
        plant(&rig, command);
        let before = dump(&rig);
        assert_busy(&rig.lock()).await;
        let message = assert_error!(promptly(rig.lock().wait(MOMENT).acquire()).await, Busy);
        assert!(message.contains("no expiry"), "{command:?}: {message}");
        assert_eq!(dump(&rig), before, "{command:?}");
    }
}

async fn a_holder_spares_the_key_that_replaced_its_own(rig: Rig) {
    for command in DATA {
        for call in ["extend", "reenter", "release"] {
            rig.server.run(("DEL", STORED_KEY));
            let guard = take(&rig.lock()).await;
            plant(&rig, command);
            let before = dump(&rig);
            match call {
                "extend" => drop(assert_error!(guard.extend(MINUTE).await, Lost)),
                "reenter" => drop(assert_error!(guard.reenter().await, Lost)),
                _ => {}
            }
            assert_error!(guard.release().await, Lost);
            assert_eq!(dump(&rig), before, "{call} after {command:?}");
        }
    }
}

async fn a_waiter_notices_a_deletion_that_nobody_announced(rig: Rig) {
    rig.server.run(("SET", STORED_KEY, "theirs", "EX", 600));
    let waiter = spawn_acquire(rig.lock());
    rig.await_waiters(1).await;
    rig.server.run(("DEL", STORED_KEY));
    assert!(entered(waiter).await.is_held());
}

async fn data_is_inspected_as_foreign_and_never_force_released(rig: Rig) {
    for command in DATA {
        plant(&rig, command);
        let before = dump(&rig);
        let info = rig.a.inspect(KEY).await.unwrap().unwrap();
        assert_eq!(
            (info.kind, info.token, info.time_left),
            (LockKind::Foreign, None, None),
            "{command:?}"
        );
        assert_error!(rig.a.force_release(KEY).await, Invalid);
        assert_eq!(dump(&rig), before, "{command:?}");
    }
}
