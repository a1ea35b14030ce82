//! Promises 1 and 2: one holder at a time, each with a greater token.

use std::sync::Mutex;

use crate::prelude::*;

contract!(EVERY_KIND =>
    a_held_lock_is_busy_until_released,
    tasks_of_one_client_exclude_each_other,
    other_names_stay_free,
    tokens_grow_with_every_hold,
    tokens_grow_past_a_lost_hold,
    an_expired_holder_knows_before_its_successor_enters,
    a_lost_hold_blocks_nobody_in_its_own_client,
    once_lost_always_lost,
);
contract!(ONE_AT_A_TIME => contending_holders_never_overlap_and_their_tokens_grow);

async fn a_held_lock_is_busy_until_released(world: World) {
    let guard = take(&world.lock()).await;
    assert!(guard.is_held());
    assert_eq!((guard.key(), guard.hold_count()), (KEY, 1));
    assert_busy(&world.rival()).await;

    let error = world.rival().wait(ZERO).acquire().await.unwrap_err();
    assert!(error.to_string().contains(KEY), "{error}");
    assert!(matches!(error, Error::Busy { key, .. } if world.names().contains(&key.as_str())));

    guard.release().await.unwrap();
    world.assert_free().await;
    take(&world.rival()).await.release().await.unwrap();
}

async fn tasks_of_one_client_exclude_each_other(world: World) {
    let guard = take(&world.lock()).await;
    let mut waiter = spawn_acquire(world.rival_on(&world.a));
    assert_pending(&mut waiter).await;
    guard.release().await.unwrap();
    let _successor = entered(waiter).await;
    assert_busy(&world.lock_on(&world.b)).await;
}

async fn other_names_stay_free(world: World) {
    let _guard = take(&world.lock()).await;
    for name in [KEY.to_uppercase(), format!("{KEY} "), format!("{{{KEY}}}")] {
        assert!(world.b.lock(name).try_acquire().await.unwrap().is_some());
    }
}

async fn tokens_grow_with_every_hold(world: World) {
    let mut last = 0;
    for lock in [world.lock(), world.lock(), world.rival()]
        .iter()
        .cycle()
        .take(9)
    {
        let token = lock.run(|held| async move { held.token() }).await.unwrap();
        assert!(last < token && token < 1 << 53, "{token} after {last}");
        last = token;
    }
}

async fn tokens_grow_past_a_lost_hold(world: World) {
    let displaced = take(&world.lock()).await;
    world.displace();
    assert!(take(&world.rival()).await.token() > displaced.token());
}

async fn an_expired_holder_knows_before_its_successor_enters(world: World) {
    let expiring = take(&world.lock().lease(LEASE).renew(false)).await;
    let successor = take(&world.rival()).await;
    assert!(!expiring.is_held());
    assert!(successor.token() > expiring.token());
}

async fn a_lost_hold_blocks_nobody_in_its_own_client(world: World) {
    let lost = take(&world.lock().lease(LEASE)).await;
    let waiter = spawn_acquire(world.rival_on(&world.a));
    world.displace();
    let successor = entered(waiter).await;
    promptly(lost.lost()).await;
    assert!(successor.is_held());
}

async fn once_lost_always_lost(world: World) {
    let guard = take(&world.lock().lease(LEASE)).await;
    world.displace();
    promptly(guard.lost()).await;

    // The key is free, so each of these could bring the hold back if it tried.
    assert_error!(guard.extend(MINUTE).await, Lost);
    assert_error!(guard.reenter().await, Lost);
    assert_error!(guard.scope(world.lock().acquire()).await, Lost);
    assert!(!guard.is_held());
    assert_error!(guard.release().await, Lost);
    world.becomes_free().await;
}

async fn contending_holders_never_overlap_and_their_tokens_grow(world: World) {
    let clients = [world.a.clone(), world.b.clone(), world.connect().await];
    let room = Room::default();
    let tokens = Mutex::new(Vec::new());
    let (room, tokens) = (&room, &tokens);
    join_all(clients.iter().cycle().take(9).map(|client| {
        let lock = world.lock_on(client);
        async move {
            for _ in 0..5 {
                let visit = lock.run(|held| async move {
                    tokens.lock().unwrap().push(held.token());
                    room.stay(Duration::from_millis(1)).await;
                });
                visit.await.unwrap();
            }
        }
    }))
    .await;
    assert_eq!(room.most_at_once(), 1);
    let tokens = tokens.lock().unwrap().clone();
    assert!(
        tokens.is_sorted_by(|earlier, later| earlier < later),
        "{tokens:?}"
    );
    world.becomes_free().await;
}
