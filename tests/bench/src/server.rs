//! The one Redis server of a benchmark run, and what the benchmark asks it.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use private_redis::PrivateRedis;
use redis::{Cmd, Connection, FromRedisValue, InfoDict};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::figures::Spread;
use crate::proxy;

pub struct Server {
    process: PrivateRedis,
    connection: RefCell<Connection>,
    /// The cores on which the benchmark may run.
    cores: Vec<String>,
    pub address: SocketAddr,
    pub proxy: SocketAddr,
}

impl Server {
    pub fn start() -> Result<Self> {
        let process = PrivateRedis::start()?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, process.port()));
        let allowed = sched_getaffinity(None)?;
        let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        Ok(Self {
            process,
            connection: RefCell::new(connect(address)?),
            cores: cores.map(|core| core.to_string()).collect(),
            address,
            proxy: proxy::start(address)?,
        })
    }

    pub fn url(&self) -> String {
        self.process.url()
    }

    pub fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        Ok(command.query(&mut self.connection.borrow_mut())?)
    }

    pub fn clear(&self) -> Result<()> {
        self.query(&redis::cmd("FLUSHALL"))
    }

    pub fn info(&self, section: &str) -> Result<InfoDict> {
        self.query(redis::cmd("INFO").arg(section))
    }

    /// How often these commands have run, from clients or from scripts.
    pub fn calls(&self, commands: &[&str]) -> Result<u64> {
        let stats = self.info("commandstats")?;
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

    /// The core that client and server share when they are pinned.
    pub fn pinned_core(&self) -> &str {
        self.cores.last().expect("this is running on a core")
    }

    pub fn set_pinned(&self, pinned: bool) -> Result<()> {
        let cores = if pinned {
            self.pinned_core()
        } else {
            &self.cores.join(",")
        };
        let status = Command::new("taskset")
            .args(["--all-tasks", "--cpu-list", "--pid", cores])
            .arg(self.process.pid().to_string())
            .stdout(Stdio::null())
            .status()
            .context("cannot run taskset, which is part of util-linux")?;
        ensure!(status.success(), "taskset could not move the server");
        Ok(())
    }

    pub fn describe(&self) -> Result<String> {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpuinfo.lines().find(|line| line.starts_with("model name"));
        let model = model.and_then(|line| line.split_once(": "));
        let info = self.info("server")?;
        let version = |name| {
            Some(format!(
                "{name} {}",
                info.get::<String>(&format!("{}_version", str::to_lowercase(name)))?
            ))
        };
        Ok(format!(
            "{}, {} cores, {}. A PING takes {:.0} µs, or {:.0} µs through the proxy. \
             Figures are medians, with the lowest and highest run in brackets.",
            model.map_or("Unnamed CPU", |(_, name)| name),
            thread::available_parallelism()?,
            version("Valkey")
                .or(version("Redis"))
                .context("no version in INFO")?,
            ping_micros(self.address)?,
            ping_micros(self.proxy)?,
        ))
    }
}

fn connect(address: SocketAddr) -> Result<Connection> {
    let connection = redis::Client::open(format!("redis://{address}/"))?.get_connection()?;
    connection.set_read_timeout(Some(Duration::from_secs(60)))?;
    Ok(connection)
}

fn ping_micros(address: SocketAddr) -> Result<f64> {
    let mut connection = connect(address)?;
    let mut times = Vec::new();
    for _ in 0..51 {
        let sent = Instant::now();
        redis::cmd("PING").exec(&mut connection)?;
        times.push(sent.elapsed().as_secs_f64() * 1e6);
    }
    Ok(Spread::of(times).median)
}
