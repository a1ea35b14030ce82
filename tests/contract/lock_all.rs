//! Several keys, all or none.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::prelude::*;

contract!(&[Kind::All] =>
    every_key_is_held_under_its_own_token,
    opposite_orders_both_progress,
    one_busy_key_leaves_the_others_free,
    cancelling_midway_leaves_no_part_held,
    a_key_named_twice_is_taken_once,
    losing_any_key_loses_the_hold,
    keys_taken_early_outlive_a_long_wait_for_the_rest,
    one_wait_covers_all_the_keys,
    a_scope_covers_each_key,
    a_held_key_is_reentered_among_new_ones,
    readers_of_several_keys_hold_together,
    extend_and_min_hold_reach_every_key,
    more_keys_than_one_batch_are_taken_and_released,
);

/// Neither sorted nor in one Cluster slot.
const NAMES: [&str; 3] = ["m", "z", "a"];

async fn taken(world: &World) -> Vec<&'static str> {
    let mut taken = Vec::new();
    for name in NAMES {
        taken.extend(world.b.inspect(name).await.unwrap().map(|_| name));
    }
    taken
}

async fn comes_down_to(world: &World, names: &[&str]) {
    promptly(eventually_async("the other keys are free", async || {
        taken(world).await == names
    }))
    .await;
}

async fn every_key_is_held_under_its_own_token(world: World) {
    let guard = take(&world.a.lock_all(NAMES)).await;
    assert_eq!(
        (guard.key(), Some(guard.token())),
        ("m", guard.token_for("m"))
    );
    assert_eq!(guard.token_for("other"), None);
    let tokens = NAMES.map(|name| guard.token_for(name).unwrap());
    for (name, token) in NAMES.into_iter().zip(tokens) {
        assert_eq!(
            world.b.inspect(name).await.unwrap().unwrap().token,
            Some(token)
        );
        assert_busy(&world.b.lock(name)).await;
    }
    guard.release().await.unwrap();
    for (name, token) in NAMES.into_iter().zip(tokens) {
        assert!(take(&world.b.lock(name).wait(ZERO)).await.token() > token);
    }
}

async fn opposite_orders_both_progress(world: World) {
    let room = Room::default();
    let locks = [
        world.a.lock_all(["x", "y"]),
        world.b.lock_all(["y", "x"]),
        world.a.lock_all(["y", "z", "x"]),
        world.b.lock("y"),
    ];
    join_all(locks.map(async |lock| {
        for _ in 0..10 {
            lock.run(|_| room.stay(Duration::from_millis(1)))
                .await
                .unwrap();
        }
    }))
    .await;
    assert_eq!((room.visits(), room.most_at_once()), (40, 1));
}

async fn one_busy_key_leaves_the_others_free(world: World) {
    for name in NAMES {
        let holder = take(&world.b.lock(name)).await;
        assert_busy(&world.a.lock_all(NAMES).min_hold(MINUTE)).await;
        let attempt = world.a.lock_all(NAMES).wait(MOMENT).acquire().await;
        assert!(
            matches!(&attempt, Err(Error::Busy { key, .. }) if key == name),
            "{attempt:?}"
        );
        comes_down_to(&world, &[name]).await;
        holder.release().await.unwrap();
    }
}

async fn cancelling_midway_leaves_no_part_held(world: World) {
    for name in NAMES {
        let holder = take(&world.b.lock(name)).await;
        let mut waiter = spawn_acquire(world.a.lock_all(NAMES));
        assert_pending(&mut waiter).await;
        waiter.abort();
        comes_down_to(&world, &[name]).await;
        holder.release().await.unwrap();
    }
    comes_down_to(&world, &[]).await;
}

async fn a_key_named_twice_is_taken_once(world: World) {
    let guard = take(&world.a.lock_all([KEY, TWIN, KEY])).await;
    assert_eq!(world.hold_count().await, 1);
    guard.release().await.unwrap();
    world.assert_free().await;
}

async fn losing_any_key_loses_the_hold(world: World) {
    for name in NAMES {
        let (task, held) = hold_in_task(world.a.lock_all(NAMES).lease(LEASE)).await;
        assert!(world.b.force_release(name).await.unwrap());
        let outcome = promptly(task).await.unwrap();
        assert!(
            matches!(&outcome, Err(Error::Lost { key, .. }) if key == name),
            "{outcome:?}"
        );
        assert!(!held.is_held());
        comes_down_to(&world, &[]).await;
    }
}

async fn keys_taken_early_outlive_a_long_wait_for_the_rest(world: World) {
    let holder = take(&world.b.lock("z")).await;
    let waiter = spawn_acquire(world.a.lock_all(NAMES).lease(LEASE).renew(false));
    sleep(LEASE + MOMENT).await;
    drop(holder);
    let guard = entered(waiter).await;
    assert!(guard.is_held());
    assert_eq!(taken(&world).await, NAMES);
}

async fn one_wait_covers_all_the_keys(world: World) {
    // The keys come free one by one, each within a wait of the one before.
    let step = LEASE / 2;
    let mut holders = Vec::new();
    for name in ["a", "m", "z"] {
        holders.push(take(&world.b.lock(name)).await);
    }
    let waiter = spawn_acquire(world.a.lock_all(NAMES).wait(step + step / 2));
    for holder in holders {
        sleep(step).await;
        drop(holder);
    }
    assert_error!(promptly(waiter).await.unwrap(), Busy);
}

async fn a_scope_covers_each_key(world: World) {
    let guard = take(&world.a.lock_all(NAMES)).await;
    for name in NAMES {
        let inner = guard.scope(take(&world.a.lock(name))).await;
        assert_eq!((inner.key(), inner.hold_count()), (name, 2));
        assert_eq!(Some(inner.token()), guard.token_for(name));
    }
}

async fn a_held_key_is_reentered_among_new_ones(world: World) {
    let outer = take(&world.a.lock("z")).await;
    let inner = outer.scope(take(&world.a.lock_all(NAMES))).await;
    assert_eq!(inner.token_for("z"), Some(outer.token()));
    assert_eq!(taken(&world).await, NAMES);
    inner.release().await.unwrap();
    assert_eq!(taken(&world).await, ["z"]);
}

async fn readers_of_several_keys_hold_together(world: World) {
    let _ours = take(&world.a.lock_all(NAMES).shared()).await;
    let _theirs = take(&world.b.lock_all(NAMES).shared()).await;
    for name in NAMES {
        assert_busy(&world.b.lock(name)).await;
    }
}

async fn extend_and_min_hold_reach_every_key(world: World) {
    let assert_left = async |expected| {
        for name in NAMES {
            let info = world.b.inspect(name).await.unwrap().unwrap();
            assert_just_under(info.time_left.unwrap(), expected);
        }
    };
    let guard = take(&world.a.lock_all(NAMES).min_hold(MINUTE)).await;
    guard.extend(MINUTE * 5).await.unwrap();
    assert_left(MINUTE * 5).await;
    guard.release().await.unwrap();
    assert_left(MINUTE).await;
}

/// The first key is re-entered, so it goes on when the other is lost.
#[tokio::test]
async fn a_body_is_not_polled_again_once_a_later_key_is_lost() {
    let client = Client::connect("memory://").await.unwrap();
    let outer = take(&client.lock("a")).await;
    let (lock, polls) = (client.lock_all(["a", "b"]), AtomicU32::new(0));
    let body = std::future::poll_fn(|_| {
        polls.fetch_add(1, SeqCst);
        std::task::Poll::<()>::Pending
    });
    let mut run = Box::pin(outer.scope(lock.run(|_| body)));
    assert_pending(&mut run).await;
    let before = polls.load(SeqCst);
    assert!(before > 0 && client.force_release("b").await.unwrap());
    assert_error!(promptly(run).await, Lost);
    assert_eq!(polls.load(SeqCst), before);
}

fn numbered(client: &Client, count: u32) -> Lock {
    client.lock_all((0..count).map(|number| number.to_string()))
}

async fn more_keys_than_one_batch_are_taken_and_released(world: World) {
    let lock = numbered(&world.a, 70).wait_forever();
    let guard = lock.acquire().await.unwrap();
    assert_busy(&world.b.lock("69")).await;
    guard.release().await.unwrap();
    world.becomes_free().await;
}

/// The limit is checked before any store is asked, so one store shows it.
#[tokio::test]
async fn one_to_a_thousand_keys_are_valid() {
    let client = Client::connect("memory://").await.unwrap();
    assert_error!(numbered(&client, 0).acquire().await, Invalid);
    assert_error!(numbered(&client, 1001).acquire().await, Invalid);
    let guard = take(&numbered(&client, 1000)).await;
    assert!(guard.token_for("999").is_some());
}
