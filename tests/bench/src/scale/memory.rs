//! Memory per hold and per waiter, and what stays behind. The `heap` program does the counting.

use std::env;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use lock_tests::Server;
use tokio::process::Command;

use crate::Options;
use crate::figures::figure;
use crate::report::Row;
use crate::stopwatch::Stopwatch;

pub async fn measure(server: &Server, options: &Options) -> Result<Vec<Row>> {
    let _stopwatch = Stopwatch::start("memory");
    let output = Command::new(env::current_exe()?.with_file_name("heap"))
        .args([server.bare_url(), options.locks.to_string()])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("cannot run the heap program, which `make bench` builds")?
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
    let keys_left: u64 = server.query("DBSIZE");

    let keys = f64::from(options.locks) * 10.0;
    let (locks, passed) = (figure(options.locks.into()), figure(keys));
    let bytes = |count: f64| format!("{count:.0} bytes");
    Ok(vec![
        vec![format!("Heap per hold, of {locks}"), bytes(per_hold)],
        vec![format!("Heap per waiter, of {locks}"), bytes(per_waiter)],
        vec!["The waiter's own task, besides".into(), bytes(per_task)],
        vec![format!("Heap growth over {passed} keys"), bytes(growth)],
        vec![
            "Keys left in Redis after that".into(),
            keys_left.to_string(),
        ],
    ])
}
