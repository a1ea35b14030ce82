//! The machine that the benchmark runs on.

use std::{fs, thread};

use anyhow::{Context, Result};
use lock_tests::{Server, delay_line};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::deployment::{NEAR, loopback, round_trip};
use crate::report::Table;

/// The core that client and servers share when they are pinned.
pub fn pinned_core() -> Result<usize> {
    let allowed = sched_getaffinity(None)?;
    let core = (0..CpuSet::MAX_CPU).rfind(|&core| allowed.is_set(core));
    core.context("no core is allowed")
}

pub fn describe(server: &Server) -> Result<Table> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find(|line| line.starts_with("model name"));
    let model = model.and_then(|line| line.split_once(": "));
    let version = |name: &str| {
        let number = server.info("server", &format!("{}_version", name.to_lowercase()))?;
        Some(format!("{name} {number}"))
    };
    let version = version("Valkey").or_else(|| version("Redis"));
    let ping = |address| anyhow::Ok(round_trip(address)?.as_micros().to_string());
    let row = vec![
        model.map_or("Unnamed", |(_, name)| name).into(),
        thread::available_parallelism()?.to_string(),
        version.context("no version in INFO")?,
        ping(loopback(server.port()))?,
        ping(delay_line(server, NEAR))?,
    ];
    let header = [
        "CPU",
        "Cores",
        "Server",
        "PING on loopback, µs",
        "Through the 1 ms proxy",
    ];
    Ok(Table::new("Machine", &header, vec![row]))
}
