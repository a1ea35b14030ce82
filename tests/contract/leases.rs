//! Promise 4, and the options that decide how long a hold lasts.

use crate::prelude::*;

contract!(EVERY_KIND =>
    the_lease_is_thirty_seconds_unless_set,
    renewal_keeps_the_lock_while_the_runtime_is_blocked,
    an_expired_holder_cannot_touch_its_successor,
    dropping_a_displaced_guard_spares_the_new_hold,
    extend_is_never_cut_back,
    extend_prolongs_a_fixed_lease,
    max_hold_frees_a_leaked_guard_whatever_extend_asks,
    max_hold_stops_a_body_that_is_being_renewed,
    min_hold_keeps_the_key_but_not_the_caller,
    min_hold_outlasts_a_shorter_lease_and_then_ends,
    min_hold_adds_nothing_once_it_has_passed,
);
contract!(ONE_AT_A_TIME => a_job_fired_by_many_tasks_under_min_hold_runs_once);

async fn the_lease_is_thirty_seconds_unless_set(world: World) {
    let client = world
        .connect_with(|builder| builder.lease(MINUTE * 2))
        .await;
    for (client, lock, lease) in [
        (&world.a, world.lock(), MINUTE / 2),
        (&client, world.lock_on(&client), MINUTE * 2),
        (&client, world.lock_on(&client).lease(MINUTE), MINUTE),
    ] {
        let guard = take(&lock).await;
        let info = client.inspect(KEY).await.unwrap().unwrap();
        assert_just_under(info.time_left.unwrap(), lease);
        guard.release().await.unwrap();
    }
}

async fn renewal_keeps_the_lock_while_the_runtime_is_blocked(world: World) {
    let guard = take(&world.lock().lease(LEASE)).await;
    std::thread::sleep(LEASE * 3);
    assert!(guard.is_held());
    assert!(world.time_left().await <= LEASE);
    assert_busy(&world.rival()).await;
    guard.release().await.unwrap();
}

async fn an_expired_holder_cannot_touch_its_successor(world: World) {
    let expired = take(&world.lock().lease(LEASE).renew(false)).await;
    let successor = take(&world.rival().lease(MINUTE)).await;
    assert_error!(expired.extend(MINUTE * 10).await, Lost);
    assert_error!(expired.release().await, Lost);
    // A pushed grant starts short.
    promptly(eventually_async("it has its full lease", async || {
        world.time_left().await > MINUTE / 2
    }))
    .await;
    assert_just_under(world.time_left().await, MINUTE);
    successor.release().await.unwrap();
}

async fn dropping_a_displaced_guard_spares_the_new_hold(world: World) {
    let lock = world.lock().lease(LEASE);
    let old = take(&lock).await;
    world.displace();
    let new = take(&lock).await;
    assert!(new.token() > old.token());
    drop(old);
    sleep(LEASE + MOMENT).await;
    assert!(new.is_held());
    assert_busy(&world.rival()).await;
    new.release().await.unwrap();
}

async fn extend_is_never_cut_back(world: World) {
    let guard = take(&world.lock().lease(LEASE)).await;
    guard.extend(MINUTE).await.unwrap();
    guard.extend(LEASE).await.unwrap();
    guard.reenter().await.unwrap().release().await.unwrap();
    sleep(LEASE).await;
    assert_just_under(world.time_left().await, MINUTE);
    guard.release().await.unwrap();
    world.assert_free().await;
}

async fn extend_prolongs_a_fixed_lease(world: World) {
    let guard = take(&world.lock().lease(LEASE).renew(false)).await;
    guard.extend(MINUTE).await.unwrap();
    sleep(LEASE + MOMENT).await;
    assert!(guard.is_held());
    assert_busy(&world.rival()).await;
}

async fn max_hold_frees_a_leaked_guard_whatever_extend_asks(world: World) {
    let start = Instant::now();
    let guard = take(&world.lock().max_hold(LEASE)).await;
    guard.extend(MINUTE).await.unwrap();
    let held = Held::clone(&guard);
    std::mem::forget(guard);
    let _successor = take(&world.rival()).await;
    assert!(!held.is_held());
    assert_lasted(start, LEASE);
}

async fn max_hold_stops_a_body_that_is_being_renewed(world: World) {
    let start = Instant::now();
    let max_hold = LEASE + LEASE / 3;
    let lock = world.lock().lease(LEASE).max_hold(max_hold);
    let outcome = promptly(lock.run(|_| pending::<()>())).await;
    assert!(!body_finished(outcome));
    assert_lasted(start, max_hold);
    world.becomes_free().await;
}

async fn min_hold_keeps_the_key_but_not_the_caller(world: World) {
    let lock = world.lock().min_hold(MINUTE);
    let held = promptly(lock.run(async |held| held)).await.unwrap();
    assert!(!held.is_held());
    assert_just_under(world.time_left().await, MINUTE);
    assert_busy(&world.rival()).await;
    assert_busy(&world.rival_on(&world.a)).await;
}

async fn min_hold_outlasts_a_shorter_lease_and_then_ends(world: World) {
    let start = Instant::now();
    let min_hold = LEASE + LEASE / 3;
    drop(take(&world.lock().lease(LEASE).min_hold(min_hold)).await);
    let _successor = take(&world.rival()).await;
    assert_lasted(start, min_hold);
}

async fn min_hold_adds_nothing_once_it_has_passed(world: World) {
    let lock = world.lock().min_hold(MOMENT / 2);
    lock.run(|_| sleep(MOMENT)).await.unwrap();
    world.assert_free().await;
}

async fn a_job_fired_by_many_tasks_under_min_hold_runs_once(world: World) {
    let firings = [&world.a, &world.a, &world.a, &world.b].map(async |client| {
        let lock = world.lock_on(client).min_hold(MINUTE).wait(LEASE);
        lock.run(async |_| ()).await
    });
    let (ran, refused): (Vec<_>, Vec<_>) =
        join_all(firings).await.into_iter().partition(Result::is_ok);
    assert_eq!(ran.len(), 1, "{refused:?}");
    for outcome in refused {
        assert_error!(outcome, Busy);
    }
}
