//! Gets Redisson's code compiled before it is measured.

use std::time::Duration;

use anyhow::Result;

use super::{Run, Team};
use crate::contender::Contender;
use crate::deployment::{Servers, loopback};
use crate::protocol::{Body, Topology};
use crate::workload::{Length, Pattern, Shape, Workload};

/// A warm JVM gets its warm-up, divided by this, for the code of another topology.
const TOPOLOGY_WARM_UP: u32 = 5;

/// Uncontended cycles on loopback run the most code per second, so they get it compiled soonest.
pub fn warm_up(
    team: &mut Team,
    workload: &Workload,
    servers: &Servers,
    length: Duration,
) -> Result<()> {
    let Shape { pinned, .. } = workload.shape;
    let length = match servers.topology {
        _ if team.size() == 0 => length,
        Topology::Plain => return Ok(()),
        _ => length / TOPOLOGY_WARM_UP,
    };
    let direct = match servers.topology {
        Topology::Plain => loopback(servers.primaries()[0].port()),
        _ => servers.address,
    };
    let uncontended = Workload {
        shape: Shape::tasks(if pinned { 1 } else { 256 }),
        pattern: if pinned { Pattern::Fresh } else { Pattern::Own },
        body: Body::Empty,
        length: Length::Whole,
        ..workload.clone()
    };
    // New JVMs are all warmed at once, for the workloads that follow too.
    let processes = if pinned || team.size() > 0 { 1 } else { 4 };
    let settings = Contender::Redisson.settings(1);
    let length = length / settings.len() as u32;
    for setting in settings {
        let run = Run {
            workload: &uncontended,
            servers,
            contender: Contender::Redisson,
            setting,
            length,
        };
        let mut jobs = Vec::from_iter((0..processes).flat_map(|_| run.jobs(length)));
        for job in &mut jobs {
            job.address = direct.to_string();
        }
        team.run(&jobs, || Ok(()))?;
    }
    Ok(())
}
