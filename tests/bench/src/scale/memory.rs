//! Memory per hold and per waiter, and what stays behind. The `heap` program does the counting.

use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

use super::{Row, judged};
use crate::Options;
use crate::contender::BENCH_DIR;
use crate::figures::figure;
use crate::server::Server;

const KIB: f64 = 1024.0;

pub async fn measure(server: &Server, options: &Options) -> Result<Vec<Row>> {
    eprintln!("Measuring: memory");
    let output = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--bin", "heap"])
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .args(["--", &server.url(), &options.locks.to_string()])
        .current_dir(BENCH_DIR)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("cannot run cargo")?
        .wait_with_output()
        .await?;
    ensure!(output.status.success(), "the heap program failed");
    let numbers = str::from_utf8(&output.stdout)?
        .split_whitespace()
        .map(str::parse);
    let [per_hold, per_waiter, per_task, growth] = numbers.collect::<Result<Vec<f64>, _>>()?[..]
    else {
        bail!("the heap program should print four numbers");
    };
    let keys_left: u64 = server.query(&redis::cmd("DBSIZE"))?;

    let keys = f64::from(options.locks) * 10.0;
    let (locks, passed) = (figure(options.locks.into()), figure(keys));
    let bytes = |count: f64| format!("{count:.0} bytes");
    Ok(vec![
        judged(
            format!("Heap per hold, of {locks}"),
            bytes(per_hold),
            "under 1 KiB",
            per_hold < KIB,
        ),
        judged(
            format!("Heap per waiter, of {locks}"),
            bytes(per_waiter),
            "under 1 KiB",
            per_waiter < KIB,
        ),
        vec!["The waiter's own task, besides".into(), bytes(per_task)],
        judged(
            format!("Heap growth over {passed} keys"),
            bytes(growth),
            "under 1 byte per key",
            growth < keys,
        ),
        judged(
            "Keys left in Redis after that".into(),
            keys_left.to_string(),
            "only the token counter",
            keys_left <= 1,
        ),
    ])
}
