//! The text that a holder publishes.

use crate::prelude::*;

contract!(EVERY_KIND => any_text_comes_back_as_it_was);
contract!(&[Kind::Exclusive] => each_holder_shows_its_own_note, a_dead_readers_note_is_not_shown, a_long_note_is_refused);

async fn any_text_comes_back_as_it_was(world: World) {
    for text in [
        "",
        "10.0.0.5:8080",
        "kept 1*2~%41: \n\0'\"]] 库存",
        &"é".repeat(512),
    ] {
        let guard = take(&world.lock().note(text)).await;
        let inner = guard.scope(take(&world.lock().note("ignored"))).await;
        let info = world.info().await;
        assert_eq!((info.note.as_deref(), info.holders), (Some(text), 1));
        assert_eq!(info.holder.unwrap().pid, std::process::id());
        inner.release().await.unwrap();
        guard.release().await.unwrap();
    }
    world.becomes_free().await;
}

async fn each_holder_shows_its_own_note(world: World) {
    let notes = [None, Some("a"), Some("a"), Some("b"), None, None, Some("c")];
    let clients = [&world.a, &world.a, &world.b].into_iter().cycle();
    join_all(notes.iter().zip(clients).map(async |(note, client)| {
        let lock = note
            .iter()
            .fold(client.lock(KEY), |lock, note| lock.note(*note));
        let shown = promptly(lock.run(|_| world.info())).await.unwrap().note;
        assert_eq!(shown.as_deref(), *note);
    }))
    .await;
}

async fn a_dead_readers_note_is_not_shown(world: World) {
    let lock = world.a.lock(KEY).shared();
    let _live = take(&lock.clone().note("live")).await;
    let dying = take(&lock.note("dead").lease(LEASE)).await;
    // Neither renewed nor released, unless this is a quorum.
    _ = dying.detach().await;
    eventually_async("one is left", async || world.info().await.holders == 1).await;
    assert_eq!(world.info().await.note.unwrap(), "live");
}

async fn a_long_note_is_refused(world: World) {
    let lock = world.lock().note("x".repeat(1025));
    assert_error!(lock.acquire().await, Invalid, "1025", "1,024");
    world.assert_free().await;
}
