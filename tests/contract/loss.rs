//! What a body and its caller see when a hold ends early.

use crate::prelude::*;

contract!(EVERY_KIND =>
    a_loss_cancels_the_body_by_default,
    a_loss_found_at_release_says_that_the_body_finished,
    on_lost_finish_returns_the_value,
    the_error_of_the_body_wins_over_a_loss,
    scope_never_cancels,
    lost_resolves_for_every_listener_at_release,
    extend_reenter_and_release_each_notice_a_displacement,
    the_body_never_starts_without_the_lock,
);

async fn a_loss_cancels_the_body_by_default(world: World) {
    let (task, held) = hold_in_task(world.lock().lease(LEASE)).await;
    world.displace();
    assert!(!body_finished(promptly(task).await.unwrap()));
    assert!(!held.is_held());
}

async fn a_loss_found_at_release_says_that_the_body_finished(world: World) {
    // Blocking gives the body no await at which it could be cancelled.
    let lock = world.lock().lease(LEASE).renew(false);
    let outcome = lock.run(async |_| std::thread::sleep(LEASE + MOMENT)).await;
    assert!(body_finished(outcome));
}

async fn on_lost_finish_returns_the_value(world: World) {
    let body = async |held: Held| {
        world.displace();
        held.lost().await;
        sleep(MOMENT).await;
        held.is_held()
    };
    let lock = world.lock().lease(LEASE).on_lost(OnLost::Finish);
    assert!(!promptly(lock.run(body)).await.unwrap());
}

async fn the_error_of_the_body_wins_over_a_loss(world: World) {
    for on_lost in [OnLost::Cancel, OnLost::Finish] {
        let body = async |_| -> anyhow::Result<()> {
            world.displace();
            anyhow::bail!("out of stock")
        };
        let error = world
            .lock()
            .on_lost(on_lost)
            .try_run(body)
            .await
            .unwrap_err();
        assert_eq!(error.to_string(), "out of stock");
    }
}

async fn scope_never_cancels(world: World) {
    let guard = take(&world.lock().lease(LEASE)).await;
    let body = async {
        world.displace();
        guard.lost().await;
        sleep(MOMENT).await;
        "finished"
    };
    assert_eq!(promptly(guard.scope(body)).await, "finished");
}

async fn lost_resolves_for_every_listener_at_release(world: World) {
    let guard = take(&world.lock()).await;
    let mut listeners = join_all((0..3).map(|_| {
        let held = Held::clone(&guard);
        tokio::spawn(async move { held.lost().await })
    }));
    assert_pending(&mut listeners).await;
    guard.release().await.unwrap();
    assert!(promptly(listeners).await.iter().all(Result::is_ok));
}

async fn extend_reenter_and_release_each_notice_a_displacement(world: World) {
    let guard = take(&world.lock()).await;
    world.displace();
    assert_error!(guard.extend(MINUTE).await, Lost);
    assert!(!guard.is_held());
    drop(guard);

    let guard = take(&world.lock()).await;
    world.displace();
    assert_error!(guard.reenter().await, Lost);
    assert!(!guard.is_held());
    drop(guard);

    let guard = take(&world.lock()).await;
    world.displace();
    assert_error!(guard.release().await, Lost);
    world.becomes_free().await;
}

async fn the_body_never_starts_without_the_lock(world: World) {
    let _holder = take(&world.rival()).await;
    let body = |_| -> std::future::Ready<Result<(), Error>> { panic!("ran unlocked") };
    assert_error!(world.lock().wait(ZERO).run(body).await, Busy);
    assert_error!(world.lock().wait(MOMENT).try_run(body).await, Busy);
}
