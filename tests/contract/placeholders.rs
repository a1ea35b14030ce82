//! A waiter enters when the placeholder that `min_hold` leaves has ended, not at its next poll.

use crate::prelude::*;

contract!(&[Kind::Shared] =>
    a_writer_follows_a_readers_placeholder,
    a_writer_follows_a_placeholder_that_outlasts_the_last_reader,
);
contract!(&[Kind::Permits] =>
    a_waiter_follows_a_placeholder_beside_a_long_holder,
    each_placeholder_admits_a_waiter,
);
contract!(&[Kind::Exclusive] =>
    the_next_waiter_follows_a_placeholder_when_the_first_leaves,
    a_waiter_of_long_standing_follows_a_placeholder,
);

const MIN_HOLD: Duration = Duration::from_millis(400);
/// A waiter that hears nothing asks again after a second.
const BEFORE_A_POLL: Duration = Duration::from_millis(900);

/// Takes `holders`, queues `waiters`, and releases the holders in order. Then the first `leavers`
/// of the waiters give up, and the others must enter. A slow machine only makes it take more tries.
async fn assert_prompt(world: &World, holders: &[Lock], waiters: &[Lock], leavers: usize) {
    let observer = world.connect().await;
    eventually_async("the waiters enter before they poll", async || {
        let start = Instant::now();
        let guards = join_all(holders.iter().map(take)).await;
        let mut waiting = Vec::new();
        for waiter in waiters {
            waiting.push(spawn_acquire(waiter.clone()));
            eventually_async("the waiter has queued", async || {
                let info = observer.inspect(KEY).await.unwrap();
                info.is_some_and(|info| info.waiters as usize == waiting.len())
            })
            .await;
        }
        for guard in guards {
            guard.release().await.unwrap();
        }
        for leaver in waiting.drain(..leavers) {
            leaver.abort();
        }
        let left_placeholders = start.elapsed() < MIN_HOLD;
        let guards = join_all(waiting.into_iter().map(entered)).await;
        assert_lasted(start, MIN_HOLD);
        let prompt = start.elapsed() < BEFORE_A_POLL;
        for guard in guards {
            guard.release().await.unwrap();
        }
        left_placeholders && prompt
    })
    .await;
}

async fn a_writer_follows_a_readers_placeholder(world: World) {
    let readers = [world.lock().min_hold(MIN_HOLD)];
    assert_prompt(&world, &readers, &[world.rival()], 0).await;
}

async fn a_writer_follows_a_placeholder_that_outlasts_the_last_reader(world: World) {
    let readers = [world.lock().min_hold(MIN_HOLD), world.lock()];
    assert_prompt(&world, &readers, &[world.rival()], 0).await;
}

async fn a_waiter_follows_a_placeholder_beside_a_long_holder(world: World) {
    let [ours, theirs] = [&world.a, &world.b].map(|client| client.lock(KEY).permits(2));
    let _long = take(&ours).await;
    assert_prompt(&world, &[ours.min_hold(MIN_HOLD)], &[theirs], 0).await;
}

async fn each_placeholder_admits_a_waiter(world: World) {
    let clients = [&world.a, &world.b, &world.connect().await];
    let [ours, second, third] = clients.map(|client| client.lock(KEY).permits(2));
    let holders = [MIN_HOLD, MIN_HOLD * 3 / 2].map(|min_hold| ours.clone().min_hold(min_hold));
    assert_prompt(&world, &holders, &[second, third], 0).await;
}

async fn the_next_waiter_follows_a_placeholder_when_the_first_leaves(world: World) {
    let waiters = [world.rival(), world.rival_on(&world.connect().await)];
    assert_prompt(&world, &[world.lock().min_hold(MIN_HOLD)], &waiters, 1).await;
}

/// After two seconds, a waiter leaves half a second between polls, however soon the key expires.
async fn a_waiter_of_long_standing_follows_a_placeholder(world: World) {
    let [release_at, min_hold, next_poll] = [2150, 2250, 2600].map(Duration::from_millis);
    eventually_async("the waiter enters before it polls", async || {
        let start = Instant::now();
        let guard = take(&world.lock().min_hold(min_hold)).await;
        let waiter = world.enqueue(world.rival()).await;
        sleep(release_at.saturating_sub(start.elapsed())).await;
        guard.release().await.unwrap();
        let guard = entered(waiter).await;
        let prompt = start.elapsed() < next_poll;
        guard.release().await.unwrap();
        prompt
    })
    .await;
}
