//! Many readers or one writer.

use lock_core::LockKind;

use crate::prelude::*;

contract!(&[Kind::Shared] =>
    readers_hold_together_and_the_last_admits_the_writer,
    each_reader_has_its_own_lease,
    a_short_reader_does_not_cut_a_long_one_back,
    a_waiting_writer_holds_back_new_readers,
    a_writer_that_gives_up_lets_readers_in_again,
    a_writer_enters_among_overlapping_readers,
    a_writer_admits_the_waiting_readers_together,
    a_writer_can_read_within_its_scope,
    writing_inside_a_read_scope_fails_instead_of_waiting,
    a_reader_reenters_past_a_waiting_writer,
    sibling_readers_run_together,
    a_sibling_writer_waits_for_sibling_readers,
    readers_never_meet_a_writer,
);

async fn readers_hold_together_and_the_last_admits_the_writer(world: World) {
    let mut readers = Vec::new();
    for client in [&world.a, &world.b, &world.a] {
        readers.push(take(&world.lock_on(client).wait(ZERO)).await);
    }
    assert!(readers.is_sorted_by(|earlier, later| earlier.token() < later.token()));
    let info = world.info().await;
    assert_eq!((info.kind, info.holders), (LockKind::Shared, 3));

    let mut writer = spawn_acquire(world.rival());
    for reader in readers {
        assert_pending(&mut writer).await;
        reader.release().await.unwrap();
    }
    let _writer = entered(writer).await;
    assert_busy(&world.lock()).await;
}

async fn each_reader_has_its_own_lease(world: World) {
    let abandoned = take(&world.lock().lease(LEASE).renew(false)).await;
    let renewed = take(&world.lock_on(&world.b).lease(LEASE * 2)).await;
    let one_lease = sleep(LEASE * 2 + MOMENT);
    promptly(abandoned.lost()).await;
    // The server counts the lease from when it ran the request, which may have been much later.
    promptly(eventually_async("one reader has expired", async || {
        world.info().await.holders == 1
    }))
    .await;
    one_lease.await;
    renewed.release().await.unwrap();
    world.assert_free().await;
}

async fn a_short_reader_does_not_cut_a_long_one_back(world: World) {
    let long = take(&world.lock().lease(MINUTE)).await;
    let short = take(&world.lock_on(&world.b).lease(LEASE).renew(false)).await;
    assert_just_under(world.time_left().await, MINUTE);
    // Nor does the long one's expiry stay behind to keep a writer out.
    long.release().await.unwrap();
    let _writer = take(&world.rival()).await;
    assert!(!short.is_held());
}

async fn readers_are_held_back(reader: &Lock) {
    promptly(eventually_async("new readers are refused", async || {
        reader.try_acquire().await.unwrap().is_none()
    }))
    .await;
}

async fn a_waiting_writer_holds_back_new_readers(world: World) {
    let reader = take(&world.lock()).await;
    let writer = world.enqueue(world.rival()).await;
    let newcomer = world.lock_on(&world.connect().await);
    readers_are_held_back(&newcomer).await;
    assert_busy(&world.lock()).await;
    let mut late_reader = spawn_acquire(newcomer);
    assert_pending(&mut late_reader).await;

    drop(reader);
    let writer = entered(writer).await;
    assert_pending(&mut late_reader).await;
    drop(writer);
    assert!(entered(late_reader).await.is_held());
}

async fn a_writer_that_gives_up_lets_readers_in_again(world: World) {
    let _reader = take(&world.lock()).await;
    let writer = world.enqueue(world.rival()).await;
    readers_are_held_back(&world.lock()).await;
    let late_reader = spawn_acquire(world.lock());
    yield_now().await;
    writer.abort();
    assert!(entered(late_reader).await.is_held());
}

async fn a_writer_enters_among_overlapping_readers(world: World) {
    let mut reader = take(&world.lock()).await;
    let relay = async {
        // Each reader leaves only once the next is in, or was refused.
        while let Some(next) = world.lock().try_acquire().await.unwrap() {
            reader = next;
            sleep(MOMENT / 30).await;
        }
        drop(reader);
    };
    let writer = world.rival();
    let ((), writer) = promptly(async { tokio::join!(relay, take(&writer)) }).await;
    assert!(writer.is_held());
}

async fn a_writer_admits_the_waiting_readers_together(world: World) {
    let writer = take(&world.rival()).await;
    let third = world.connect().await;
    let clients = [&world.a, &world.a, &world.a, &world.b, &third, &third];
    let mut readers = join_all(clients.map(|client| spawn_acquire(world.lock_on(client))));
    assert_pending(&mut readers).await;
    drop(writer);
    let readers = promptly(readers).await;
    let holders = world.info().await.holders;
    for reader in &readers {
        assert!(matches!(reader, Ok(Ok(guard)) if guard.is_held()));
    }
    // A node that hears of the release late is outvoted, and never counts the first readers.
    assert!(holders == 6 || world.is_quorum(), "{holders} holders");
}

async fn a_writer_can_read_within_its_scope(world: World) {
    let writer = take(&world.rival_on(&world.a)).await;
    let reader = writer.scope(take(&world.lock())).await;
    assert_eq!(reader.token(), writer.token());
    assert_busy(&world.lock_on(&world.b)).await;
    writer.release().await.unwrap();
    assert_busy(&world.rival()).await;
    reader.release().await.unwrap();
    world.assert_free().await;
}

async fn writing_inside_a_read_scope_fails_instead_of_waiting(world: World) {
    let reader = take(&world.lock()).await;
    let write = world.rival_on(&world.a).wait_forever();
    let message = assert_error!(promptly(reader.scope(write.acquire())).await, Invalid);
    assert!(message.contains(KEY), "{message}");
    reader.release().await.unwrap();
}

async fn a_reader_reenters_past_a_waiting_writer(world: World) {
    let reader = take(&world.lock()).await;
    let _writer = world.enqueue(world.rival()).await;
    assert_eq!(reader.scope(take(&world.lock())).await.hold_count(), 2);
}

async fn sibling_readers_run_together(world: World) {
    let read = world.lock();
    for outer in [world.lock(), world.rival_on(&world.a)] {
        let all_inside = tokio::sync::Barrier::new(3);
        let siblings = try_join_all((0..3).map(|_| read.run(|_| all_inside.wait())));
        promptly(outer.run(|_| siblings)).await.unwrap().unwrap();
    }
    world.assert_free().await;
}

async fn a_sibling_writer_waits_for_sibling_readers(world: World) {
    let (read, write) = (world.lock(), world.rival_on(&world.a));
    let outer = take(&write).await;
    let reader = outer.scope(take(&read)).await;
    let mut writer = Box::pin(outer.scope(take(&write)));
    assert_pending(&mut writer).await;
    drop(reader);
    let _writer = writer.await;
    outer.scope(assert_busy(&read)).await;
}

async fn readers_never_meet_a_writer(world: World) {
    let data = tokio::sync::RwLock::new(0);
    let pause = || sleep(Duration::from_millis(2));
    let read = async |_| {
        let _data = data.try_read().expect("a writer is inside");
        pause().await;
    };
    let write = async |_| {
        let mut data = data.try_write().expect("somebody is inside");
        pause().await;
        *data += 1;
    };
    let clients = [&world.a, &world.b, &world.connect().await];
    let readers = join_all(clients.iter().cycle().take(6).map(async |client| {
        for _ in 0..8 {
            world.lock_on(client).run(read).await.unwrap();
        }
    }));
    let writers = join_all(clients.map(async |client| {
        for _ in 0..8 {
            world.rival_on(client).run(write).await.unwrap();
        }
    }));
    tokio::join!(readers, writers);
    assert_eq!(data.into_inner(), 24);
    world.becomes_free().await;
}
