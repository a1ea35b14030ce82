//! One Redis server, and what the benchmark asks it.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use private_redis::PrivateRedis;
use redis::{Cmd, Connection, FromRedisValue, InfoDict};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Server {
    process: PrivateRedis,
    connection: RefCell<Connection>,
    pub address: SocketAddr,
}

impl Server {
    pub fn start(args: &[&str]) -> Result<Self> {
        let process = PrivateRedis::start_with(args)?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, process.port()));
        Ok(Self {
            process,
            connection: RefCell::new(connect(address)?),
            address,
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

    /// Repeats `command` until its reply contains `words`.
    pub fn wait_until_said(&self, command: &Cmd, words: &str) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !self.query::<String>(command)?.contains(words) {
            ensure!(Instant::now() < deadline, "the server never said {words}");
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    pub fn pin(&self, core: usize) -> Result<()> {
        let status = Command::new("taskset")
            .args(["--all-tasks", "--cpu-list", "--pid"])
            .args([core.to_string(), self.process.pid().to_string()])
            .stdout(Stdio::null())
            .status()
            .context("cannot run taskset, which is part of util-linux")?;
        ensure!(status.success(), "taskset could not move the server");
        Ok(())
    }
}

pub fn connect(address: SocketAddr) -> Result<Connection> {
    let connection = redis::Client::open(format!("redis://{address}/"))?.get_connection()?;
    connection.set_read_timeout(Some(PATIENCE))?;
    Ok(connection)
}
