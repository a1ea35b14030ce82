//! Input at and past the limits.

use crate::prelude::*;

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

contract!(EVERY_KIND =>
    names_are_plain_text,
    names_past_the_limits_are_invalid,
    durations_past_the_limits_are_invalid,
    the_longest_lease_works,
    the_shortest_lease_leaves_nothing,
    a_huge_extension_or_hold_never_loses_the_expiry,
);
contract!(&[Kind::Exclusive] => contradictory_kinds_are_invalid, a_client_refuses_bad_settings);

async fn names_are_plain_text(world: World) {
    let longest = "é".repeat(2048);
    for name in [
        "x",
        " ",
        "{",
        "}",
        "{}",
        "a}b",
        "{}{a}",
        "}{",
        "{a}{b}",
        "*",
        "%d%s",
        "\0",
        "a\r\nb",
        "']]--",
        "库存:🔒",
        "ÿtoken",
        "token",
        "queue:x",
        "wake:",
        &longest,
    ] {
        let guard = take(&world.kind.lock(&world.a, name, TWIN)).await;
        assert_eq!(guard.key(), name);
        assert_eq!(world.b.inspect(name).await.unwrap().unwrap().key, name);
        let mut waiter = spawn_acquire(world.b.lock(name));
        assert!(timeout(MOMENT / 30, &mut waiter).await.is_err(), "{name:?}");
        guard.release().await.unwrap();
        entered(waiter).await.release().await.unwrap();
    }
}

async fn names_past_the_limits_are_invalid(world: World) {
    for name in [String::new(), "é".repeat(2048) + "x", "x".repeat(1 << 20)] {
        let lock = world.kind.lock(&world.a, &name, TWIN);
        let message = assert_error!(lock.acquire().await, Invalid);
        assert!(message.len() < 1000, "the message repeats the whole name");
        assert_error!(lock.try_acquire().await, Invalid);
        assert_error!(world.a.inspect(&name).await, Invalid);
        assert_error!(world.a.force_release(&name).await, Invalid);
    }
    world.assert_free().await;
}

async fn durations_past_the_limits_are_invalid(world: World) {
    let tick = Duration::from_micros(1);
    for lease in [
        ZERO,
        Duration::from_millis(10) - tick,
        YEAR + tick,
        Duration::MAX,
    ] {
        let message = assert_error!(world.lock().lease(lease).acquire().await, Invalid);
        assert!(message.contains("lease"), "{message}");
    }
    assert_error!(world.lock().max_hold(ZERO).acquire().await, Invalid);
    assert_error!(
        world.lock().min_hold(Duration::MAX).acquire().await,
        Invalid
    );
    let contradictory = world.lock().min_hold(MINUTE * 2).max_hold(MINUTE);
    let message = assert_error!(contradictory.acquire().await, Invalid);
    assert!(
        message.contains("min_hold") && message.contains("max_hold"),
        "{message}"
    );
    world.assert_free().await;
}

async fn the_longest_lease_works(world: World) {
    let guard = take(&world.lock().lease(YEAR)).await;
    assert_just_under(world.time_left().await, YEAR);
    guard.release().await.unwrap();
}

async fn the_shortest_lease_leaves_nothing(world: World) {
    let lock = world.lock().lease(Duration::from_millis(10)).renew(false);
    // On a busy machine the grant can outlive such a lease on its way here.
    match lock.wait(MOMENT).acquire().await {
        Ok(guard) => promptly(guard.lost()).await,
        Err(error) => assert!(matches!(error, Error::Unavailable { .. }), "{error}"),
    }
    world.becomes_free().await;
}

async fn a_huge_extension_or_hold_never_loses_the_expiry(world: World) {
    let guard = take(&world.lock().lease(MINUTE)).await;
    assert_error!(guard.extend(Duration::MAX).await, Invalid);
    assert!(guard.is_held());
    assert_just_under(world.time_left().await, MINUTE);
    guard.release().await.unwrap();

    let _guard = take(&world.lock().min_hold(YEAR).max_hold(YEAR)).await;
    assert_just_under(world.time_left().await, YEAR);
}

async fn contradictory_kinds_are_invalid(world: World) {
    let lock = world.lock();
    for lock in [
        lock.clone().permits(0),
        lock.clone().shared().permits(2),
        lock.permits(2).shared(),
    ] {
        assert_error!(lock.acquire().await, Invalid);
    }
    world.assert_free().await;
}

async fn a_client_refuses_bad_settings(world: World) {
    assert_error!(
        world.try_connect_with(|builder| builder.lease(ZERO)).await,
        Invalid
    );
    assert_error!(
        world
            .try_connect_with(|builder| builder.lease(YEAR * 2))
            .await,
        Invalid
    );
    assert_error!(
        world
            .try_connect_with(|builder| builder.timeout(ZERO))
            .await,
        Invalid
    );
}
