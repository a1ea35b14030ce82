//! Holders and waiters in other processes, which exit, fork or are killed.

use std::process::Stdio;

use lock_core::distributed_lock;
use lock_tests::Aftermath;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::prelude::*;

cases!(EVERY_KIND, IDLE =>
    a_killed_holder_is_succeeded_when_its_lease_ends,
    twenty_killed_waiters_cost_one_delay,
    the_queue_of_killed_waiters_expires,
    leaving_main_frees_the_key,
    an_exit_waits_for_the_releases_of_the_global_default,
    an_exit_frees_no_live_hold,
    a_forked_child_can_neither_use_nor_free_what_it_inherits,
);
cases!(&[Kind::Shared], IDLE => a_killed_reader_expires_while_another_renews);
cases!(PLAIN, IDLE =>
    the_global_default_is_set_once_and_yields_to_with_default,
    an_exit_gives_up_on_a_silent_server,
);

fn actor(rig: &Rig, role: &str) -> Child {
    actor_at(&direct_url(&rig.server), rig, role)
}

/// See `programs/lock-actor` for the roles.
fn actor_at(url: &str, rig: &Rig, role: &str) -> Child {
    Command::new(env!("CARGO_BIN_EXE_lock-actor"))
        .args([url, KEY, &format!("{:?}", rig.kind), role])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

async fn holding_actor(rig: &Rig, role: &str) -> Child {
    let mut child = actor(rig, role);
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert_eq!(
        lines.next_line().await.unwrap().as_deref(),
        Some("held"),
        "{role}"
    );
    child
}

/// Plays `role` behind the proxy, to its end.
async fn assert_exits(rig: &Rig, role: &str, code: i32) {
    let mut child = actor_at(&rig.server.url(), rig, role);
    // Closing the pipe would end the actor at once.
    let _stdin = child.stdin.take();
    let output = promptly(child.wait_with_output()).await.unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{role}: {complaint}");
}

async fn a_killed_holder_is_succeeded_when_its_lease_ends(rig: Rig) {
    let mut holder = holding_actor(&rig, "hold").await;
    let info = rig.a.inspect(KEY).await.unwrap().unwrap();
    assert_eq!(Some(info.holder.unwrap().pid), holder.id());
    let mut waiter = spawn_acquire(rig.rival());
    timeout(LEASE + MOMENT, &mut waiter).await.unwrap_err();
    holder.kill().await.unwrap();
    assert!(Some(entered(waiter).await.token()) > info.token);
    rig.becomes_empty().await;
}

async fn twenty_killed_waiters_cost_one_delay(rig: Rig) {
    let holder = take(&rig.rival()).await;
    let mut doomed = actor(&rig, "queue");
    rig.await_waiters(20).await;
    let living = spawn_acquire(rig.kind.rival(&rig.a));
    rig.await_waiters(21).await;
    doomed.kill().await.unwrap();
    drop(holder);
    // Twenty delays of even one second would be more than the slack.
    entered(living).await.release().await.unwrap();
    rig.becomes_empty().await;
}

async fn the_queue_of_killed_waiters_expires(rig: Rig) {
    let holder = take(&rig.rival()).await;
    let mut doomed = actor(&rig, "queue");
    rig.await_waiters(20).await;
    doomed.kill().await.unwrap();
    holder.release().await.unwrap();

    // The dead still have their places, which a zero wait passes. But an exclusive lock has gone
    // to the first of them, until its heartbeat ends.
    if matches!(rig.kind, Kind::Shared | Kind::Permits) {
        assert!(rig.rival().try_acquire().await.unwrap().is_some());
    } else {
        assert!(rig.server.query::<i64>(("PTTL", STORED_KEY)) <= 2500);
    }
    rig.becomes_empty().await;
}

async fn leaving_main_frees_the_key(rig: Rig) {
    for (role, code) in [
        ("return", 0),
        ("return-after-burst", 0),
        ("return-from-under-a-task", 0),
        ("return-from-a-bare-runtime", 0),
        ("close-global", 0),
        ("close-global-with-leak", 0),
        ("fail", 1),
        ("panic", 101),
    ] {
        let mut child = holding_actor(&rig, role).await;
        // `wait` would close the pipe, which ends the actor at once.
        let _stdin = child.stdin.take();
        assert_eq!(
            promptly(child.wait()).await.unwrap().code(),
            Some(code),
            "{role}"
        );
        assert_eq!(rig.keys(), Vec::<Vec<u8>>::new(), "{role}");
    }
}

/// Slow enough that an exit which waits for nothing comes before its release arrives.
const LATENCY: Duration = Duration::from_millis(50);

async fn an_exit_waits_for_the_releases_of_the_global_default(rig: Rig) {
    rig.proxy().delay(LATENCY);
    for (role, code) in [
        ("global-return", 0),
        ("global-panic", 101),
        ("global-exit", 3),
    ] {
        assert_exits(&rig, role, code).await;
        assert_eq!(rig.keys(), Vec::<Vec<u8>>::new(), "{role}");
    }
}

async fn an_exit_frees_no_live_hold(rig: Rig) {
    rig.proxy().delay(LATENCY);
    let connections = rig.proxy().open_connections();
    for role in ["global-leak", "global-return-beside-a-thread"] {
        assert_exits(&rig, role, 0).await;
        assert!(!rig.server.exists("lock:ended"), "{role}");
        eventually("all that it sent has arrived", || {
            rig.proxy().open_connections() <= connections
        })
        .await;
        assert!(rig.server.exists(STORED_KEY), "{role}");
        rig.server.run("FLUSHALL");
    }
}

async fn an_exit_gives_up_on_a_silent_server(rig: Rig) {
    let trap = rig.proxy().swallow_request("release", Aftermath::Silence);
    tokio::join!(assert_exits(&rig, "global-return", 0), async {
        promptly(trap.sprung()).await;
        rig.proxy().silence();
    });
}

async fn a_forked_child_can_neither_use_nor_free_what_it_inherits(rig: Rig) {
    assert_exits(&rig, "fork-after-burst", 0).await;
    assert_exits(&rig, "fork", 0).await;
    rig.proxy().delay(LATENCY);
    assert_exits(&rig, "fork-global-with-a-release-pending", 0).await;
    rig.becomes_empty().await;
}

async fn a_killed_reader_expires_while_another_renews(rig: Rig) {
    let mut doomed = holding_actor(&rig, "hold").await;
    let living = take(&rig.lock().lease(LEASE)).await;
    let readers = async || rig.b.inspect(KEY).await.unwrap().unwrap().holders;
    assert_eq!(readers().await, 2);
    doomed.kill().await.unwrap();
    promptly(eventually_async(
        "the dead reader has expired",
        async || readers().await == 1,
    ))
    .await;
    living.release().await.unwrap();
    assert!(rig.rival().try_acquire().await.unwrap().is_some());
}

#[distributed_lock(key = KEY)]
async fn is_stored(rig: &Rig) -> Result<bool, Error> {
    Ok(rig.server.exists(STORED_KEY))
}

/// No other test in this process may set the global default.
async fn the_global_default_is_set_once_and_yields_to_with_default(rig: Rig) {
    let memory = Client::connect("memory://").await.unwrap();
    rig.a.set_global_default().unwrap();
    assert_error!(memory.set_global_default(), Invalid);
    assert!(is_stored(&rig).await.unwrap());
    assert!(!memory.with_default(is_stored(&rig)).await.unwrap());
    rig.a.close(ZERO).await;
    assert_error!(is_stored(&rig).await, Closed);
}
