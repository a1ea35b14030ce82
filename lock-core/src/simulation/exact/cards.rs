//! When a hold's card is in the store.

use std::time::Duration;

use super::scene::{Scene, writer};
use crate::model::{CARD_DELAY, CARD_MARGIN, Card};
use crate::protocol::Notice;
use crate::simulation::host::millis;
use crate::simulation::message::refusal;
use crate::simulation::stored;

/// How often the one stored card has been written, if there is one.
fn stored_version(scene: &Scene) -> Option<u64> {
    let (now, site) = (scene.world.now(), &mut *scene.world.site.borrow_mut());
    let server = site.nodes[0].at(now);
    let key = server
        .keys()
        .into_iter()
        .find(|key| stored::is_cards(key))?;
    let cards = stored::execute(server, &[b"HGETALL", &key]);
    let (_token, text): (u64, String) = redis::from_redis_value(cards).unwrap();
    Some(Card::parse(&text).unwrap().version)
}

#[test]
fn a_hold_of_a_second_stores_no_card() {
    let scene = Scene::holding(writer());
    scene.serve(Duration::from_secs(1));
    assert_eq!(stored_version(&scene), None);
}

#[test]
fn a_card_shows_within_two_seconds_even_if_its_first_write_fails() {
    let scene = Scene::holding(writer());
    scene.serve(CARD_DELAY - millis(1));
    let world = &scene.world;
    world.tasks.advance_to(CARD_DELAY);
    world.settle();
    let write = world.outbox.borrow_mut().pop().unwrap();
    world.deliver(write.answer(refusal()).unwrap());
    scene.serve(millis(1));
    assert_eq!(stored_version(&scene), None);
    // That leaves 100 ms for the network.
    scene.serve(millis(1900) - world.now());
    assert_eq!(stored_version(&scene), Some(1));
}

#[test]
fn a_card_is_written_again_before_it_expires_and_not_with_every_renewal() {
    let scene = Scene::holding(writer());
    scene.serve(CARD_DELAY);
    while scene.world.now() < 2 * CARD_MARGIN {
        scene.serve(millis(500));
        assert!(stored_version(&scene).is_some(), "{:?}", scene.world.now());
    }
    assert_eq!(stored_version(&scene), Some(3));
}

#[test]
fn with_no_grace_a_card_is_written_again_after_a_reconnect() {
    let scene = Scene::holding(writer());
    scene.serve(CARD_DELAY);
    scene.with_engine(0, |engine| engine.handle_notice(&Notice::Reconnected));
    scene.answer_all();
    assert_eq!(stored_version(&scene), Some(2));
}
