//! `doctor`.

use std::time::Duration;

use lock_tests::{Cluster, Kind, Quorum, Replicated, Route, Server};
use serde_json::Value;

use crate::harness::{Ctl, on_every_deployment};

pub struct Report(Vec<Value>);

impl Report {
    #[track_caller]
    pub fn of(ctl: &Ctl, flags: &[&str], code: i32) -> Self {
        let findings = ctl
            .call(&[&["doctor", "--json"], flags].concat())
            .exits(code)
            .json();
        Self(findings.as_array().unwrap().clone())
    }

    pub fn column(&self, check: &str, field: &str) -> Vec<&str> {
        let findings = self.0.iter().filter(|finding| finding["check"] == check);
        findings
            .map(|finding| finding[field].as_str().unwrap())
            .collect()
    }

    /// The check has at least one finding, and each has this level and contains `text`.
    #[track_caller]
    pub fn has(&self, check: &str, level: &str, text: &str) -> &Self {
        let (levels, found) = (self.column(check, "level"), self.column(check, "found"));
        let fits = levels.iter().all(|each| *each == level)
            && found.iter().all(|each| each.contains(text));
        assert!(fits && !levels.is_empty(), "{check}: {levels:?} {found:?}");
        self
    }
}

fn as_user(server: &Server, rules: &str) -> Ctl {
    let rules: Vec<_> = rules.split(' ').collect();
    server.run((
        "ACL",
        "SETUSER",
        "app",
        "reset",
        "on",
        ">secret",
        "resetchannels",
        rules,
    ));
    let mut ctl = Ctl::at(format!("redis://app:secret@{}/", server.address()));
    ctl.prefix = "lock:".to_owned();
    ctl
}

on_every_deployment!(examines_every_primary_and_leaves_no_lock);
async fn examines_every_primary_and_leaves_no_lock(kind: Kind) {
    let (ctl, deployment) = Ctl::shared(kind);
    let report = Report::of(&ctl, &[], 0);
    report
        .has("version", "ok", ".")
        .has("acl", "ok", "released")
        .has("pubsub", "ok", "");
    let mut primaries: Vec<_> = deployment
        .primaries()
        .into_iter()
        .map(Server::address)
        .collect();
    let mut examined = report.column("latency", "server");
    primaries.sort();
    examined.sort_unstable();
    assert_eq!(examined, primaries);
    lock_tests::eventually("nothing is left", || {
        deployment.leftovers(&ctl.prefix).is_empty()
    })
    .await;
}

#[test]
fn reports_scripts_as_it_found_them_and_changes_nothing_else() {
    let server = Server::start();
    let ctl = Ctl::at(server.url());
    server.run(("SET", "data", "kept"));
    let configuration =
        || server.query::<std::collections::BTreeMap<String, String>>(("CONFIG", "GET", "*"));
    let before = configuration();

    Report::of(&ctl, &[], 0).has("script", "ok", "is not cached");
    let scripts = [
        lock_scripts::BATCH,
        &lock_scripts::guarded_batch(),
        lock_scripts::INSPECT,
        lock_scripts::FORCE_RELEASE,
    ];
    let [batch, guarded, inspect, force] =
        scripts.map(|text| server.query::<String>(("SCRIPT", "LOAD", text)));
    let expected = [
        format!("batch {batch}"),
        format!("guarded batch {guarded}"),
        format!("inspect {inspect}"),
        format!("force_release {force}"),
    ];
    assert_eq!(
        Report::of(&ctl, &[], 0).column("script", "found"),
        expected.map(|script| script + " is cached")
    );

    assert_eq!(configuration(), before);
    let counter = [ctl.prefix.as_bytes(), b"\xfftoken"].concat();
    assert_eq!(server.keys(""), [b"data".to_vec(), counter]);
}

#[test]
fn an_evicting_server_is_a_danger() {
    let server = Server::start_with(&["--maxmemory-policy", "volatile-lru"]);
    let ctl = Ctl::at(server.url());
    Report::of(&ctl, &[], 0).has("eviction", "ok", "no memory limit");
    server.run(("CONFIG", "SET", "maxmemory", "100mb"));
    Report::of(&ctl, &[], 1).has("eviction", "danger", "volatile-lru");
    let text = ctl.call(&["doctor"]).exits(1).stdout;
    assert!(
        text.contains("admit a second holder") && text.contains("danger: 1,"),
        "{text}"
    );

    server.run(("CONFIG", "SET", "maxmemory-policy", "noeviction"));
    Report::of(&ctl, &[], 0).has("eviction", "ok", "noeviction");
    server.run(("CONFIG", "SET", "maxmemory", "1"));
    Report::of(&ctl, &[], 1)
        .has("eviction", "warning", "noeviction")
        .has("acl", "danger", "OOM");
}

#[test]
fn it_names_the_protections_that_a_deployment_has() {
    let group = Replicated::start(Route::Direct, 1);
    group
        .primary()
        .run(("CONFIG", "SET", "maxmemory-policy", "volatile-lru"));
    group.primary().run(("CONFIG", "SET", "maxmemory", "100mb"));
    Report::of(&Ctl::at(group.url()), &[], 1).has("grace", "warning", "off");

    let ctl = Ctl::at(group.bare_url()).with_grace();
    Report::of(&ctl, &[], 0)
        .has(
            "grace",
            "ok",
            "5s, after: restart, flush, failover, eviction",
        )
        .has("eviction", "warning", "volatile-lru")
        .has("persistence", "ok", "no append-only file")
        .has("replicas", "ok", "1 connected");
    let report = Report::of(&ctl, &["--allow-eviction"], 1);
    assert_eq!(
        report.column("grace", "found"),
        ["5s, after: restart, flush, failover"]
    );
    report.has("eviction", "danger", "volatile-lru");
}

#[test]
fn with_no_grace_only_a_log_that_is_always_synced_survives_a_crash() {
    let server = Server::start();
    let ctl = Ctl::at(server.url());
    Report::of(&ctl, &[], 0).has("persistence", "warning", "no append-only file");
    server.run(("CONFIG", "SET", "appendonly", "yes"));
    Report::of(&ctl, &[], 0).has("persistence", "warning", "everysec");
    server.run(("CONFIG", "SET", "appendfsync", "always"));
    Report::of(&ctl, &[], 0).has("persistence", "ok", "always");
    let denied = as_user(&server, "allkeys allchannels +@all -config");
    Report::of(&denied, &[], 0).has("persistence", "unknown", "NOPERM");
}

#[test]
fn replicas_are_judged_against_those_required() {
    let group = Replicated::start(Route::Direct, 1);
    let ctl = Ctl::at(group.url());
    Report::of(&ctl, &[], 0).has("replicas", "warning", "1 connected");
    Report::of(&ctl, &["--replicas", "1"], 0).has("replicas", "ok", "1 required");
    Report::of(&ctl.impatient(), &["--replicas", "2"], 1).has("replicas", "danger", "2 required");
    let replica = Ctl::at(group.replicas()[0].url()).impatient();
    Report::of(&replica, &[], 1).has("replicas", "danger", "is a replica");
}

#[test]
fn the_rules_that_it_recommends_suffice_and_denied_checks_are_unknown() {
    let server = Server::start();
    let ctl = as_user(&server, "~lock:* +@read +@write +@scripting +time -script");
    let report = Report::of(&ctl, &[], 0);
    report
        .has("acl", "ok", "")
        .has("pubsub", "warning", "NOPERM");
    for check in [
        "version",
        "script",
        "eviction",
        "persistence",
        "replicas",
        "latency",
    ] {
        report.has(check, "unknown", "NOPERM");
    }
}

#[test]
fn a_missing_permission_is_a_danger() {
    let server = Server::start();
    for rules in [
        "~other:* +@all",
        "allkeys +@all -evalsha",
        "allkeys +@all -time",
        "allkeys +@all -zadd",
        "allkeys +@all -del -hdel",
    ] {
        Report::of(&as_user(&server, rules), &[], 1)
            .has("acl", "danger", "refused")
            .has("version", "ok", "");
    }
}

#[test]
fn redissons_channel_is_checked_in_that_mode() {
    let server = Server::start();
    let ctl = as_user(&server, "allkeys &lock:* +@all");
    Report::of(&ctl, &[], 0).has("pubsub", "ok", "");
    Report::of(&ctl, &["--redisson-compatible"], 0)
        .has("pubsub", "warning", "redisson_lock__channel")
        .has("acl", "ok", "");
}

#[test]
fn each_cluster_node_is_probed() {
    let cluster = Cluster::start(Route::Direct);
    let node = &cluster.servers()[2];
    node.run(("ACL", "SETUSER", "default", "-hset"));
    let report = Report::of(&Ctl::at(cluster.url()), &[], 1);
    let probes: Vec<_> = report
        .column("acl", "server")
        .into_iter()
        .zip(report.column("acl", "level"))
        .collect();
    assert_eq!(probes.len(), 3);
    for (server, level) in probes {
        assert_eq!(
            level,
            if server == node.address() {
                "danger"
            } else {
                "ok"
            }
        );
    }
}

#[test]
fn a_quorum_may_miss_a_minority() {
    let quorum = Quorum::start(Route::Direct, 3);
    let ctl = Ctl::at(quorum.url());
    quorum.servers()[0].kill();
    Report::of(&ctl, &[], 0)
        .has("connection", "warning", &quorum.servers()[0].address())
        .has("acl", "ok", "");
    quorum.servers()[1].kill();
    Report::of(&ctl, &[], 1).has("acl", "danger", "majority");
}

#[test]
fn slow_round_trips_are_a_warning() {
    let server = Server::start_routed(Route::Proxied, &[]);
    server.proxy().delay_replies(Duration::from_millis(110));
    Report::of(&Ctl::at(server.url()), &[], 0).has("latency", "warning", "median");
}
