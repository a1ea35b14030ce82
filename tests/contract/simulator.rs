//! What only `memory://` has.

use lock_core::Simulator;

use crate::prelude::*;

async fn memory() -> (Client, Simulator) {
    let client = Client::connect("memory://").await.unwrap();
    let simulator = client.simulator().unwrap();
    (client, simulator)
}

#[tokio::test]
async fn each_client_is_its_own_world() {
    let ((first, _), (second, simulator)) = (memory().await, memory().await);
    let guard = take(&first.lock(KEY)).await;
    assert!(second.lock(KEY).try_acquire().await.unwrap().is_some());
    simulator.lose(KEY);
    simulator.set_unavailable(true);
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_busy_key_keeps_every_kind_waiting_until_it_is_freed() {
    let (client, simulator) = memory().await;
    for kind in EVERY_KIND {
        let lock = kind.lock(&client, KEY, TWIN);
        simulator.set_busy(KEY, true);
        assert_busy(&lock).await;
        assert!(client.inspect(KEY).await.unwrap().is_some());
        let mut waiter = spawn_acquire(lock);
        assert_pending(&mut waiter).await;
        simulator.set_busy(KEY, false);
        entered(waiter).await.release().await.unwrap();
    }
}

#[tokio::test]
async fn lose_stops_the_body_without_waiting_for_a_renewal() {
    let (client, simulator) = memory().await;
    for kind in EVERY_KIND {
        let (task, held) = hold_in_task(kind.lock(&client, KEY, TWIN).lease(MINUTE * 10)).await;
        simulator.lose(KEY);
        promptly(held.lost()).await;
        assert!(!body_finished(promptly(task).await.unwrap()));
    }
}

#[tokio::test]
async fn an_outage_fails_short_waits_and_delays_long_ones() {
    let (client, simulator) = memory().await;
    let lock = client.lock(KEY);
    simulator.set_unavailable(true);
    assert_error!(lock.try_acquire().await, Unavailable);
    assert_error!(lock.clone().wait(MOMENT).acquire().await, Unavailable);
    assert_error!(client.inspect(KEY).await, Unavailable);
    assert_error!(client.force_release(KEY).await, Unavailable);
    let mut waiter = spawn_acquire(lock);
    assert_pending(&mut waiter).await;
    simulator.set_unavailable(false);
    assert!(entered(waiter).await.is_held());
}

#[tokio::test]
async fn an_outage_longer_than_the_lease_loses_the_hold() {
    let (client, simulator) = memory().await;
    let guard = take(&client.lock(KEY).lease(LEASE)).await;
    simulator.set_unavailable(true);
    promptly(guard.lost()).await;
    simulator.set_unavailable(false);
    assert_error!(guard.release().await, Lost);
}

#[tokio::test]
async fn a_release_in_an_outage_goes_on_in_the_background() {
    let (client, simulator) = memory().await;
    let lock = client.lock(KEY).lease(MINUTE);
    let guard = take(&lock).await;
    simulator.set_unavailable(true);
    assert_error!(promptly(guard.release()).await, Unavailable);
    simulator.set_unavailable(false);

    let body = async |_| {
        simulator.set_unavailable(true);
        "value"
    };
    assert_eq!(promptly(lock.run(body)).await.unwrap(), "value");
    simulator.set_unavailable(false);
    assert!(take(&lock).await.is_held());
}

contract!(&[Kind::Exclusive] => only_memory_has_a_simulator);

async fn only_memory_has_a_simulator(world: World) {
    if world.is_memory() {
        world.a.simulator().unwrap();
    } else {
        let message = assert_error!(world.a.simulator(), Invalid);
        assert!(message.contains("memory://"), "{message}");
    }
}
