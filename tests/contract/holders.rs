//! Who holds a lock, and where in the program.

use lock_core::{HoldInfo, HoldStatus, distributed_lock};

use crate::prelude::*;

contract!(EVERY_KIND => a_holder_shows_its_site_and_a_changed_note, busy_names_the_holder);
contract!(&[Kind::Exclusive] =>
    every_holder_of_a_group_is_listed_oldest_first,
    after_a_hand_over_the_site_and_token_are_the_successors,
    a_changed_note_is_not_mixed_up_with_the_next_local_holders,
    the_attribute_shows_its_function_and_note,
    a_detached_hold_says_so_until_it_is_resumed,
    a_site_outlasts_the_first_lease,
);

/// The holders, once each shows its site.
async fn with_sites(world: &World, count: usize) -> Vec<HoldInfo> {
    let holders = async || world.b.holders(KEY).await.unwrap();
    eventually_async("each holder shows its site", async || {
        holders().await.iter().flat_map(|hold| &hold.site).count() == count
    })
    .await;
    holders().await
}

fn here(line: u32) -> Option<String> {
    Some(format!("{}:{line}", file!()))
}

async fn a_holder_shows_its_site_and_a_changed_note(world: World) {
    assert_eq!(world.b.holders(KEY).await.unwrap(), []);
    let lock = world.lock().note("first");
    let (guard, line) = (lock.acquire().await.unwrap(), line!());
    let hold = with_sites(&world, 1).await.remove(0);
    assert_eq!(
        (hold.site, hold.note.as_deref()),
        (here(line), Some("first"))
    );
    assert_eq!((hold.pid, hold.token), (std::process::id(), guard.token()));
    assert!(hold.age >= Duration::from_millis(900) && !hold.detached);

    let mut watch = world.b.watch(KEY);
    watch.next().await.unwrap();
    let note = "second: a=b, \n 库存";
    guard.set_note(note).await.unwrap();
    assert_eq!(with_sites(&world, 1).await[0].note.as_deref(), Some(note));
    let changed = promptly(watch.next()).await.unwrap().unwrap();
    assert_eq!(changed.note.as_deref(), Some(note));
    assert_error!(guard.set_note("x".repeat(1025)).await, Invalid, "1,024");

    let held = Held::clone(&guard);
    guard.release().await.unwrap();
    assert_error!(held.set_note("late").await, Lost, "released");
    world.becomes_free().await;
}

async fn busy_names_the_holder(world: World) {
    let lock = world.lock().min_hold(MINUTE);
    let (guard, line) = (lock.acquire().await.unwrap(), line!());
    with_sites(&world, 1).await;
    let refusal = async |wait| assert_error!(world.rival().wait(wait).acquire().await, Busy);
    let holder = format!(
        ":{} ({}) has held it for",
        std::process::id(),
        here(line).unwrap()
    );
    for wait in [ZERO, MOMENT] {
        let message = refusal(wait).await;
        assert!(message.contains(&holder), "{message}");
    }

    guard.release().await.unwrap();
    eventually_async("the placeholder is named", async || {
        refusal(ZERO).await.contains("its `min_hold` ends in")
    })
    .await;
    let kept = world.b.holders(KEY).await.unwrap();
    assert_eq!(kept[0].status, HoldStatus::KeptByMinHold);
}

async fn every_holder_of_a_group_is_listed_oldest_first(world: World) {
    let (mut guards, mut expected) = (Vec::new(), Vec::new());
    for (weight, client) in [(2, &world.a), (1, &world.b), (3, &world.a)] {
        let lock = client.lock(KEY).note(format!("request {weight}"));
        let (lock, weight) = match world.is_quorum() {
            true => (lock.shared(), 1),
            false => (lock.permits(8).weight(weight), weight),
        };
        guards.push(take(&lock).await);
        expected.push((guards.last().unwrap().token(), weight));
    }
    let holds = with_sites(&world, 3).await;
    let shown = Vec::from_iter(holds.iter().map(|hold| (hold.token, hold.weight)));
    assert_eq!(shown, expected);
    assert_eq!(holds[2].note.as_deref(), Some("request 3"));
    drop(guards);
    world.becomes_free().await;
}

async fn after_a_hand_over_the_site_and_token_are_the_successors(world: World) {
    let (lock, blocker) = (world.lock(), take(&world.rival()).await);
    let mut first = Box::pin(lock.run(|_| async {}));
    let (mut second, line) = (Box::pin(lock.acquire()), line!());
    assert!(poll_once(&mut first).await.is_none() && poll_once(&mut second).await.is_none());
    drop(blocker);
    let (first, second) = tokio::join!(first, second);
    let (_, guard) = (first.unwrap(), second.unwrap());
    let hold = with_sites(&world, 1).await.remove(0);
    assert_eq!((hold.site, hold.token), (here(line), guard.token()));
    assert_eq!(world.info().await.token, Some(guard.token()));
}

async fn a_changed_note_is_not_mixed_up_with_the_next_local_holders(world: World) {
    let (lock, blocker) = (world.lock(), take(&world.rival()).await);
    let mut first = Box::pin(lock.run(async |held| {
        // It ends before Redis has answered, so soon enough for a hand-over.
        poll_once(&mut Box::pin(held.set_note("first"))).await;
        poll_once(&mut Box::pin(held.set_note("first again"))).await;
    }));
    let mut second = Box::pin(lock.run(async |held| {
        held.set_note("second").await.unwrap();
        world.b.holders(KEY).await.unwrap().remove(0).note
    }));
    assert!(poll_once(&mut first).await.is_none() && poll_once(&mut second).await.is_none());
    drop(blocker);
    let (first, second) = tokio::join!(first, second);
    assert_eq!(
        (first.unwrap(), second.unwrap()),
        ((), Some("second".into()))
    );
}

const ATTRIBUTE_LINE: u32 = line!() + 1;
#[distributed_lock(key = KEY, client = world.a, note = "order {order}")]
async fn ship(world: &World, order: u32) -> Result<HoldInfo, Error> {
    Ok(with_sites(world, 1).await.remove(0))
}

async fn the_attribute_shows_its_function_and_note(world: World) {
    let hold = ship(&world, 7).await.unwrap();
    let site = format!(
        "contract::holders::ship at {}",
        here(ATTRIBUTE_LINE).unwrap()
    );
    assert_eq!((hold.site, hold.note), (Some(site), Some("order 7".into())));
}

async fn a_detached_hold_says_so_until_it_is_resumed(world: World) {
    if world.is_quorum() {
        return drop(assert_error!(
            take(&world.lock()).await.detach().await,
            Invalid
        ));
    }
    let ticket = take(&world.lock()).await.detach().await.unwrap();
    assert!(world.b.holders(KEY).await.unwrap()[0].detached);
    assert!(world.info().await.holder.unwrap().detached);
    assert_error!(
        world.rival().wait(ZERO).acquire().await,
        Busy,
        "detached it"
    );

    let guard = world.b.resume(&ticket).await.unwrap();
    assert!(!world.a.holders(KEY).await.unwrap()[0].detached);
    guard.release().await.unwrap();
    world.becomes_free().await;
}

async fn a_site_outlasts_the_first_lease(world: World) {
    let guard = take(&world.lock().lease(LEASE)).await;
    with_sites(&world, 1).await;
    sleep(2 * LEASE + MOMENT).await;
    let holds = world.b.holders(KEY).await.unwrap();
    assert!(!guard.is_held() || holds[0].site.is_some(), "{holds:?}");
}
