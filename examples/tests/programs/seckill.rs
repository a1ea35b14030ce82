//! The plain flash sale, and the rush.

use std::fs::File;
use std::io::Read;
use std::time::{Duration, Instant};

use rustix::pty::{self, OpenptFlags};

use crate::support::{Program, keys, query, start_redis, wait_for};

#[test]
fn by_default_two_thousand_buyers_get_two_thousand_items() {
    let run = Program::new("seckill").run();
    run.assert_passed("sold=2000 duplicates=0 left=0");
    assert_eq!(run.figure("processes"), 4.0);
    assert!(
        !run.stderr.contains('\u{1b}'),
        "a bar without a terminal: {run:#?}"
    );
}

#[test]
fn the_lock_alone_keeps_buyers_apart_and_the_fence_never_has_to() {
    let run = Program::new("seckill --stock 150 --buyers 200 --lease 1m").run();
    run.assert_passed("sold=150 duplicates=0 left=0");
    assert_eq!(run.figure("sold_out"), 50.0);
    assert!(!run.stdout.contains("overtaken"), "{run:#?}");
}

#[test]
fn stock_that_nobody_wants_is_left() {
    let run = Program::new("seckill --stock 50 --buyers 3 --processes 5").run();
    run.assert_passed("sold=3 duplicates=0 left=47");
}

#[test]
fn without_the_lock_items_are_sold_twice_and_the_audit_fails() {
    let run = Program::new("seckill --stock 400 --buyers 400 --no-lock").run();
    run.assert_failed_audit("orders for an item that was already sold");
    let [sold, duplicates, left] = ["sold", "duplicates", "left"].map(|name| run.figure(name));
    assert!(duplicates > 0.0 && sold + left > 400.0, "{run:#?}");
    assert_eq!(
        run.last_line(),
        format!("sold={sold} duplicates={duplicates} left={left}")
    );
    let above = run.stdout.lines().rev().nth(1).unwrap();
    assert!(
        above.starts_with("stock number ") && above.ends_with(" times"),
        "{run:#?}"
    );
}

#[test]
fn buyers_wait_for_the_opening() {
    let start = Instant::now();
    let run = Program::new("seckill --stock 5 --buyers 5 --processes 2 --opens-in 2s").run();
    run.assert_passed("sold=5 duplicates=0 left=0");
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[test]
fn the_audit_reads_what_is_stored() {
    let redis = start_redis();
    let program = Program::new("seckill --stock 5 --buyers 5 --processes 1").on(&redis);
    // The opening leaves time to slip in an order that no buyer made.
    let mut running = program.args(["--opens-in", "3s"]).start();
    let sale = wait_for("the sale", || keys(&redis, "*:sale").pop());
    let orders = sale.replace(":sale", ":orders");
    query::<()>(
        &redis,
        &["RPUSH", &orders, r#"{"user":1,"item":5,"at_ms":0}"#],
    );

    let run = running.finish();
    run.assert_failed_audit("orders before the opening: 1");
    run.assert_failed_audit("orders by a user who had an item: 1");
    run.assert_failed_audit("items sold or left: 6, but should be 5");
    assert_eq!(run.last_line(), "sold=6 duplicates=1 left=0");
}

#[test]
fn a_terminal_shows_a_progress_bar() {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    pty::grantpt(&master).unwrap();
    pty::unlockpt(&master).unwrap();
    let name = pty::ptsname(&master, Vec::new()).unwrap();
    let terminal = File::options()
        .write(true)
        .open(name.to_str().unwrap())
        .unwrap();

    let program = Program::new("seckill --stock 20 --buyers 20 --processes 1");
    let mut running = program.env("TERM", "xterm").stderr(terminal).start();
    let mut screen = Vec::new();
    // On Linux, a terminal's output ends with an error.
    let _ = File::from(master).read_to_end(&mut screen);
    running
        .finish()
        .assert_passed("sold=20 duplicates=0 left=0");
    assert!(String::from_utf8_lossy(&screen).contains("1/20"));
}

#[test]
fn a_rush_sells_each_item_once_and_reports_its_speed() {
    let run = Program::new("seckill rush --users 600 --stock 100 --concurrency 20").run();
    run.assert_passed("sold=100 duplicates=0 left=0");
    assert_eq!(run.figure("ordered"), 100.0);
    assert!(
        run.figure("requests") >= 660.0,
        "every tenth user clicks twice"
    );
    assert!(run.figure("per_second") > 0.0);
    assert!(
        ["p50", "p90", "p99", "max"]
            .map(|name| run.figure(name))
            .is_sorted()
    );
}

#[test]
fn in_a_rush_a_double_click_buys_one_item() {
    let run = Program::new("seckill rush --users 100 --processes 2 --opens-in 1s").run();
    run.assert_passed("sold=100 duplicates=0 left=1900");
    assert_eq!(run.figure("already_bought"), 10.0);
}

#[test]
fn a_rush_without_the_lock_oversells() {
    let run = Program::new("seckill rush --users 600 --stock 100 --no-lock").run();
    run.assert_failed_audit("orders for an item that was already sold");
    assert!(run.figure("sold") > 100.0, "{run:#?}");
}
