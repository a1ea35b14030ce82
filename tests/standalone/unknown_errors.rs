//! A proxy answers with an error of its own, which does not say whether the request ran.

use lock_tests::{Proxy, Times, Trap};

use crate::prelude::*;

cases!(EVERY_KIND, ANY_TRAFFIC =>
    an_acquire_is_sent_again,
    a_release_is_sent_again_and_reports_no_loss,
    a_single_attempt_fails_and_leaves_no_key,
);
cases!(PLAIN, ANY_TRAFFIC =>
    a_lasting_error_ends_an_endless_wait,
    a_lasting_error_ends_an_endless_reentry,
    a_release_outlasts_a_lasting_error,
    a_release_outlasts_a_missing_permission,
);

type Fail = fn(&Proxy, &str, &'static str, Times) -> Trap;

const ERROR: &str = "upstream failure";
const RUN_OR_NOT: [Fail; 2] = [Proxy::fail_reply, Proxy::fail_request];

#[track_caller]
fn assert_unavailable<T>(outcome: Result<T, Error>) {
    let message = assert_error!(outcome, Unavailable);
    assert!(message.contains(ERROR), "{message}");
}

async fn an_acquire_is_sent_again(rig: Rig) {
    for fail in RUN_OR_NOT {
        rig.warm_up().await;
        let trap = fail(rig.proxy(), "acquire", ERROR, Times::Once);
        let guard = take(&rig.lock()).await;
        assert!(trap.has_sprung());
        let info = rig.b.inspect(KEY).await.unwrap().unwrap();
        assert_eq!((info.holders, info.hold_count), (1, 1));
        guard.release().await.unwrap();
        rig.becomes_empty().await;
    }
}

async fn a_release_is_sent_again_and_reports_no_loss(rig: Rig) {
    for fail in RUN_OR_NOT {
        rig.warm_up().await;
        let guard = take(&rig.lock()).await;
        let trap = fail(rig.proxy(), "release", ERROR, Times::Once);
        guard.release().await.unwrap();
        assert!(trap.has_sprung() && !rig.server.exists(STORED_KEY));
    }
}

async fn a_single_attempt_fails_and_leaves_no_key(rig: Rig) {
    for fail in RUN_OR_NOT {
        rig.warm_up().await;
        fail(rig.proxy(), "acquire", ERROR, Times::Once);
        assert_unavailable(rig.lock().try_acquire().await);
        rig.becomes_empty().await;
    }
}

async fn a_lasting_error_ends_an_endless_wait(rig: Rig) {
    rig.proxy().fail_reply("acquire", ERROR, Times::UntilHealed);
    let start = Instant::now();
    assert_unavailable(promptly(rig.lock().wait_forever().acquire()).await);
    assert_lasted(start, TIMEOUT);
    rig.proxy().heal();
    rig.becomes_empty().await;
    take(&rig.lock()).await.release().await.unwrap();
}

async fn a_lasting_error_ends_an_endless_reentry(rig: Rig) {
    let guard = take(&rig.lock().wait_forever()).await;
    rig.proxy().fail_reply("count", ERROR, Times::UntilHealed);
    let start = Instant::now();
    assert_unavailable(promptly(guard.reenter()).await);
    assert_lasted(start, TIMEOUT);
    rig.proxy().heal();
    guard.release().await.unwrap();
    rig.becomes_empty().await;
}

async fn a_release_outlasts_a_lasting_error(rig: Rig) {
    let guard = take(&rig.lock().lease(MINUTE)).await;
    rig.proxy()
        .fail_request("release", ERROR, Times::UntilHealed);
    assert_unavailable(promptly(guard.release()).await);
    let sent = rig.proxy().count("release");
    promptly(eventually("it is sent again and again", || {
        rig.proxy().count("release") > sent + 2
    }))
    .await;
    assert!(rig.server.exists(STORED_KEY));
    rig.proxy().heal();
    rig.becomes_empty().await;
}

async fn a_release_outlasts_a_missing_permission(rig: Rig) {
    let guard = take(&rig.lock().lease(MINUTE)).await;
    rig.server
        .run(("ACL", "SETUSER", "default", "-@scripting", "-hdel"));
    assert_error!(promptly(guard.release()).await, Rejected);
    assert!(rig.server.exists(STORED_KEY));
    rig.server
        .run(("ACL", "SETUSER", "default", "+@scripting", "+hdel"));
    rig.becomes_empty().await;
}
