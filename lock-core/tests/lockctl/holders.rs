//! Finding a stuck holder or a deadlock, with the runbook's own commands.

use lock_core::{Client, Error, distributed_lock};
use lock_tests::{eventually, promptly};
use serde_json::{Value, json};

use crate::harness::{Ctl, Ended};

const OPERATIONS: &str = include_str!("../../../docs/operations.md");

/// Runs the commands in the runbook's section whose heading has `word`.
fn follow(ctl: &Ctl, word: &str, token: u64) -> Vec<Ended> {
    let has_it = |section: &&str| {
        section
            .lines()
            .next()
            .is_some_and(|heading| heading.contains(word))
    };
    let mut chapters = OPERATIONS.split("\n## ");
    let runbook = chapters.find(|text| text.starts_with("Runbook")).unwrap();
    let section = runbook.split("\n### ").skip(1).find(has_it).expect(word);
    let blocks = section.split("```sh\n").skip(1);
    let lines = blocks.flat_map(|block| block.split("```").next().unwrap().lines());
    let run = |line: &str| {
        let line = line.split(" #").next().unwrap();
        let line = line
            .replace("$TOKEN", &token.to_string())
            .replace(['\'', '"'], "");
        let words = Vec::from_iter(line.split_whitespace());
        assert_eq!(words[0], "lockctl");
        ctl.call(&words[1..]).exits(0)
    };
    let ended = Vec::from_iter(lines.map(run));
    assert!(!ended.is_empty(), "{word}");
    ended
}

fn printed(ended: Vec<Ended>) -> String {
    ended.into_iter().map(|ended| ended.stdout).collect()
}

fn holds(ctl: &Ctl, key: &str) -> Value {
    ctl.call(&["show", key, "--json"]).json()["holds"].take()
}

#[distributed_lock(key = "stock:teapot", permits = 3, client = client, note = "order {order}")]
async fn pack(client: &Client, order: &str) -> Result<(), Error> {
    std::future::pending().await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stuck_one_of_several_holders_is_found_and_freed_alone() {
    let (ctl, _server, client) = Ctl::standalone().await;
    let start = |order: &'static str| {
        let client = client.clone();
        tokio::spawn(async move { pack(&client, order).await })
    };
    let stuck = start("7\n\x1b[2J");
    eventually("it shows its site", || {
        holds(&ctl, "stock:teapot")[0]["site"].is_string()
    })
    .await;
    let healthy = start("8");
    eventually("both hold", || holds(&ctl, "stock:teapot")[1].is_object()).await;

    let oldest = holds(&ctl, "stock:teapot")[0].take();
    let site = oldest["site"].as_str().unwrap();
    assert!(
        site.starts_with(&format!("lockctl::holders::pack at {}:", file!())),
        "{site}"
    );
    assert_eq!(oldest["note"], "order 7\n\x1b[2J");
    let busy = ctl.call(&["run", "stock:teapot", "--wait", "0", "--", "true"]);
    busy.exits(75)
        .complains(site)
        .complains("its lease ends in");

    let text = printed(follow(&ctl, "stuck", oldest["token"].as_u64().unwrap()));
    assert!(
        text.contains(site) && text.contains("order 8") && !text.contains('\x1b'),
        "{text}"
    );
    eventually("one is left", || {
        holds(&ctl, "stock:teapot")[0]["note"] == "order 8"
    })
    .await;
    assert!(!healthy.is_finished());
    stuck.abort();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cycle_that_ends_no_wait_shows_who_waits_for_what() {
    let (ctl, _server, client) = Ctl::standalone().await;
    let mut scopes = Vec::new();
    for key in ["account:1", "account:2"] {
        scopes.push(
            promptly(client.lock(key).permits(1).acquire())
                .await
                .unwrap(),
        );
    }
    let token = scopes[0].token();
    for (guard, next) in scopes.into_iter().zip(["account:2", "account:1"]) {
        let next = client.lock(next).permits(1).wait_forever();
        tokio::spawn(async move { guard.scope(next.acquire()).await });
    }
    for (held, awaited) in [("account:1", "account:2"), ("account:2", "account:1")] {
        eventually("it shows its wait", || {
            holds(&ctl, held)[0]["waits_for"] == json!([awaited])
        })
        .await;
    }
    let text = printed(follow(&ctl, "eadlock", token));
    assert!(text.contains("waits for  account:2"), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_commands_for_a_restart_and_an_outage_pass_on_a_healthy_server() {
    let (ctl, _server, client) = Ctl::standalone().await;
    let guard = client.lock("stock:teapot").acquire().await.unwrap();
    for section in ["restart", "Unavailable"] {
        assert!(printed(follow(&ctl, section, guard.token())).contains("grace"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_detached_lock_is_not_listed_as_its_old_holders() {
    let (ctl, _server, client) = Ctl::standalone().await;
    let guard = client.lock("job").acquire().await.unwrap();
    guard.detach().await.unwrap();
    assert!(ctl.call(&["list"]).exits(0).stdout.contains("(detached)"));
    assert_eq!(holds(&ctl, "job")[0]["detached"], true);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_frees_no_later_hold_of_the_same_process() {
    let (ctl, _server, client) = Ctl::standalone().await;
    let (lock, mut blocker) = (client.lock("job"), ctl.hold(&[], "echo ready; read line"));
    let first = lock.run(|held| async move { held.token() });
    let free = async {
        eventually("both wait", || {
            ctl.call(&["show", "job", "--json"]).json()["waiters"] == 1
        })
        .await;
        blocker.send_line("");
    };
    let (first, second, ()) = tokio::join!(biased; first, lock.acquire(), free);
    let (first, second) = (first.unwrap(), second.unwrap());
    eventually("it shows its token", || {
        holds(&ctl, "job")[0]["token"] == second.token()
    })
    .await;
    let release = |token: u64| ctl.call(&["release", "job", "--token", &token.to_string()]);
    release(first).exits(1);
    release(second.token()).exits(0);
}
