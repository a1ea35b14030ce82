//! `run` ends its command before the lock can pass on, and never while the lock is safe.

use lock_tests::{Route, Sentinel, Server, eventually, wait_until};

use crate::harness::{Ctl, Running, exists};

/// It reports TERM, and goes on.
const STUBBORN: &str =
    "trap 'echo terminated' TERM; echo $$ ready; while :; do sleep 0.05 & wait; done";

/// Runs the next holder past the proxy. Its command fails if the holder's is alive.
fn assert_dead_before_the_next_enters(ctl: &Ctl, server: &Server, holder: &Running) {
    let unproxied = format!("redis://127.0.0.1:{}/", server.port());
    let pid = holder.printed_pid().as_raw_nonzero().to_string();
    let next = ["run", "job", "--redis-url", &unproxied, "--"];
    let is_gone = ["sh", "-c", r#"! kill -0 "$0""#, &pid];
    ctl.call(&[&next[..], &is_gone].concat()).exits(0);
}

#[test]
fn a_command_that_ignores_term_is_dead_before_the_next_holder_enters() {
    let server = Server::start_routed(Route::Proxied, &[]);
    let ctl = Ctl::at(server.url()).impatient();
    let holder = ctl.hold(&["--lease", "4s"], STUBBORN);
    server.proxy().silence();
    assert_dead_before_the_next_enters(&ctl, &server, &holder);
    let ended = holder.end().exits(76).complains("no renewal");
    assert!(ended.stdout.contains("terminated"), "{ended:#?}");
}

#[tokio::test]
async fn a_command_that_ignores_term_is_dead_before_its_max_hold_ends() {
    let (ctl, _, client) = Ctl::standalone().await;
    let holder = ctl.hold(&["--max-hold", "4s", "--kill-after", "1m"], STUBBORN);
    let _next = client.lock("job").acquire().await.unwrap();
    assert!(!exists(holder.printed_pid()));
    let ended = holder.end().exits(76).complains("--max-hold");
    assert!(ended.stdout.contains("terminated"), "{ended:#?}");
}

#[test]
fn a_loss_cuts_a_long_kill_after_short() {
    let server = Server::start();
    let ctl = Ctl::at(server.url());
    let holder = ctl.hold(&["--lease", "3s", "--kill-after", "10m"], STUBBORN);
    server.run(("DEL", ctl.key("job")));
    wait_until("the command is killed", || !exists(holder.printed_pid()));
    holder.end().exits(76);
}

#[test]
fn a_healthy_command_gets_no_term_under_the_default_grace() {
    let server = Server::start();
    let ctl = Ctl::at(server.bare_url()).with_grace();
    let holder = ctl.hold(&["--kill-after", "10m"], "echo ready; sleep 7");
    assert_eq!(holder.end().exits(0).stderr, "");
}

/// Such a lock lasts less than `--kill-after` until its first renewal.
#[tokio::test]
async fn a_command_whose_grant_was_pushed_gets_no_term() {
    let (ctl, _, client) = Ctl::standalone().await;
    let guard = client.lock("job").acquire().await.unwrap();
    let waiter = ctl.start(&["run", "job", "--", "sleep", "0.5"]);
    let waiters = || ctl.call(&["show", "job", "--json"]).json()["waiters"].take();
    eventually("it waits", || waiters() == 1).await;
    guard.release().await.unwrap();
    waiter.end().exits(0);
}

#[test]
fn a_command_that_is_cut_off_is_dead_before_a_restarted_redis_grants_again() {
    let server = Server::start_routed(Route::Proxied, &[]);
    let ctl = Ctl::at(server.bare_url()).with_grace();
    let holder = ctl.hold(&["--kill-after", "10m"], STUBBORN);
    server.proxy().silence();
    server.restart_empty();
    assert_dead_before_the_next_enters(&ctl, &server, &holder);
}

#[test]
fn a_command_is_dead_before_a_forced_release_lets_the_next_in() {
    let server = Server::start();
    let ctl = Ctl::at(server.bare_url()).with_grace();
    for by_token in [false, true] {
        let holder = ctl.hold(&["--kill-after", "10m"], STUBBORN);
        let token = ctl.call(&["show", "job", "--json"]).json()["token"].to_string();
        let release = ["release", "job", "--token", &token];
        ctl.call(&release[..if by_token { 4 } else { 2 }]).exits(0);
        assert_dead_before_the_next_enters(&ctl, &server, &holder);
        assert!(holder.end().exits(76).stdout.contains("terminated"));
    }
}

#[test]
fn a_replica_that_dies_brings_no_term() {
    let sentinel = Sentinel::start(Route::Direct);
    let ctl = Ctl::at(sentinel.bare_url()).with_grace();
    // It outlasts the lease that the replica last copied.
    let holder = ctl.hold(&["--lease", "9s"], "echo ready; sleep 11");
    sentinel.servers()[1].kill();
    holder.end().exits(0);
}
