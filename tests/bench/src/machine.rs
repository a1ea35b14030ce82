//! The machine that the benchmark runs on.

use std::{fs, thread};

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::deployment::{Server, proxy, round_trip};

/// The core that client and servers share when they are pinned.
pub fn pinned_core() -> Result<usize> {
    let allowed = sched_getaffinity(None)?;
    let core = (0..CpuSet::MAX_CPU).rfind(|&core| allowed.is_set(core));
    core.context("no core is allowed")
}

pub fn describe(server: &Server) -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find(|line| line.starts_with("model name"));
    let model = model.and_then(|line| line.split_once(": "));
    let info = server.info("server")?;
    let version = |name: &str| {
        let number: String = info.get(&format!("{}_version", name.to_lowercase()))?;
        Some(format!("{name} {number}"))
    };
    Ok(format!(
        "{}, {} cores, {}. A PING takes {} µs, or {} µs through the proxy.",
        model.map_or("Unnamed CPU", |(_, name)| name),
        thread::available_parallelism()?,
        version("Valkey")
            .or(version("Redis"))
            .context("no version in INFO")?,
        round_trip(server.address)?.as_micros(),
        round_trip(proxy::start(server.address, proxy::NEAR)?)?.as_micros(),
    ))
}
