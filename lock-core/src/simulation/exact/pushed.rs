//! Which pushed grants a waiter takes, and how long they last.

use std::time::Duration;

use super::scene::{Scene, writer};
use crate::model::lease;
use crate::protocol::Notice;
use crate::simulation::host::millis;
use crate::simulation::message::Body;
use crate::util::Timestamp;

/// Client 0 releases the key at time 0, and the server pushes a grant to client 1. That arrives after
/// a `delay` in which no timer has fired, and claims to have so many `tokens`.
fn after_a_push(tokens: u32, delay: Duration) -> Scene {
    let scene = Scene::holding(writer());
    scene.ask(1, writer());
    scene.answer_all();
    scene.release(0);
    scene.answer_all();

    let Body::Notice(text) = scene.world.outbox.take().remove(0).body else {
        panic!("the server sends no notice");
    };
    let mut notice = scene.world.process(1).unwrap().wire.notice(&text).unwrap();
    let Notice::Granted(_, grant, _) = &mut notice else {
        panic!("the server pushes no grant");
    };
    grant.tokens.count = tokens;
    scene.excuse_an_outage();
    scene.world.tasks.advance_to(delay);
    scene.with_engine(1, |engine| engine.handle_notice(&notice));
    scene
}

#[test]
fn a_pushed_grant_is_timed_from_the_offer_and_soon_renewed() {
    let scene = after_a_push(1, millis(100));
    assert_eq!(
        scene.hold().deadline(),
        lease::deadline(Timestamp::START, lease::HEARTBEAT)
    );
    scene.sleep(millis(250));
    assert_eq!(scene.times_of("Renew"), [300]);
}

#[test]
fn a_pushed_grant_needs_a_second_left_and_no_more_tokens_than_were_asked_for() {
    for (tokens, delay, is_taken) in [(1, 1473, true), (1, 1474, false), (2, 0, false)] {
        let scene = after_a_push(tokens, millis(delay));
        assert_eq!(scene.guards(), usize::from(is_taken), "{tokens} {delay}");
    }
}
