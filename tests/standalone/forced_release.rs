//! `force_release` looks first and removes later. The lock may change in between.

use lock_tests::Aftermath;
use tokio::task::JoinHandle;

use crate::prelude::*;

cases!(EVERY_KIND, IDLE => a_later_holder_stays_and_the_answer_says_so);
cases!(&[Kind::Shared, Kind::Permits], IDLE =>
    a_holder_that_joins_later_stays,
    the_key_expires_with_the_holders_that_stay,
);

/// Starts a forced release by `a`, and returns once it has looked. Healing the proxy lets it go on.
async fn look(rig: &Rig) -> JoinHandle<Result<bool, Error>> {
    let trap = rig.proxy().swallow_request("nobody", Aftermath::Silence);
    let client = rig.a.clone();
    let release = tokio::spawn(async move { client.force_release(KEY).await });
    trap.sprung().await;
    release
}

async fn remove(rig: &Rig, release: JoinHandle<Result<bool, Error>>) -> bool {
    rig.proxy().heal();
    promptly(release).await.unwrap().unwrap()
}

fn group(rig: &Rig, client: &Client) -> Lock {
    match rig.kind {
        Kind::Shared => client.lock(KEY).shared(),
        _ => client.lock(KEY).permits(9),
    }
}

async fn a_later_holder_stays_and_the_answer_says_so(rig: Rig) {
    let lock = rig.kind.lock(&rig.b, KEY, TWIN);
    let first = take(&lock).await;
    let release = look(&rig).await;
    first.release().await.unwrap();
    let second = take(&lock).await;
    assert!(!remove(&rig, release).await);
    second.release().await.unwrap();
}

async fn a_holder_that_joins_later_stays(rig: Rig) {
    let theirs = group(&rig, &rig.b);
    let (local, remote) = (take(&group(&rig, &rig.a)).await, take(&theirs).await);
    let kept = theirs.clone().min_hold(MINUTE);
    kept.run(async |_| ()).await.unwrap();
    let release = look(&rig).await;
    let later = take(&theirs).await;
    assert!(remove(&rig, release).await);

    assert!(!local.is_held());
    assert_error!(remote.release().await, Lost);
    let info = rig.b.inspect(KEY).await.unwrap().unwrap();
    assert_eq!((info.holders, info.token), (1, Some(later.token())));
    later.release().await.unwrap();
    rig.becomes_empty().await;
}

async fn the_key_expires_with_the_holders_that_stay(rig: Rig) {
    let _long = take(&group(&rig, &rig.b).lease(MINUTE * 10)).await;
    let release = look(&rig).await;
    let _short = take(&group(&rig, &rig.b).lease(MINUTE)).await;
    assert!(remove(&rig, release).await);
    let left = rig.b.inspect(KEY).await.unwrap().unwrap().time_left;
    assert_just_under(left.unwrap(), MINUTE);
}
