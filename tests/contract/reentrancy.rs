//! Promise 6: reentrancy follows the call tree.

use futures_util::future::LocalBoxFuture;

use crate::prelude::*;

contract!(EVERY_KIND =>
    nested_runs_count_up_and_down_under_one_token,
    reenter_and_scope_nest_on_a_bare_guard,
    guards_end_in_any_order,
    a_guard_that_escaped_its_scope_keeps_the_key,
    inner_lease_options_are_ignored,
    a_scope_reaches_through_the_scope_of_another_key,
    a_scope_ends_with_its_future,
    a_cancelled_reentry_gives_its_count_back,
    a_loss_stops_an_inner_body_by_its_own_on_lost,
);
contract!(ONE_AT_A_TIME =>
    siblings_take_turns_at_every_depth,
    two_scopes_of_one_guard_take_turns,
    the_inner_wait_bounds_a_wait_for_a_sibling,
    a_sibling_waits_for_what_another_let_escape,
    a_spawned_task_does_not_inherit_the_scope,
    a_future_beside_the_scope_does_not_inherit_it,
    another_client_does_not_reenter,
    a_second_acquire_waits_for_a_bare_guard_and_says_why,
);

/// Nests `levels` runs, `width` side by side at each level, and visits `room` in the innermost.
fn nest<'a>(lock: &'a Lock, levels: u32, width: usize, room: &'a Room) -> LocalBoxFuture<'a, ()> {
    Box::pin(async move {
        if levels == 0 {
            return room.stay(Duration::from_millis(5)).await;
        }
        let runs = (0..width).map(|_| lock.run(|_| nest(lock, levels - 1, width, room)));
        try_join_all(runs).await.unwrap();
    })
}

fn count_down<'a>(world: &'a World, outer: Held, count: u32) -> LocalBoxFuture<'a, ()> {
    Box::pin(async move {
        assert_eq!(
            (outer.hold_count(), world.hold_count().await),
            (count, count)
        );
        if count == 8 {
            return world.assert_taken().await;
        }
        let body = |inner: Held| {
            assert_eq!(inner.token(), outer.token());
            count_down(world, inner, count + 1)
        };
        world.lock().wait(ZERO).run(body).await.unwrap();
        assert_eq!(
            (outer.hold_count(), world.hold_count().await),
            (count, count)
        );
    })
}

async fn nested_runs_count_up_and_down_under_one_token(world: World) {
    world
        .lock()
        .run(|held| count_down(&world, held, 1))
        .await
        .unwrap();
    world.assert_free().await;
}

async fn reenter_and_scope_nest_on_a_bare_guard(world: World) {
    let first = take(&world.lock()).await;
    let second = first.reenter().await.unwrap();
    let third = second.scope(take(&world.lock())).await;
    assert_eq!([second.token(), third.token()], [first.token(); 2]);
    assert_eq!((third.hold_count(), world.hold_count().await), (3, 3));
}

async fn guards_end_in_any_order(world: World) {
    for order in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        let first = take(&world.lock()).await;
        let second = first.reenter().await.unwrap();
        let third = second.reenter().await.unwrap();
        let mut guards = [first, second, third].map(Some);
        for (index, count) in order.into_iter().zip([3, 2, 1]) {
            assert_eq!(world.hold_count().await, count, "{order:?}");
            assert!(guards.iter().flatten().all(|guard| guard.is_held()));
            guards[index].take().unwrap().release().await.unwrap();
        }
        world.assert_free().await;
    }
}

async fn a_guard_that_escaped_its_scope_keeps_the_key(world: World) {
    let lock = world.lock().lease(LEASE);
    let escaped = lock.run(|_| take(&lock)).await.unwrap();
    sleep(LEASE + MOMENT).await;
    assert!(escaped.is_held());
    assert_eq!(world.hold_count().await, 1);
    assert_busy(&world.rival()).await;
    promptly(escaped.scope(lock.run(async |_| ())))
        .await
        .unwrap();
    escaped.release().await.unwrap();
    world.assert_free().await;
}

async fn inner_lease_options_are_ignored(world: World) {
    let guard = take(&world.lock().lease(MINUTE)).await;
    let instant = Duration::from_millis(10);
    let brief = world.lock().lease(instant).renew(false).max_hold(instant);
    let lasting = world.lock().lease(MINUTE * 10).min_hold(MINUTE * 10);
    for inner in [brief, lasting] {
        guard
            .scope(inner.run(|_| sleep(instant * 5)))
            .await
            .unwrap();
        assert_just_under(world.time_left().await, MINUTE);
    }
    guard.release().await.unwrap();
    world.assert_free().await;
}

async fn a_scope_reaches_through_the_scope_of_another_key(world: World) {
    let guard = take(&world.lock()).await;
    let (lock, other) = (world.lock(), world.a.lock("other"));
    let inner = guard.scope(other.run(|_| take(&lock))).await.unwrap();
    assert_eq!((inner.token(), inner.hold_count()), (guard.token(), 2));
    assert!(world.b.inspect("other").await.unwrap().is_none());
}

async fn a_scope_ends_with_its_future(world: World) {
    let guard = take(&world.lock()).await;
    guard.scope(yield_now()).await;
    assert_pending(&mut Box::pin(guard.scope(pending::<()>()))).await;
    assert_busy(&world.rival_on(&world.a)).await;
}

async fn a_cancelled_reentry_gives_its_count_back(world: World) {
    let guard = take(&world.lock()).await;
    for _ in 0..5 {
        drop(poll_once(&mut Box::pin(guard.reenter())).await);
    }
    promptly(eventually_async("the count is back at 1", async || {
        world.hold_count().await == 1
    }))
    .await;
    assert_eq!(promptly(guard.reenter()).await.unwrap().hold_count(), 2);
    guard.release().await.unwrap();
    world.becomes_free().await;
}

async fn a_loss_stops_an_inner_body_by_its_own_on_lost(world: World) {
    let outer = world.lock().lease(LEASE).on_lost(OnLost::Finish);
    let inner = world.lock();
    let body = async |_| {
        world.displace();
        pending::<()>().await;
    };
    let outcome = promptly(outer.run(|_| inner.run(body))).await.unwrap();
    assert!(!body_finished(outcome));
}

async fn siblings_take_turns_at_every_depth(world: World) {
    let room = Room::default();
    promptly(nest(&world.lock(), 3, 2, &room)).await;
    assert_eq!((room.visits(), room.most_at_once()), (8, 1));
    world.becomes_free().await;
}

async fn two_scopes_of_one_guard_take_turns(world: World) {
    let (lock, room) = (world.lock(), Room::default());
    let guard = take(&lock).await;
    promptly(join_all(
        (0..2).map(|_| guard.scope(nest(&lock, 1, 2, &room))),
    ))
    .await;
    assert_eq!((room.visits(), room.most_at_once()), (4, 1));
}

async fn the_inner_wait_bounds_a_wait_for_a_sibling(world: World) {
    let guard = take(&world.lock()).await;
    let sibling = guard.scope(take(&world.lock())).await;
    guard.scope(assert_busy(&world.lock())).await;
    assert_error!(
        promptly(guard.scope(world.lock().wait(MOMENT).acquire())).await,
        Busy
    );
    sibling.release().await.unwrap();
    assert_eq!(guard.scope(take(&world.lock())).await.hold_count(), 2);
}

async fn a_sibling_waits_for_what_another_let_escape(world: World) {
    let lock = world.lock();
    let guard = take(&lock).await;
    let escaped = guard.scope(lock.run(|_| take(&lock))).await.unwrap();
    let mut sibling = Box::pin(guard.scope(take(&lock)));
    assert_pending(&mut sibling).await;
    drop(escaped);
    assert_eq!(sibling.await.token(), guard.token());
}

async fn a_spawned_task_does_not_inherit_the_scope(world: World) {
    let body = async |held: Held| {
        let mut task = spawn_acquire(world.lock());
        assert_pending(&mut task).await;
        (task, held.token())
    };
    let (task, token) = world.lock().run(body).await.unwrap();
    assert!(entered(task).await.token() > token);
}

async fn a_future_beside_the_scope_does_not_inherit_it(world: World) {
    let lock = world.lock();
    let guard = take(&lock).await;
    tokio::join!(guard.scope(sleep(MOMENT)), assert_busy(&lock));
}

async fn another_client_does_not_reenter(world: World) {
    // A client of its own even in memory, where it is then another world with the key free.
    let other = world.connect_with(|builder| builder).await;
    let guard = take(&world.lock()).await;
    let attempt = guard
        .scope(world.lock_on(&other).try_acquire())
        .await
        .unwrap();
    assert_eq!(attempt.is_some(), world.is_memory());
    assert_eq!(guard.hold_count(), 1);
}

async fn a_second_acquire_waits_for_a_bare_guard_and_says_why(world: World) {
    let lock = world.lock().wait(MOMENT);
    let task = tokio::spawn(async move {
        let _guard = take(&lock.clone().wait(MINUTE)).await;
        let start = Instant::now();
        let message = assert_error!(lock.acquire().await, Busy);
        assert!(start.elapsed() >= MOMENT);
        assert!(
            message.contains("reenter") && message.contains("scope"),
            "{message}"
        );

        let other_task = spawn_acquire(lock);
        let message = assert_error!(other_task.await.unwrap(), Busy);
        assert!(!message.contains("reenter"), "{message}");
    });
    task.await.unwrap();
}
