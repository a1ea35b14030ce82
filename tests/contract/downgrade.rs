//! From the write lock to a read lock.

use lock_core::LockKind;

use crate::prelude::*;

contract!(&[Kind::Exclusive, Kind::Fair] => readers_at_the_head_enter_and_no_writer_does);
contract!(&[Kind::Exclusive] =>
    the_reader_is_renewed_and_re_enters_only_as_a_reader,
    no_local_writer_inherits_the_hold,
    wrong_uses_are_refused,
    the_blocking_twin_keeps_the_note_and_min_hold,
);

/// `None` on a quorum, which must refuse.
fn reader(world: &World, downgraded: Result<Guard, Error>) -> Option<Guard> {
    if world.is_quorum() {
        assert_error!(downgraded, Invalid, "quorum");
        return None;
    }
    Some(downgraded.unwrap())
}

async fn readers_at_the_head_enter_and_no_writer_does(world: World) {
    let writer = take(&world.lock()).await;
    let (token, id) = (writer.token(), writer.id());
    let early_reader = world.enqueue(world.b.lock(KEY).shared()).await;
    let mut next_writer = world.enqueue(world.connect().await.lock(KEY)).await;
    let mut late_reader = world.enqueue(world.a.lock(KEY).shared()).await;

    let Some(guard) = reader(&world, writer.downgrade().await) else {
        return;
    };
    assert_eq!((guard.token(), guard.id()), (token, id));
    let early_reader = entered(early_reader).await;
    let info = world.info().await;
    assert_eq!((info.kind, info.holders), (LockKind::Shared, 2));
    early_reader.release().await.unwrap();
    tokio::join!(
        assert_pending(&mut next_writer),
        assert_pending(&mut late_reader)
    );

    next_writer.takes_over_from(guard).await;
    entered(late_reader).await.release().await.unwrap();
    world.becomes_free().await;
}

async fn the_reader_is_renewed_and_re_enters_only_as_a_reader(world: World) {
    let writer = take(&world.lock().lease(LEASE)).await;
    let Some(guard) = reader(&world, writer.downgrade().await) else {
        return;
    };
    assert_error!(
        promptly(guard.scope(world.lock().acquire())).await,
        Invalid,
        "read lock"
    );
    let inner = guard.scope(take(&world.lock().shared())).await;
    assert_eq!(world.hold_count().await, 2);
    inner.release().await.unwrap();
    guard.reenter().await.unwrap().release().await.unwrap();

    sleep(LEASE + MOMENT).await;
    assert!(guard.is_held());
    world.assert_taken().await;
    let resumed = world
        .b
        .resume(&guard.detach().await.unwrap())
        .await
        .unwrap();
    assert_eq!(world.info().await.kind, LockKind::Shared);
    resumed.release().await.unwrap();
    world.becomes_free().await;
}

async fn no_local_writer_inherits_the_hold(world: World) {
    let writer = take(&world.lock()).await;
    let Some(guard) = reader(&world, writer.downgrade().await) else {
        return;
    };
    let other = take(&world.b.lock(KEY).shared()).await;
    let mut next_writer = spawn_acquire(world.lock());
    yield_now().await;
    guard.release().await.unwrap();
    assert_pending(&mut next_writer).await;
    next_writer.takes_over_from(other).await;
}

async fn wrong_uses_are_refused(world: World) {
    let several = take(&world.a.lock_all([KEY, TWIN])).await;
    assert_error!(several.downgrade().await, Invalid, "lock_all");
    assert_error!(
        take(&world.lock().shared()).await.downgrade().await,
        Invalid
    );

    let writer = take(&world.lock()).await;
    assert_error!(writer.retain().unwrap().downgrade().await, Invalid);
    assert!(writer.is_held());
    assert_eq!(world.info().await.kind, LockKind::Exclusive);
    if !world.is_quorum() {
        world.displace();
        assert_error!(writer.downgrade().await, Lost);
        world.becomes_free().await;
    }
}

async fn the_blocking_twin_keeps_the_note_and_min_hold(world: World) {
    let writer = take(&world.lock().note("v2").min_hold(MINUTE)).await;
    let downgraded = tokio::task::spawn_blocking(|| writer.blocking_downgrade()).await;
    let Some(guard) = reader(&world, downgraded.unwrap()) else {
        return;
    };
    assert_eq!(world.info().await.note.as_deref(), Some("v2"));
    guard.release().await.unwrap();
    let info = world.info().await;
    assert_eq!((info.kind, info.hold_count), (LockKind::Shared, 0));
    assert_just_under(world.time_left().await, MINUTE);
}
