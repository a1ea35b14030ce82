//! `run`: taking, keeping, losing and releasing the lock.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use lock_tests::{Kind, eventually, wait_until};

use crate::harness::{Ctl, Running, exists, on_every_deployment};

on_every_deployment!(holds_the_lock_while_the_command_runs);
async fn holds_the_lock_while_the_command_runs(kind: Kind) {
    let (ctl, deployment) = Ctl::shared(kind);
    let mut holder = ctl.hold(&[], "echo $LOCK_TOKEN ready; read code; exit $code");
    let token = &ctl.call(&["show", "job", "--json"]).json()["token"];
    assert_eq!(holder.stdout(), format!("{token} ready\n"));

    let refused = ctl.call(&["run", "job", "--wait", "0", "--", "echo", "ran"]);
    assert_eq!(refused.exits(75).complains("busy").stdout, "");

    holder.send_line("42");
    assert_eq!(holder.end().exits(42).stderr, "");
    ctl.call(&["show", "job"]).exits(1);
    eventually("nothing is left", || {
        deployment.leftovers(&ctl.prefix).is_empty()
    })
    .await;
}

#[tokio::test]
async fn commands_take_turns_with_growing_tokens() {
    let (ctl, ..) = Ctl::standalone().await;
    let log = tempfile::NamedTempFile::new().unwrap();
    let script = r#"echo $LOCK_TOKEN >> "$0"; sleep 0.05; echo $LOCK_TOKEN >> "$0""#;
    let path = log.path().to_str().unwrap();
    let arguments = [
        "run", "job", "--wait", "forever", "--", "sh", "-c", script, path,
    ];
    for runner in [(); 6].map(|()| ctl.start(&arguments)) {
        runner.end().exits(0);
    }
    let text = std::fs::read_to_string(path).unwrap();
    let mut tokens: Vec<u64> = text.lines().map(|line| line.parse().unwrap()).collect();
    assert!(tokens.len() == 12 && tokens.is_sorted(), "{tokens:?}");
    tokens.dedup();
    assert_eq!(tokens.len(), 6);
}

#[tokio::test]
async fn a_wait_ends_as_busy() {
    let (ctl, _, client) = Ctl::standalone().await;
    let _guard = client.lock("job").acquire().await.unwrap();
    let started = std::time::Instant::now();
    ctl.call(&["run", "job", "--wait", "300ms", "--", "true"])
        .exits(75);
    assert!(started.elapsed().as_millis() >= 300);
}

#[tokio::test]
async fn arguments_reach_the_command_as_they_are() {
    let (ctl, ..) = Ctl::standalone().await;
    let script = r#"printf '%s|' "$0" "$1"; test "$2" = "$(printf '\377')""#;
    let mut command = ctl.command(&["run", "job", "--", "sh", "-c", script, "--json", "a $b"]);
    let ended = Running::start(command.arg(OsStr::from_bytes(b"\xff"))).end();
    assert_eq!(ended.exits(0).stdout, "--json|a $b|");
}

#[tokio::test]
async fn the_lock_is_released_however_the_command_fails() {
    let (ctl, server, _) = Ctl::standalone().await;
    let not_executable = tempfile::NamedTempFile::new().unwrap();
    let commands: [(&[&str], i32); 4] = [
        (&["no-such-program-anywhere"], 127),
        (&[not_executable.path().to_str().unwrap()], 126),
        (&["sh", "-c", "kill -s KILL $$"], 137),
        (&["sh", "-c", "exit 255"], 255),
    ];
    for (command, code) in commands {
        ctl.call(&[&["run", "job", "--"], command].concat())
            .exits(code);
        assert!(!server.exists(&ctl.key("job")), "{command:?}");
    }
}

#[tokio::test]
async fn min_hold_keeps_a_second_run_out() {
    let (ctl, ..) = Ctl::standalone().await;
    let arguments = [
        "run",
        "job",
        "--wait",
        "0s",
        "--min-hold",
        "10m",
        "--",
        "true",
    ];
    ctl.call(&arguments).exits(0);
    ctl.call(&arguments).exits(75);
    let shown = ctl.call(&["show", "job", "--json"]).json();
    assert!(
        shown["hold_count"] == 0 && shown["time_left_ms"].as_u64() > Some(500_000),
        "{shown}"
    );
}

#[tokio::test]
async fn the_lease_is_renewed() {
    let (ctl, server, _) = Ctl::standalone().await;
    let holder = ctl.hold(&["--lease", "2s"], "echo ready; sleep 3");
    assert!(server.query::<i64>(("PTTL", ctl.key("job"))) <= 2000);
    holder.end().exits(0);
}

#[tokio::test]
async fn a_loss_ends_the_command_and_its_children() {
    let (ctl, ..) = Ctl::standalone().await;
    let script = "trap 'echo terminated; exit 0' TERM; sleep 100 & echo $! ready; wait";
    let holder = ctl.hold(&["--lease", "3s", "--kill-after", "10m"], script);
    let child = holder.printed_pid();
    ctl.call(&["release", "job"]).exits(0);
    let ended = holder.end().exits(76).complains("the command was stopped");
    assert!(ended.stdout.contains("terminated"));
    assert!(!exists(child));
}

#[tokio::test]
async fn a_child_that_ignores_term_is_killed() {
    let (ctl, ..) = Ctl::standalone().await;
    let script = r#"sh -c 'trap "" TERM; echo $$ ready; exec sleep 100' & wait"#;
    let holder = ctl.hold(&["--lease", "3s", "--kill-after", "200ms"], script);
    let child = holder.printed_pid();
    ctl.call(&["release", "job"]).exits(0);
    holder.end().exits(76);
    assert!(!exists(child));
}

#[test]
fn losing_redis_for_a_whole_lease_stops_the_command() {
    let (ctl, server) = Ctl::proxied();
    let holder = ctl.hold(&["--lease", "2s"], "echo $$ ready; read _");
    let command = holder.printed_pid();
    server.proxy().silence();
    wait_until("the command is stopped", || !exists(command));
    holder.end().exits(76).complains("no renewal");
}

#[tokio::test]
async fn a_loss_found_at_the_release_is_reported() {
    let (ctl, ..) = Ctl::standalone().await;
    let mut holder = ctl.hold(&["--lease", "1h"], "echo ready; read _");
    ctl.call(&["release", "job"]).exits(0);
    holder.send_line("");
    holder.end().exits(76).complains("ran to its end");
}

#[test]
fn a_failed_release_keeps_the_commands_code() {
    let (ctl, server) = Ctl::proxied();
    let mut holder = ctl.hold(&["--lease", "1h"], "echo ready; read _; exit 3");
    server.proxy().refuse();
    holder.send_line("");
    holder.end().exits(3).complains("until its lease ends");
}

#[tokio::test]
async fn required_replicas_must_exist() {
    let (ctl, ..) = Ctl::standalone().await;
    let arguments = [
        "run",
        "job",
        "--replicas",
        "1",
        "--wait",
        "0",
        "--",
        "echo",
        "ran",
    ];
    assert_eq!(ctl.impatient().call(&arguments).exits(69).stdout, "");
}

#[tokio::test]
async fn a_script_without_an_interpreter_line_runs_in_the_shell() {
    let (ctl, ..) = Ctl::standalone().await;
    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("script");
    // Were it open for writing here, another test's fork would keep it busy.
    let write = r#"echo 'echo "$1|${LOCK_TOKEN:+token}"; exit 7' > "$0"; chmod +x "$0""#;
    Running::start(ctl.program("sh").args(["-c", write]).arg(&path))
        .end()
        .exits(0);
    for program in [path.to_str().unwrap(), "./script", "script"] {
        let mut command = ctl.command(&["run", "job", "--", program, "a $b"]);
        command.current_dir(&folder).env("PATH", folder.path());
        assert_eq!(
            Running::start(&mut command).end().exits(7).stdout,
            "a $b|token\n"
        );
    }
}

#[tokio::test]
async fn each_run_gets_a_hold_id_of_its_own() {
    let (ctl, ..) = Ctl::standalone().await;
    let id = || {
        let mut command = ctl.command(&["run", "job", "--", "printenv", "LOCK_HOLD_ID"]);
        command.env("LOCK_HOLD_ID", "inherited");
        Running::start(&mut command).end().exits(0).stdout
    };
    let (first, second) = (id(), id());
    assert_ne!(first, second);
    assert!((1..=37).contains(&first.trim().len()), "{first:?}");
}
