//! Each hold has an id of its own, which re-entry keeps.

use std::collections::HashSet;

use crate::prelude::*;

contract!(EVERY_KIND => no_two_holds_have_the_same_id, re_entry_keeps_the_id);
contract!(&[Kind::All] => each_key_has_one_id_however_it_is_reached);

async fn no_two_holds_have_the_same_id(world: World) {
    // Several waiters of each client, so that some holds come by a local hand-over.
    let locks = [&world.a, &world.b].map(|client| world.lock_on(client));
    let runs = locks.iter().cycle().take(12);
    let ids = try_join_all(runs.map(|lock| lock.run(async |held| held.id()))).await;
    assert_eq!(HashSet::<String>::from_iter(ids.unwrap()).len(), 12);
}

async fn re_entry_keeps_the_id(world: World) {
    let lock = world.lock();
    let guard = take(&lock).await;
    assert_eq!(guard.reenter().await.unwrap().id(), guard.id());
    let nested = guard.scope(lock.run(async |held| held.id())).await;
    assert_eq!(nested.unwrap(), guard.id());
}

async fn each_key_has_one_id_however_it_is_reached(world: World) {
    let (both, twin) = (world.lock(), world.a.lock(TWIN));
    let outer = take(&both).await;
    assert_eq!(outer.scope(take(&twin)).await.id(), outer.id());
    outer.release().await.unwrap();

    let outer = take(&twin).await;
    let inner = outer.scope(take(&both)).await;
    assert_eq!(inner.id_for(TWIN), Some(outer.id()));
    assert_eq!(inner.id_for(KEY), Some(inner.id()));
    assert_ne!(inner.id(), outer.id());
    assert_eq!(inner.id_for("another"), None);
}
