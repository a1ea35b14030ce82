//! Promise 7: waiters are served in turn, and a wait ends.
//!
//! A busy machine can make anything late, so the exact moments are checked in the simulation.

use crate::prelude::*;

contract!(EVERY_KIND =>
    a_waiter_enters_at_release,
    a_wait_ends_busy_and_not_early,
    a_short_wait_ends_behind_a_long_one,
    the_wait_of_the_client_applies_unless_the_lock_sets_one,
    any_wait_is_valid,
    a_zero_wait_never_queues,
    a_wait_that_ends_leaves_the_queue,
    a_waiter_enters_with_a_whole_lease,
    a_waiter_keeps_its_own_options,
);
contract!(ONE_AT_A_TIME =>
    tasks_of_one_client_enter_in_order,
    waiting_clients_all_enter_and_keep_their_places,
    cancelling_the_woken_waiter_admits_the_next,
    a_busy_client_lets_another_in,
);

async fn a_waiter_enters_at_release(world: World) {
    let holder = take(&world.rival()).await;
    let mut waiter = spawn_acquire(world.lock().wait_forever());
    assert_pending(&mut waiter).await;
    let token = holder.token();
    holder.release().await.unwrap();
    assert!(entered(waiter).await.token() > token);
}

async fn a_wait_ends_busy_and_not_early(world: World) {
    let _holder = take(&world.rival()).await;
    let start = Instant::now();
    assert_error!(promptly(world.lock().wait(MOMENT).acquire()).await, Busy);
    assert!(start.elapsed() >= MOMENT);
}

async fn a_short_wait_ends_behind_a_long_one(world: World) {
    let holder = take(&world.rival()).await;
    let patient = world.enqueue(world.lock().wait_forever()).await;
    assert_error!(promptly(world.lock().wait(MOMENT).acquire()).await, Busy);
    assert_busy(&world.lock()).await;
    holder.release().await.unwrap();
    assert!(entered(patient).await.is_held());
}

async fn the_wait_of_the_client_applies_unless_the_lock_sets_one(world: World) {
    let client = world
        .connect_with(|builder| builder.wait(MOMENT / 10))
        .await;
    let holder = take(&world.rival_on(&client).wait(MINUTE)).await;
    assert_error!(promptly(world.lock_on(&client).acquire()).await, Busy);
    let mut waiter = spawn_acquire(world.lock_on(&client).wait(MINUTE));
    assert_pending(&mut waiter).await;
    drop(holder);
    assert!(entered(waiter).await.is_held());
}

async fn any_wait_is_valid(world: World) {
    for wait in [ZERO, Duration::from_nanos(1), Duration::MAX] {
        take(&world.lock().wait(wait))
            .await
            .release()
            .await
            .unwrap();
    }
    let holder = take(&world.rival()).await;
    let waiter = world.enqueue(world.lock().wait(Duration::MAX)).await;
    drop(holder);
    assert!(entered(waiter).await.is_held());
}

async fn a_zero_wait_never_queues(world: World) {
    let _holder = take(&world.rival()).await;
    assert_busy(&world.lock().wait_forever()).await;
    assert_error!(world.lock().wait(ZERO).acquire().await, Busy);
    assert_eq!(world.waiters().await, 0);
}

async fn a_wait_that_ends_leaves_the_queue(world: World) {
    let holder = take(&world.rival()).await;
    world.enqueue(world.lock()).await.abort();
    assert_error!(world.lock().wait(MOMENT).acquire().await, Busy);
    promptly(eventually_async("the queue is empty", async || {
        world.waiters().await == 0
    }))
    .await;
    holder.release().await.unwrap();
    sleep(MOMENT).await;
    world.becomes_free().await;
}

async fn a_waiter_enters_with_a_whole_lease(world: World) {
    let holder = take(&world.rival()).await;
    let waiter = world
        .enqueue(world.lock().lease(LEASE).max_hold(LEASE))
        .await;
    sleep(LEASE).await;
    drop(holder);
    let guard = entered(waiter).await;
    assert!(guard.is_held());
    guard.release().await.unwrap();
}

async fn a_waiter_keeps_its_own_options(world: World) {
    let leases = [MINUTE, MINUTE * 5, MINUTE * 5, MINUTE * 2];
    let runs = leases.into_iter().enumerate().map(async |(index, lease)| {
        let lock = if index % 2 == 0 {
            world.lock()
        } else {
            world.rival_on(&world.a)
        };
        let lock = lock.lease(lease);
        let body = async |_| assert!(world.time_left().await > lease - SLACK);
        lock.run(body).await.unwrap();
    });
    join_all(runs).await;
}

async fn tasks_of_one_client_enter_in_order(world: World) {
    let holder = take(&world.rival()).await;
    let lock = world.lock();
    let mut runs = Box::pin(try_join_all(
        (0..10).map(|_| lock.run(async |held| held.token())),
    ));
    assert_pending(&mut runs).await;
    drop(holder);
    let tokens = promptly(runs).await.unwrap();
    assert!(tokens.is_sorted(), "{tokens:?}");
}

async fn waiting_clients_all_enter_and_keep_their_places(world: World) {
    let holder = take(&world.lock()).await;
    let mut waiters = Vec::new();
    for _ in 0..3 {
        waiters.push(world.enqueue(world.lock_on(&world.connect().await)).await);
    }
    // Longer than a silent waiter may keep its place.
    sleep(Duration::from_millis(3500)).await;
    drop(holder);
    let tokens = join_all(
        waiters
            .into_iter()
            .map(async |waiter| entered(waiter).await.token()),
    )
    .await;
    assert!(tokens.is_sorted() || world.is_quorum(), "{tokens:?}");
}

async fn cancelling_the_woken_waiter_admits_the_next(world: World) {
    // Behind a holder of its own client the lock is handed over; behind another it is granted.
    for holding_client in [&world.a, &world.b] {
        let lock = world.lock();
        let holder = take(&world.lock_on(holding_client)).await;
        let mut woken = Box::pin(lock.acquire());
        assert!(poll_once(&mut woken).await.is_none());
        let next = spawn_acquire(lock.clone());
        yield_now().await;
        holder.release().await.unwrap();
        sleep(MOMENT).await;
        drop(woken);
        entered(next).await.release().await.unwrap();
    }
    world.becomes_free().await;
}

async fn a_busy_client_lets_another_in(world: World) {
    let lock = world.lock();
    let hogs = join_all((0..4).map(async |_| {
        loop {
            lock.run(|_| sleep(Duration::from_millis(1))).await.unwrap();
        }
    }));
    let outsider = async {
        for _ in 0..3 {
            sleep(MOMENT / 10).await;
            take(&world.rival()).await.release().await.unwrap();
        }
    };
    tokio::select! {
        _ = hogs => unreachable!(),
        () = outsider => {}
    }
    world.becomes_free().await;
}
