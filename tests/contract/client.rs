//! `inspect`, `force_release`, `close`, prefixes and default clients.

use lock_core::{LockKind, distributed_lock};

use crate::prelude::*;

contract!(EVERY_KIND =>
    inspect_describes_the_holder,
    force_release_admits_a_waiter_and_the_holder_learns,
    force_release_works_on_a_hold_of_the_same_client,
    force_release_ends_a_min_hold,
    close_refuses_new_acquires,
    close_ends_waits,
    close_lets_a_holder_finish,
    close_tells_a_holder_past_its_grace_that_it_lost,
);
contract!(&[Kind::Exclusive] =>
    a_free_name_has_nothing_to_inspect_or_release,
    prefixes_keep_clients_apart,
    with_default_gives_the_attribute_its_client,
    an_annotated_function_is_a_scope,
);

async fn inspect_describes_the_holder(world: World) {
    let start = Instant::now();
    let guard = take(&world.lock().lease(MINUTE)).await;
    let _waiter = world.enqueue(world.rival()).await;
    sleep(MOMENT).await;

    let info = world.info().await;
    let kind = match world.kind {
        Kind::Shared => LockKind::Shared,
        Kind::Permits => LockKind::Permits(1),
        Kind::Exclusive | Kind::Fair | Kind::All => LockKind::Exclusive,
    };
    assert_eq!((info.key.as_str(), info.kind), (KEY, kind));
    assert_eq!((info.holders, info.hold_count), (1, 1));
    assert_eq!(info.token, Some(guard.token()));
    assert_just_under(info.time_left.unwrap(), MINUTE);
    let holder = info.holder.unwrap();
    assert_eq!(holder.pid, std::process::id());
    assert!(!holder.host.is_empty());
    assert!(
        MOMENT / 2 < holder.age && holder.age < start.elapsed() + MOMENT,
        "{holder:?}"
    );
}

async fn force_release_admits_a_waiter_and_the_holder_learns(world: World) {
    let displaced = take(&world.lock().lease(LEASE)).await;
    let waiter = world.enqueue(world.rival()).await;
    assert!(world.b.force_release(KEY).await.unwrap());
    let successor = entered(waiter).await;
    promptly(displaced.lost()).await;
    assert_error!(displaced.release().await, Lost);
    assert_eq!(world.info().await.token, Some(successor.token()));
}

async fn force_release_works_on_a_hold_of_the_same_client(world: World) {
    let displaced = take(&world.lock()).await;
    let waiter = world.enqueue(world.rival_on(&world.a)).await;
    assert!(world.a.force_release(KEY).await.unwrap());
    let _successor = entered(waiter).await;
    assert!(!displaced.is_held());
}

async fn force_release_ends_a_min_hold(world: World) {
    world
        .lock()
        .min_hold(MINUTE)
        .run(async |_| ())
        .await
        .unwrap();
    for name in world.names() {
        assert!(world.b.force_release(name).await.unwrap());
    }
    assert!(world.rival().try_acquire().await.unwrap().is_some());
}

async fn a_free_name_has_nothing_to_inspect_or_release(world: World) {
    assert!(world.a.inspect(KEY).await.unwrap().is_none());
    assert!(!world.a.force_release(KEY).await.unwrap());
}

async fn close_refuses_new_acquires(world: World) {
    let earlier = world.lock();
    promptly(world.a.clone().close(MINUTE)).await;
    assert_error!(earlier.acquire().await, Closed);
    assert_error!(world.lock().try_acquire().await, Closed);
    assert_error!(world.lock().run(async |_| ()).await, Closed);
    promptly(world.a.close(Duration::MAX)).await;
}

async fn close_ends_waits(world: World) {
    let _holder = take(&world.rival()).await;
    let head = world.enqueue(world.lock().wait_forever()).await;
    let behind = spawn_acquire(world.lock().wait_forever());
    yield_now().await;
    promptly(world.a.close(ZERO)).await;
    assert_error!(promptly(head).await.unwrap(), Closed);
    assert_error!(promptly(behind).await.unwrap(), Closed);
    if !world.is_memory() {
        assert_eq!(world.waiters().await, 0);
    }
}

async fn close_lets_a_holder_finish(world: World) {
    let guard = take(&world.lock().lease(LEASE)).await;
    let mut closing = Box::pin(world.a.close(Duration::MAX));
    timeout(LEASE + MOMENT, &mut closing).await.unwrap_err();
    assert!(guard.is_held());
    assert_error!(world.a.lock("other").acquire().await, Closed);
    // Finishing may well take a call to another function under the same lock.
    guard.scope(world.lock().run(async |_| ())).await.unwrap();
    drop(guard);
    promptly(closing).await;
    assert_flushed(&world).await;
}

async fn close_tells_a_holder_past_its_grace_that_it_lost(world: World) {
    let (task, held) = hold_in_task(world.lock()).await;
    let start = Instant::now();
    promptly(world.a.close(MOMENT)).await;
    assert_lasted(start, MOMENT);
    assert!(!held.is_held());
    assert_flushed(&world).await;
    assert!(!body_finished(promptly(task).await.unwrap()));
}

async fn assert_flushed(world: &World) {
    if world.is_memory() {
        // The world closed with its client, so nobody is left to look.
        assert_error!(world.rival().acquire().await, Closed);
    } else {
        world.assert_free().await;
    }
}

async fn prefixes_keep_clients_apart(world: World) {
    let _guard = take(&world.lock()).await;
    let longer = format!("{}longer:", world.prefix);
    let neighbour = world.connect_with(|builder| builder.prefix(&longer)).await;
    assert!(neighbour.lock(KEY).try_acquire().await.unwrap().is_some());

    let bare = world.connect_with(|builder| builder.prefix("")).await;
    let same_key = bare.lock(format!("{}{KEY}", world.prefix));
    assert_eq!(
        same_key.try_acquire().await.unwrap().is_some(),
        world.is_memory()
    );
}

#[distributed_lock(key = KEY, wait = "0s", bind = held)]
async fn hold_count_inside<T>(body: impl Future<Output = T>) -> Result<(u32, T), Error> {
    Ok((held.hold_count(), body.await))
}

async fn with_default_gives_the_attribute_its_client(world: World) {
    let call = || hold_count_inside(async {});
    let message = assert_error!(call().await, Invalid);
    assert!(message.contains("set_global_default"), "{message}");

    world
        .a
        .with_default(hold_count_inside(world.assert_taken()))
        .await
        .unwrap();
    let spawned = world
        .a
        .with_default(async { tokio::spawn(call()).await })
        .await;
    assert_error!(spawned.unwrap(), Invalid);

    let closed = world.connect_with(|builder| builder).await;
    closed.close(ZERO).await;
    let nested = world
        .a
        .with_default(async { (closed.with_default(call()).await, call().await) });
    let (inner, outer) = nested.await;
    assert_error!(inner, Closed);
    outer.unwrap();
}

async fn an_annotated_function_is_a_scope(world: World) {
    let lock = world.lock();
    let innermost = hold_count_inside(async {});
    let calls = hold_count_inside(lock.run(|_| innermost));
    let (outer, inner) = world.a.with_default(calls).await.unwrap();
    assert_eq!((outer, inner.unwrap().unwrap().0), (1, 3));
}
