//! What the benchmark does to a server between runs, and what it reads from one.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use lock_tests::{Server, wait_until};
use redis::{Connection, InfoDict};

/// lock-core's default grace, and a margin for the rounding of a server's uptime.
const GRACE_IS_OVER_SECONDS: u32 = 7;
/// Without its marker and its token counters, lock-core takes a server for flushed. Their names
/// have the byte 0xFF, which reads as U+FFFD.
const LASTING_KEYS: [&str; 2] = ["\u{fffd}marker", "\u{fffd}token"];

/// Waits until the server is old enough for lock-core to be granted locks on it.
pub fn outlast_grace(server: &Server) {
    wait_until("the server's grace is over", || {
        let info: InfoDict = server.query(("INFO", "server"));
        info.get("uptime_in_seconds") >= Some(GRACE_IS_OVER_SECONDS)
    });
}

/// Deletes what earlier runs have left. `FLUSHALL` would start a grace.
pub fn clear(server: &Server) {
    // One at a time, since a Cluster's node refuses a command with keys of several slots.
    for key in server.keys("") {
        let name = String::from_utf8_lossy(&key);
        if !LASTING_KEYS.iter().any(|lasting| name.contains(lasting)) {
            server.run(("DEL", key));
        }
    }
}

/// How often these commands have run, from clients or from scripts. It takes one round trip, so
/// that it can mark the edge of a timed window.
pub fn calls(server: &mut Connection, commands: &[&str]) -> Result<u64> {
    let stats: InfoDict = redis::cmd("INFO").arg("commandstats").query(server)?;
    let mut total = 0;
    for command in commands {
        // A command that has never run is not listed.
        if let Some(line) = stats.get::<String>(&format!("cmdstat_{command}")) {
            let calls = line.split(['=', ',']).nth(1).context("no call count")?;
            total += calls.parse::<u64>()?;
        }
    }
    Ok(total)
}

pub fn pin(server: &Server, core: usize) -> Result<()> {
    let pid = server.info("server", "process_id");
    let status = Command::new("taskset")
        .args(["--all-tasks", "--cpu-list", "--pid"])
        .args([core.to_string(), pid.context("the server is silent")?])
        .stdout(Stdio::null())
        .status()
        .context("cannot run taskset, which is part of util-linux")?;
    ensure!(status.success(), "taskset could not move the server");
    Ok(())
}
