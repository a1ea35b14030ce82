//! Strict arrival order.

use crate::prelude::*;

contract!(&[Kind::Fair] =>
    tasks_of_all_clients_enter_in_arrival_order,
    a_zero_wait_does_not_pass_a_waiter,
    a_cancelled_waiter_leaves_the_order_intact,
    a_fair_reader_does_not_pass_an_earlier_writer,
);

async fn queue_up(world: &World, clients: &[&Client]) -> Vec<Waiter> {
    let mut waiters = Vec::new();
    for client in clients {
        waiters.push(world.enqueue(world.lock_on(client)).await);
    }
    waiters
}

/// Each waiter keeps the lock until it is looked at, so one out of turn blocks the rest.
async fn assert_enter_in_order(waiters: Vec<Waiter>) {
    for waiter in waiters {
        entered(waiter).await.release().await.unwrap();
    }
}

async fn tasks_of_all_clients_enter_in_arrival_order(world: World) {
    let (a, b) = (&world.a, &world.b);
    let holder = take(&world.lock()).await;
    let waiters = queue_up(&world, &[a, a, b, a, b, b, a]).await;
    drop(holder);
    assert_enter_in_order(waiters).await;
    world.assert_free().await;
}

async fn a_zero_wait_does_not_pass_a_waiter(world: World) {
    let holder = take(&world.lock()).await;
    let waiter = world.enqueue(world.rival()).await;
    drop(holder);
    assert_busy(&world.lock()).await;
    assert!(entered(waiter).await.is_held());
}

async fn a_cancelled_waiter_leaves_the_order_intact(world: World) {
    let (a, b) = (&world.a, &world.b);
    let holder = take(&world.lock()).await;
    let mut waiters = queue_up(&world, &[a, b, a, b, a]).await;
    waiters.remove(3).abort();
    waiters.remove(0).abort();
    drop(holder);
    assert_enter_in_order(waiters).await;
}

async fn a_fair_reader_does_not_pass_an_earlier_writer(world: World) {
    let holder = take(&world.lock()).await;
    let mut waiters = Vec::new();
    for lock in [
        world.lock().shared(),
        world.rival(),
        world.lock().shared(),
        world.lock(),
    ] {
        waiters.push(world.enqueue(lock).await);
    }
    drop(holder);
    for index in 0..waiters.len() {
        let guard = entered(waiters.remove(0)).await;
        assert_eq!(world.info().await.holders, 1, "waiter {index} has company");
        drop(guard);
    }
}
