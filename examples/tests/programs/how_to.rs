//! The how-to programs, each of which checks itself.

use crate::support::Program;

#[test]
fn the_direct_api_acquires_reenters_releases_and_loses() {
    Program::new("direct-api")
        .run()
        .assert_passed("a stuck body lost the lock");
}

#[test]
fn a_scheduled_job_runs_on_one_node_at_each_tick() {
    let run = Program::new("scheduled-job").run();
    run.assert_passed("ticks=3 runs=3");
    assert_eq!(run.stdout.matches("skipped").count(), 6);
}

#[test]
fn crossing_transfers_finish_and_keep_the_total() {
    Program::new("transfer")
        .run()
        .assert_passed("transfers=60 total_cents=30000");
}

#[test]
fn a_new_leader_follows_one_that_closed_or_was_deposed() {
    let run = Program::new("leader-election").run();
    run.assert_passed("each of 3 terms was greater than the last");
    assert!(run.stdout.contains("steps down") && run.stdout.contains("now talk to node-"));
}

#[test]
fn a_job_that_is_delivered_twice_runs_once() {
    Program::new("job-hand-off")
        .run()
        .assert_passed("deliveries=2 runs=1");
}
