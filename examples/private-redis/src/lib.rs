//! Starts a Redis server that ends with its parent process, however that ends.
//!
//! The program is the one that `REDIS_SERVER` names, or else `redis-server` or `valkey-server`
//! on `PATH`. It listens on a free loopback port, works in a temporary directory and saves nothing,
//! unless it is [durable](PrivateRedis::start_durable).
//!
//! ```
//! let redis = private_redis::PrivateRedis::start()?;
//! assert!(redis.url().starts_with("redis://127.0.0.1:"));
//! # anyhow::Ok(())
//! ```

mod port;
mod reaper;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

pub use port::reserve_port;
use reaper::Reaper;

const CONFIG_FILE: &str = "server.conf";
const LOG_FILE: &str = "server.log";
const START_TIMEOUT: Duration = Duration::from_secs(60);
const PORT_ATTEMPTS: u32 = 5;
/// What a server and a sentinel log once their ports are bound.
const READY_LINES: [&str; 2] = ["Ready to accept connections", "Sentinel ID is"];

/// A running server. Dropping it stops the server and removes its temporary directory.
#[derive(Debug)]
pub struct PrivateRedis {
    process: Child,
    command: Command,
    _reaper: Reaper,
    dir: TempDir,
    port: u16,
}

impl PrivateRedis {
    /// Starts a server and waits until it accepts connections.
    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// Like [`start`](Self::start), with more arguments, such as `["--maxmemory", "10mb"]`.
    pub fn start_with(args: &[&str]) -> Result<Self> {
        Self::start_on_any_port(&Vec::from_iter(args.iter().map(OsStr::new)), None)
    }

    /// Starts a server that keeps its data in `dir`, and syncs each write before it answers.
    ///
    /// Two servers must never share `dir`. So the caller gives a file that it has locked, and the
    /// server keeps that open: the lock then lasts as long as the server, even if the caller is killed.
    pub fn start_durable(dir: &Path, lock: &File) -> Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("cannot make the directory {dir:?}"))?;
        let args = ["--appendonly", "yes", "--appendfsync", "always", "--dir"].map(OsStr::new);
        let dir = std::path::absolute(dir)?;
        Self::start_on_any_port(&[&args[..], &[dir.as_os_str()]].concat(), Some(lock))
    }

    fn start_on_any_port(args: &[&OsStr], lock: Option<&File>) -> Result<Self> {
        let mut attempt = 1;
        loop {
            let input = lock.map(File::try_clone).transpose()?;
            let mut server = Self::spawn(args, input.map_or_else(Stdio::null, Stdio::from))?;
            match server.wait_until_ready() {
                Ok(()) => return Ok(server),
                Err(_) if attempt < PORT_ATTEMPTS && server.lost_its_port() => attempt += 1,
                Err(error) => return Err(error),
            }
        }
    }

    /// `redis://127.0.0.1:PORT/`
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}/", self.port())
    }

    /// The URL with `grace=0`, so that a lock client does not wait for a server that has just started.
    ///
    /// That is safe only if the server is never restarted, and its clients end with it.
    pub fn throwaway_url(&self) -> String {
        format!("{}?grace=0", self.url())
    }

    /// The loopback port, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The server's process id.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The server's temporary directory, which has its data unless it is durable.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        let bytes = fs::read(self.dir().join(LOG_FILE)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Ends the server as a crash would. Its port and directory stay reserved.
    pub fn kill(&mut self) {
        // Both fail only for a process that has already ended.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills the server if it runs, and starts it again on the same port and directory.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        self.process = launch(&mut self.command, self.dir.path())?;
        self.wait_until_ready()
    }

    fn spawn(args: &[&OsStr], input: Stdio) -> Result<Self> {
        let mut command = Command::new(program()?);
        let port = reserve_port()?;
        let dir = TempDir::with_prefix("private-redis-")
            .context("cannot make a temporary directory for the Redis server")?;
        let reaper = Reaper::start(dir.path())?;
        reaper.adopt(command.stdin(input));

        let config = dir.path().join(CONFIG_FILE);
        let settings = format!("bind 127.0.0.1\nport {port}\nsave \"\"\n");
        fs::write(&config, settings)?;
        command.arg(config).arg("--dir").arg(dir.path()).args(args);
        Ok(Self {
            process: launch(&mut command, dir.path())?,
            command,
            _reaper: reaper,
            dir,
            port,
        })
    }

    /// Reads the child's own log, because an answer on the port could be a stranger's.
    fn wait_until_ready(&mut self) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let exit = self.process.try_wait()?;
            let log = self.log();
            if let Some(status) = exit {
                bail!("the Redis server ended as it started ({status}):\n{log}");
            }
            if READY_LINES.iter().any(|line| log.contains(line)) {
                return Ok(());
            }
            if Instant::now() > deadline {
                bail!("the Redis server was not ready after {START_TIMEOUT:?}:\n{log}");
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn lost_its_port(&self) -> bool {
        self.log().contains("Address already in use")
    }
}

impl Drop for PrivateRedis {
    fn drop(&mut self) {
        self.kill();
    }
}

fn launch(command: &mut Command, dir: &Path) -> Result<Child> {
    let log = File::create(dir.join(LOG_FILE))?;
    command
        .stderr(log.try_clone()?)
        .stdout(log)
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))
}

fn program() -> Result<OsString> {
    if let Some(program) = env::var_os("REDIS_SERVER").filter(|name| !name.is_empty()) {
        return Ok(program);
    }
    let path = env::var_os("PATH").unwrap_or_default();
    ["redis-server", "valkey-server"]
        .into_iter()
        .find(|name| env::split_paths(&path).any(|dir| dir.join(name).is_file()))
        .map(OsString::from)
        .context(
            "neither redis-server nor valkey-server is on PATH: install one (`apt install \
             redis-server`, `dnf install valkey` or `brew install redis`), or set REDIS_SERVER \
             to the program",
        )
}
