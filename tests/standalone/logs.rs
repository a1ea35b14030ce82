//! The warnings that the contract promises. The log is the whole process's, so each name is unique.

use lock_tests::{Logs, Mishap};

use crate::prelude::*;

cases!(PLAIN, ANY_TRAFFIC => waiting_for_ones_own_guard_warns, a_loss_under_finish_is_logged);
cases!(PLAIN, IDLE => a_subscriber_that_panics_stops_no_grant_or_release);

async fn waiting_for_ones_own_guard_warns(rig: Rig) {
    let (logs, name) = (Logs::capture(), lock_tests::unique_prefix());
    let lock = rig.a.lock(&name).wait_forever();
    let task = tokio::spawn(async move {
        let _guard = take(&lock).await;
        lock.acquire().await
    });
    promptly(eventually("the warning is logged", || {
        logs.contains(&["WARN", &name, "reenter"])
    }))
    .await;
    assert!(!task.is_finished());
}

async fn a_loss_under_finish_is_logged(rig: Rig) {
    let (logs, name) = (Logs::capture(), lock_tests::unique_prefix());
    let lock = rig.a.lock(&name).on_lost(OnLost::Finish);
    lock.run(async |_| rig.server.run(("DEL", format!("lock:{name}"))))
        .await
        .unwrap();
    promptly(eventually("the loss is logged", || {
        logs.contains(&["WARN", &name, "lost"])
    }))
    .await;
}

async fn a_subscriber_that_panics_stops_no_grant_or_release(rig: Rig) {
    let name = lock_tests::unique_prefix();
    let tripwire = Logs::capture().tripwire(Mishap::Panic, &[&name]);
    let lock = rig.a.lock(&name);
    for _ in 0..2 {
        take(&lock).await.release().await.unwrap();
    }
    tripwire.tripped().await;
    rig.becomes_empty().await;
}
