//! Following a lock's holders, and listing locks.

use lock_core::Watch;

use crate::prelude::*;

contract!(&[Kind::Exclusive, Kind::Shared] => it_gives_the_present_state_and_then_each_change);
contract!(&[Kind::Exclusive] =>
    it_ends_with_its_client_and_refuses_a_wrong_name,
    list_gives_the_taken_locks_that_match,
);

async fn next_note(watch: &mut Watch) -> Option<String> {
    promptly(watch.next()).await.unwrap()?.note
}

async fn it_gives_the_present_state_and_then_each_change(world: World) {
    let mut watch = world.b.watch(KEY);
    assert_eq!(promptly(watch.next()).await.unwrap(), None);
    let first = take(&world.lock().note("first").lease(LEASE)).await;
    assert_eq!(next_note(&mut watch).await.unwrap(), "first");
    assert_eq!(next_note(&mut world.a.watch(KEY)).await.unwrap(), "first");

    // Renewals, a re-entry and a waiter are no change, and a dropped `next` loses nothing.
    let inner = first.reenter().await.unwrap();
    let second = spawn_acquire(world.rival().note("second"));
    assert!(timeout(LEASE, watch.next()).await.is_err());
    drop((inner, first));
    let second = entered(second).await;
    // It may have been read between the two holders.
    while next_note(&mut watch).await.as_deref() != Some("second") {}

    second.release().await.unwrap();
    let next = tokio::task::spawn_blocking(move || watch.blocking_next());
    assert_eq!(promptly(next).await.unwrap().unwrap(), None);
}

async fn it_ends_with_its_client_and_refuses_a_wrong_name(world: World) {
    assert_error!(world.a.watch("").next().await, Invalid);
    let mut watch = world.a.watch(KEY);
    watch.next().await.unwrap();
    let (next, ()) = tokio::join!(promptly(watch.next()), world.a.close(ZERO));
    assert_error!(next, Closed);
    assert_error!(watch.next().await, Closed);
}

async fn list_gives_the_taken_locks_that_match(world: World) {
    if !world.can_scan() {
        assert!(world.b.list("*").await.is_err());
        return take(&world.rival()).await.release().await.unwrap();
    }
    let names = ["a*", "job:1", "job:2", "job:30", KEY];
    let _guard = take(&world.a.lock_all(names).note("ours")).await;
    let _waiter = world.enqueue(world.rival()).await;
    _ = world.a.latch("job:4", 2).count_down("one").await;
    for (pattern, expected) in [
        ("*", &names[..]),
        ("job:?", &names[1..3]),
        ("job:[^1]*", &names[2..4]),
        ("*[0-1]", &["job:1", "job:30"]),
        (r"a\*", &names[..1]),
        ("job", &[]),
    ] {
        let locks = world.b.list(pattern).await.unwrap();
        assert_eq!(Vec::from_iter(locks.iter().map(|lock| &lock.key)), expected);
        assert!(
            locks
                .iter()
                .all(|lock| lock.note.as_deref() == Some("ours"))
        );
    }
    assert_error!(world.b.list(&"*".repeat(4097)).await, Invalid, "4,096");
    let client = world.b.clone();
    let listed = tokio::task::spawn_blocking(move || client.blocking_list(KEY));
    assert_eq!(listed.await.unwrap().unwrap()[0].waiters, 1);
}
