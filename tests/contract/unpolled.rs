//! An acquire that is neither polled nor dropped.

use std::pin::pin;

use crate::prelude::*;

contract!(EVERY_KIND =>
    its_grant_lapses_and_the_wait_goes_on_when_the_caller_is_back,
    its_grant_lapses_in_spite_of_min_hold,
    dropping_it_applies_no_min_hold,
);
contract!(&[Kind::All] =>
    it_lets_go_of_the_keys_that_it_has_taken,
    one_that_is_polled_keeps_the_keys_that_it_has_taken,
);

async fn token(world: &World) -> Option<u64> {
    world.b.inspect(KEY).await.unwrap()?.token
}

/// Polls `acquire` once while the key is busy, and returns when it has been granted.
async fn leave_uncollected(world: &World, acquire: impl Future) {
    let holder = take(&world.rival()).await;
    let earlier = holder.token();
    assert!(poll_once(acquire).await.is_none());
    holder.release().await.unwrap();
    promptly(eventually_async("it is granted", async || {
        let info = world.b.inspect(KEY).await.unwrap();
        info.is_some_and(|info| info.holders > 0 && info.token != Some(earlier))
    }))
    .await;
}

async fn its_grant_lapses_and_the_wait_goes_on_when_the_caller_is_back(world: World) {
    let lock = world.lock().lease(LEASE).wait_forever();
    let mut acquire = pin!(lock.acquire());
    leave_uncollected(&world, &mut acquire).await;

    let rival = take(&world.rival()).await;
    assert_pending(&mut acquire).await;
    let earlier = rival.token();
    rival.release().await.unwrap();
    let guard = promptly(acquire).await.unwrap();
    assert!(guard.token() > earlier);
    timeout(LEASE + MOMENT, guard.lost()).await.unwrap_err();
    guard.release().await.unwrap();
    world.becomes_free().await;
}

async fn its_grant_lapses_in_spite_of_min_hold(world: World) {
    let lock = world.lock().lease(LEASE).min_hold(MINUTE);
    let mut acquire = pin!(lock.acquire());
    leave_uncollected(&world, &mut acquire).await;
    take(&world.rival()).await.release().await.unwrap();
}

async fn dropping_it_applies_no_min_hold(world: World) {
    let lock = world.lock().min_hold(MINUTE);
    let mut acquire = Box::pin(lock.acquire());
    leave_uncollected(&world, &mut acquire).await;
    drop(acquire);
    world.becomes_free().await;
}

/// Polls `acquire` until it has [`KEY`] and waits for [`TWIN`].
async fn advance_to_the_second_key(world: &World, acquire: impl Future) {
    let waits = async || world.b.inspect(TWIN).await.unwrap().unwrap().waiters > 0;
    tokio::select! {
        _ = acquire => panic!("it did not wait"),
        () = promptly(eventually_async("it waits for the second key", waits)) => {}
    }
}

async fn it_lets_go_of_the_keys_that_it_has_taken(world: World) {
    let second = take(&world.b.lock(TWIN)).await;
    let lock = world.lock().lease(LEASE).wait_forever();
    let mut acquire = pin!(lock.acquire());
    advance_to_the_second_key(&world, &mut acquire).await;

    let first = take(&world.b.lock(KEY)).await;
    let earlier = first.token();
    drop((first, second));
    let guard = promptly(acquire).await.unwrap();
    assert!(guard.is_held() && guard.token() > earlier);
    guard.release().await.unwrap();
    world.becomes_free().await;
}

async fn one_that_is_polled_keeps_the_keys_that_it_has_taken(world: World) {
    let second = take(&world.b.lock(TWIN)).await;
    let lock = world.lock().lease(LEASE).wait_forever();
    let mut acquire = pin!(lock.acquire());
    advance_to_the_second_key(&world, &mut acquire).await;
    let first_token = token(&world).await;

    timeout(LEASE * 4, &mut acquire).await.unwrap_err();
    drop(second);
    assert_eq!(Some(promptly(acquire).await.unwrap().token()), first_token);
}
