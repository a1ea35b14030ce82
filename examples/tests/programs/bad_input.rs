//! Flags, URLs and files as people really give them.

use std::fs;
use std::net::TcpListener;

use private_redis::reserve_port;

use crate::support::{Program, TestDatabase, start_redis};

const QUICK_RUNS: [&str; 2] = [
    "red-packet --users 1 --processes 1",
    "insert-once --customers 1 --processes 1",
];

#[test]
fn a_bad_flag_is_refused_with_the_cause() {
    for (line, cause) in [
        ("seckill --stock -5", "from 0 to 1000000"),
        ("seckill --stock 2,000", "in digits"),
        ("seckill --stock 2.5", "whole number"),
        ("seckill --buyers 2k", "--buyers"),
        ("seckill --buyers 99999999999999999999", "from 0 to 1000000"),
        ("seckill --processes 0", "from 1 to 64"),
        ("seckill --processes 5000", "from 1 to 64"),
        ("seckill --opens-in 2", "such as 2s"),
        ("seckill --opens-in=-2s", "such as 2s"),
        ("seckill --opens-in 500years", "from 0s to 1year"),
        ("seckill --lease 0s", "from 1s to 1h"),
        ("seckill --nolock", "--no-lock"),
        ("seckill --stock", "a value is required"),
        ("seckill --buyers 5 rush", "rush"),
        ("seckill rush --users 0", "from 1 to 1000000"),
        ("seckill rush --concurrency -1", "from 1 to 1000"),
        ("seckill serve --sale a:b", "letters, digits"),
        ("seckill serve --listen 8080", "HOST:PORT"),
        ("red-packet --shares 0", "from 1 to 10000"),
        ("red-packet --users many", "--users"),
        ("insert-once --companies 0", "from 1 to 100"),
    ] {
        Program::new(line).run().assert_refused(cause);
    }
}

#[test]
fn stray_spaces_and_an_empty_url_change_nothing() {
    let redis = start_redis();
    for url in [String::new(), format!(" {}\n", redis.throwaway_url())] {
        let program = Program::new("seckill --buyers=+3 --processes 1").env("REDIS_URL", &url);
        let run = program
            .args(["--stock", " 3 ", "--opens-in", "10 ms"])
            .run();
        run.assert_passed("sold=3 duplicates=0 left=0");
    }
}

#[test]
fn an_empty_shop_sells_nothing() {
    let run = Program::new("seckill --stock 0 --buyers 3 --processes 1").run();
    run.assert_passed("sold=0 duplicates=0 left=0");
}

#[test]
fn a_server_that_is_down_or_badly_named_is_reported() {
    let address = format!("127.0.0.1:{}", reserve_port().unwrap());
    for (url, cause) in [
        (format!("redis://{address}"), "refused"),
        (address.clone(), "as in redis://"),
        (format!("redis+cluster://{address}"), "one Redis server"),
    ] {
        Program::new("seckill")
            .args(["--redis-url", &url])
            .run()
            .assert_refused(cause);
    }
}

#[test]
fn a_missing_server_program_is_reported() {
    let run = Program::new("seckill")
        .env("REDIS_SERVER", "")
        .env("PATH", "")
        .run();
    run.assert_refused("redis-server");
}

#[test]
fn a_port_in_use_is_reported() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    Program::new("seckill serve")
        .args(["--listen", &address])
        .run()
        .assert_refused("in use");
}

#[test]
fn a_file_that_is_not_the_applications_database_is_refused_and_left_alone() {
    let (text, foreign) = (TestDatabase::new(), TestDatabase::new());
    fs::write(text.path(), "some notes\n".repeat(100)).unwrap();
    foreign
        .connect()
        .execute_batch("CREATE TABLE photos (name)")
        .unwrap();
    for line in QUICK_RUNS {
        for (file, cause) in [(&text, "not a database"), (&foreign, "another program")] {
            let before = fs::read(file.path()).unwrap();
            Program::new(line)
                .storing_in(file)
                .run()
                .assert_refused(cause);
            assert_eq!(fs::read(file.path()).unwrap(), before);
        }
        let nowhere = format!("{}.d/data.db", text.path());
        Program::new(line)
            .args(["--database", &nowhere])
            .run()
            .assert_refused(&nowhere);
    }
}

#[test]
fn a_database_with_a_newer_schema_is_refused() {
    for line in QUICK_RUNS {
        let database = TestDatabase::new();
        let run = || Program::new(line).storing_in(&database).run();
        assert_eq!(run().code, Some(0));
        database
            .connect()
            .pragma_update(None, "user_version", 2)
            .unwrap();
        run().assert_refused("version 2");
    }
}

#[test]
fn no_argument_can_forge_a_line_or_steer_the_terminal() {
    let text = "x\nforged\u{1b}[2J";
    let (flag, path) = (format!("--{text}"), format!("/nowhere/{text}"));
    for arguments in [[&flag, "1"], ["--lease", text], ["--database", &path]] {
        let run = Program::new("red-packet").args(arguments).run();
        run.assert_refused(r"x\nforged\u{1b}[2J");
        assert!(!run.stderr.contains("\nforged") && !run.stderr.contains('\u{1b}'));
    }
}
