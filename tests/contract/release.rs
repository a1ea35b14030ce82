//! Promise 3: every way out of a hold frees the key, long before its lease would.

use crate::prelude::*;

contract!(EVERY_KIND =>
    run_returns_the_value_once_the_key_is_free,
    an_early_error_releases,
    a_panic_releases,
    a_panic_before_the_body_exists_releases,
    a_timeout_releases,
    an_abort_releases,
    a_guard_dropped_with_no_runtime_releases,
    a_dropped_guard_does_not_make_its_own_client_busy,
    a_kept_held_does_not_keep_the_lock,
    an_acquire_dropped_at_any_point_leaves_nothing,
    a_guard_outlives_its_client_and_lock,
);

async fn run_returns_the_value_once_the_key_is_free(world: World) {
    let body = async |held: Held| {
        assert!(held.is_held());
        world.assert_taken().await;
        "value"
    };
    assert_eq!(world.lock().run(body).await.unwrap(), "value");
    world.assert_free().await;
}

async fn an_early_error_releases(world: World) {
    let body = async |_| anyhow::Ok("seven".parse::<u8>()?);
    let error = world.lock().try_run(body).await.unwrap_err();
    assert!(error.is::<std::num::ParseIntError>(), "{error}");
    world.assert_free().await;
}

async fn a_panic_releases(world: World) {
    let lock = world.lock();
    let task = tokio::spawn(async move { lock.run(async |_| panic!("in the body")).await });
    assert!(task.await.unwrap_err().is_panic());
    world.becomes_free().await;
}

async fn a_panic_before_the_body_exists_releases(world: World) {
    let lock = world.lock();
    let make_body = |_| -> std::future::Ready<()> { panic!("in the closure") };
    let task = tokio::spawn(async move { lock.run(make_body).await });
    assert!(task.await.unwrap_err().is_panic());
    world.becomes_free().await;
}

async fn a_timeout_releases(world: World) {
    let lock = world.lock();
    let (started, has_started) = oneshot::channel();
    let mut run = Box::pin(lock.run(async |_| {
        started.send(()).unwrap();
        pending::<()>().await;
    }));
    tokio::select! {
        outcome = &mut run => panic!("the body ended with {outcome:?}"),
        _ = has_started => {}
    }
    timeout(ZERO, run).await.unwrap_err();
    world.becomes_free().await;
}

async fn an_abort_releases(world: World) {
    let (task, held) = hold_in_task(world.lock()).await;
    task.abort();
    world.becomes_free().await;
    assert!(!held.is_held());
}

async fn a_guard_dropped_with_no_runtime_releases(world: World) {
    let guard = take(&world.lock()).await;
    std::thread::spawn(move || drop(guard)).join().unwrap();
    world.becomes_free().await;
}

async fn a_dropped_guard_does_not_make_its_own_client_busy(world: World) {
    for lock in [world.lock(), world.rival_on(&world.a)]
        .iter()
        .cycle()
        .take(10)
    {
        assert!(lock.try_acquire().await.unwrap().is_some());
    }
}

async fn a_kept_held_does_not_keep_the_lock(world: World) {
    let held = world.lock().run(async |held| held).await.unwrap();
    world.assert_free().await;
    assert!(!held.is_held());
    assert_eq!(held.key(), KEY);
    promptly(held.lost()).await;
}

async fn an_acquire_dropped_at_any_point_leaves_nothing(world: World) {
    let lock = world.lock();
    for pause in [ZERO, Duration::from_micros(200), Duration::from_millis(20)] {
        for polls in 0..5 {
            let mut acquire = Box::pin(lock.acquire());
            for _ in 0..polls {
                if poll_once(&mut acquire).await.is_some() {
                    break;
                }
                // Blocking, so that the reply can arrive and never be looked at.
                std::thread::sleep(pause);
            }
        }
    }
    take(&world.rival()).await.release().await.unwrap();
    take(&lock).await.release().await.unwrap();
    world.becomes_free().await;
}

async fn a_guard_outlives_its_client_and_lock(world: World) {
    let lock = world.lock_on(&world.connect().await).lease(LEASE);
    let guard = take(&lock).await;
    drop(lock);
    sleep(LEASE + MOMENT).await;
    assert!(guard.is_held());
    assert_busy(&world.rival()).await;
    drop(guard);
    world.becomes_free().await;
}
