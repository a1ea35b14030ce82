//! The kinds of lock under `run`, its use in cron, notes, `watch` and `release --token`.

use lock_tests::Kind;

use crate::harness::{Ctl, LOCKCTL, Running, on_every_deployment};

const HOLD: &str = "echo $LOCK_TOKEN ready; read line";

fn attempt(ctl: &Ctl, options: &[&str]) -> crate::harness::Ended {
    ctl.call(&[&["run", "job", "--wait", "0"], options, &["--", "true"]].concat())
}

#[tokio::test]
async fn run_takes_each_kind_of_lock() {
    let (ctl, ..) = Ctl::standalone().await;
    let mut reader = ctl.hold(&["--shared"], HOLD);
    attempt(&ctl, &["--shared"]).exits(0);
    attempt(&ctl, &["--fair"]).exits(75);
    reader.send_line("");
    reader.end().exits(0);

    let _heavy = ctl.hold(&["--permits", "4", "--weight", "3"], HOLD);
    attempt(&ctl, &["--permits", "4"]).exits(0);
    attempt(&ctl, &["--permits", "4", "--weight", "2"]).exits(75);
    attempt(&ctl, &["--permits", "4", "--weight", "5"])
        .exits(64)
        .complains("weight");
    attempt(&ctl, &["--weight", "2"])
        .exits(64)
        .complains("--permits");
    attempt(&ctl, &["--shared", "--permits", "4"]).exits(64);

    let (quorum, _) = Ctl::shared(Kind::Quorum);
    attempt(&quorum, &["--fair"]).exits(64).complains("quorum");
}

#[tokio::test]
async fn max_hold_stops_the_command() {
    let (ctl, ..) = Ctl::standalone().await;
    let ended = ctl.call(&["run", "job", "--max-hold", "2s", "--", "sleep", "600"]);
    ended.exits(76).complains("--max-hold");
}

#[tokio::test]
async fn only_a_busy_lock_is_quiet_and_gets_the_chosen_code() {
    let (ctl, _, client) = Ctl::standalone().await;
    let _guard = client.lock("job").acquire().await.unwrap();
    attempt(&ctl, &["-E", "3"]).exits(3).complains("busy");
    assert_eq!(attempt(&ctl, &["--quiet"]).exits(75).stderr, "");
    attempt(&ctl, &["-E", "256"]).exits(64);
    let missing = [
        "run",
        "other",
        "-q",
        "-E",
        "0",
        "--",
        "no-such-program-anywhere",
    ];
    ctl.call(&missing).exits(127).complains("cannot run");
}

on_every_deployment!(a_command_that_cannot_start_does_not_use_up_min_hold);
async fn a_command_that_cannot_start_does_not_use_up_min_hold(kind: Kind) {
    let (ctl, _) = Ctl::shared(kind);
    for kind in [&[][..], &["--shared"]] {
        let start = ["run", "job", "--min-hold", "10m"];
        ctl.call(&[&start, kind, &["--", "no-such-program-anywhere"]].concat())
            .exits(127);
        ctl.call(&["show", "job"]).exits(1);
    }
}

#[tokio::test]
async fn the_crontab_of_the_manual_runs_its_command_on_one_host() {
    let (ctl, server, _) = Ctl::standalone().await;
    let manual = include_str!("../../../docs/operations.md");
    let (_, crontab) = manual.split_once("```crontab\n").unwrap();
    let lines = crontab.lines().take_while(|line| *line != "```");
    let (settings, jobs): (Vec<_>, Vec<_>) = lines.partition(|line| line.contains('='));
    let job = Vec::from_iter(jobs[0].split_whitespace().skip(5)).join(" ");
    let job = job.replace("/usr/local/bin/report", "echo ran");
    let folder = std::path::Path::new(LOCKCTL).parent().unwrap();
    let host = || {
        let mut shell = std::process::Command::new("/bin/sh");
        shell.env_clear().env("LOCK_PREFIX", &ctl.prefix);
        for (name, value) in settings.iter().filter_map(|line| line.split_once('=')) {
            let value = value.replace("redis://redis.example.com/", &server.url());
            shell.env(
                name,
                value.replace("/usr/local/bin", folder.to_str().unwrap()),
            );
        }
        // Without it, the command would go to the manual's server.
        assert!(
            shell
                .get_envs()
                .any(|(_, value)| value == Some(server.url().as_ref()))
        );
        let ended = Running::start(shell.args(["-c", &job])).end().exits(0);
        ended.stdout + &ended.stderr
    };
    assert_eq!([host(), host()], ["ran\n", ""]);
    assert!(server.exists(&ctl.key("nightly-report")));
}

#[tokio::test]
async fn notes_stay_text_and_a_placeholder_is_named() {
    let (ctl, ..) = Ctl::standalone().await;
    let note = "a \"b\"\n\u{1b}[2J\\";
    attempt(&ctl, &["--note", note, "--min-hold", "10m"]).exits(0);
    let remark = r#""a \"b\"\n\u{1b}[2J\\" (only kept by min_hold)"#;
    for arguments in [&["list"][..], &["show", "job"]] {
        let text = ctl.call(arguments).exits(0).stdout;
        assert!(text.contains(&format!("  {remark}\n")), "{text}");
        assert!(!text.contains('\u{1b}'), "{text}");
    }
    let shown = ctl.call(&["show", "job", "--json"]).json();
    assert!(shown["note"] == note && shown["kept_by_min_hold"] == true);
    attempt(&ctl, &["--note", &"x".repeat(1025)])
        .exits(64)
        .complains("1,024");
}

on_every_deployment!(a_token_frees_only_its_own_hold);
async fn a_token_frees_only_its_own_hold(kind: Kind) {
    let (ctl, deployment) = Ctl::shared(kind);
    let client = deployment.client(&ctl.prefix).await;
    let release = |token: u64| ctl.call(&["release", "job", "--token", &token.to_string()]);

    let first = client.lock("job").acquire().await.unwrap();
    let token = first.token();
    release(token).exits(0);
    assert!(first.release().await.is_err());
    let second = client.lock("job").acquire().await.unwrap();
    for wrong in [token, 0, 1, second.token() % 1000, u64::MAX] {
        assert!(release(wrong).exits(1).stdout.contains("stays taken"));
    }
    second.release().await.unwrap();

    let lock = client.lock("job").shared();
    let (earlier, later) = (lock.acquire().await.unwrap(), lock.acquire().await.unwrap());
    release(u64::MAX).exits(1);
    release(later.token()).exits(0);
    assert!(later.release().await.is_err());
    earlier.release().await.unwrap();
}

#[tokio::test]
async fn a_token_frees_nothing_that_is_no_lock() {
    let (ctl, server, _) = Ctl::standalone().await;
    server.run(("HSET", ctl.key("user"), "", "x", "a:1:ab:2:5", "1"));
    ctl.call(&["release", "user", "--token", "5"]).exits(1);
    assert!(server.exists(&ctl.key("user")));
}

on_every_deployment!(show_and_list_know_latches);
async fn show_and_list_know_latches(kind: Kind) {
    let (ctl, deployment) = Ctl::shared(kind);
    let client = deployment.client(&ctl.prefix).await;
    let latch = client.latch("{a}import", 2);
    if kind == Kind::Quorum {
        return drop(ctl.call(&["show", "{a}import"]).exits(1));
    }
    latch.count_down("asia\n").await.unwrap();
    let shown = ctl.call(&["show", "{a}import"]).exits(0).stdout;
    assert!(
        shown.starts_with("latch {a}import is shut, 1 of 2 counted"),
        "{shown}"
    );
    assert!(shown.ends_with("  member     asia\\n\n"), "{shown}");
    let listed = ctl.call(&["list", "{a}*"]).exits(0).stdout;
    assert!(
        listed.ends_with("{a}import  (shut, 1 of 2 counted)\n"),
        "{listed}"
    );
    assert_eq!(ctl.call(&["list", "import", "--json"]).stdout.trim(), "[]");

    latch.count_down("europe").await.unwrap();
    let _guard = client.lock("{a}import").acquire().await.unwrap();
    let both = ctl.call(&["show", "{a}import", "--json"]).json();
    assert!(
        both["kind"] == "exclusive" && both["latch"]["missing"] == 0,
        "{both}"
    );
    let listed = ctl.call(&["list", "--json"]).json();
    assert!(
        listed[1]["kind"] == "latch" && listed[1]["members"][1] == "europe",
        "{listed}"
    );
}

#[tokio::test]
async fn watch_prints_each_change_of_holder() {
    let (ctl, _, client) = Ctl::standalone().await;
    let (text, json) = (
        ctl.start(&["watch", "job"]),
        ctl.start(&["watch", "job", "--json"]),
    );
    text.wait_for("job is free");
    json.wait_for("null");
    let guard = client.lock("job").note("here\n").acquire().await.unwrap();
    text.wait_for(&format!("token {}, \"here\\n\"", guard.token()));
    json.wait_for(r#""note":"here\n""#);
    assert_eq!(
        [text, json].map(|watch| watch.stdout().lines().count()),
        [2, 2]
    );
}
