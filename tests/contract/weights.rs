//! Several permits at once.

use crate::prelude::*;

contract!(&[Kind::Permits] =>
    two_jobs_that_each_want_three_of_four_take_turns,
    lighter_callers_do_not_pass_a_heavy_waiter,
    a_heavy_waiter_that_gives_up_lets_the_others_in,
    every_permit_is_renewed_kept_and_expires,
    re_entry_takes_no_more_and_may_not_want_more,
    a_wrong_weight_is_refused,
);

fn of_four(client: &Client, weight: u32) -> Lock {
    client.lock(KEY).permits(4).weight(weight)
}

async fn two_jobs_that_each_want_three_of_four_take_turns(world: World) {
    let room = Room::default();
    join_all(
        [&world.a, &world.b, &world.a, &world.b].map(async |client| {
            for _ in 0..4 {
                promptly(of_four(client, 3).run(|_| room.stay(MOMENT / 30)))
                    .await
                    .unwrap();
            }
        }),
    )
    .await;
    assert_eq!((room.most_at_once(), room.visits()), (1, 16));

    let _three = take(&of_four(&world.a, 3)).await;
    assert_busy(&of_four(&world.b, 2)).await;
    let _one = take(&of_four(&world.b, 1)).await;
    assert_eq!(world.info().await.holders, 4);
}

async fn lighter_callers_do_not_pass_a_heavy_waiter(world: World) {
    let third = world.connect().await;
    let holder = take(&of_four(&world.a, 1)).await;
    let heavy = world.enqueue(of_four(&world.b, 4)).await;
    assert_eq!(world.waiters().await, 1);
    let mut light = Vec::new();
    for client in [&world.a, &world.b, &third] {
        assert_busy(&of_four(client, 1)).await;
        light.push(spawn_acquire(of_four(client, 1)));
    }
    sleep(MOMENT).await;
    holder.release().await.unwrap();
    let heavy = entered(heavy).await;
    assert!(!light.iter().any(Waiter::is_finished));
    heavy.release().await.unwrap();
    drop(join_all(light.into_iter().map(entered)).await);
    world.becomes_free().await;
}

async fn a_heavy_waiter_that_gives_up_lets_the_others_in(world: World) {
    let holder = take(&of_four(&world.a, 2)).await;
    let heavy = world.enqueue(of_four(&world.b, 3)).await;
    let light = world.enqueue(of_four(&world.a, 2)).await;
    heavy.abort();
    drop((entered(light).await, holder));
    world.becomes_free().await;
}

async fn every_permit_is_renewed_kept_and_expires(world: World) {
    let renewed = take(&of_four(&world.a, 2).lease(LEASE)).await;
    let abandoned = take(&of_four(&world.a, 2).lease(LEASE).renew(false)).await;
    let successor = take(&of_four(&world.b, 2).min_hold(MINUTE)).await;
    assert!(renewed.is_held() && !abandoned.is_held());
    successor.release().await.unwrap();
    assert_eq!(world.info().await.holders, 4);
    assert_busy(&of_four(&world.b, 1)).await;
    assert!(world.b.force_release(KEY).await.unwrap());
    world.becomes_free().await;
}

async fn re_entry_takes_no_more_and_may_not_want_more(world: World) {
    let outer = take(&of_four(&world.a, 2)).await;
    for weight in [1, 2] {
        let _inner = outer.scope(take(&of_four(&world.a, weight))).await;
        assert_eq!(world.info().await.holders, 2);
    }
    let more = promptly(outer.scope(of_four(&world.a, 3).acquire())).await;
    assert_error!(more, Invalid, "weight(3)", "weight(2)");
}

async fn a_wrong_weight_is_refused(world: World) {
    let many = world.a.lock(KEY).permits(100);
    for lock in [
        of_four(&world.a, 0),
        of_four(&world.a, 5),
        many.clone().weight(65),
        world.a.lock(KEY).weight(2),
        world.a.lock(KEY).shared().weight(0),
    ] {
        assert_error!(lock.acquire().await, Invalid, "weight");
    }
    world.assert_free().await;
    let _most = take(&many.weight(64)).await;
    assert_eq!(world.info().await.holders, 64);
}
