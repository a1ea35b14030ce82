//! Who takes part, which settings each may choose from, and how its worker is built.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fmt, fs};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::protocol::Topology;

const BENCH_DIR: &str = env!("CARGO_MANIFEST_DIR");

/// Mean pauses between attempts. The first is the nearest to the libraries' defaults.
const PAUSES: [Duration; 5] = [
    Duration::from_millis(50),
    Duration::from_millis(200),
    Duration::from_millis(10),
    Duration::from_millis(1),
    Duration::ZERO,
];
/// From this many competing tasks on, short pauses only flood the server, and are not tried.
const CROWD: u32 = 1_000;
const LONG_PAUSES: usize = 3;
const ONLY_VARIANT: &str = "default";

#[derive(Clone, Copy, PartialEq, Eq, Hash, ValueEnum)]
pub enum Contender {
    Ours,
    Recipe,
    Rslock,
    Distkit,
    Redisson,
    Redsync,
    Rueidislock,
    /// The flash sale's baseline, which always takes part in it
    #[value(hide = true)]
    NoLock,
}

#[derive(Clone, Copy)]
pub struct Setting {
    pub variant: &'static str,
    retry: Option<Duration>,
}

impl Setting {
    pub fn of(variant: &'static str) -> Self {
        Self {
            variant,
            retry: None,
        }
    }

    pub fn retry(self) -> Duration {
        self.retry.unwrap_or(PAUSES[0])
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let variant = (self.variant != ONLY_VARIANT).then(|| self.variant.to_owned());
        let retry = self
            .retry
            .map(|pause| format!("retry {} ms", pause.as_millis()));
        let parts: Vec<String> = variant.into_iter().chain(retry).collect();
        f.write_str(&parts.join(", "))
    }
}

/// A worker's command line, or the program that is needed for it and not installed.
#[derive(Clone)]
pub enum Build {
    Ready(Vec<OsString>),
    Missing(&'static str),
}

impl Contender {
    /// Whether this is somebody else's library, as opposed to ours or a baseline.
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Ours | Self::Recipe | Self::NoLock)
    }

    pub fn acquires_without_script(self) -> bool {
        matches!(
            self,
            Self::Recipe | Self::Rslock | Self::Distkit | Self::Redsync
        )
    }

    /// rslock takes a client for one server or for a Cluster, and distkit only one for a server.
    pub fn supports(self, topology: Topology) -> bool {
        !matches!(
            (self, topology),
            (Self::Rslock, Topology::Sentinel)
                | (Self::Distkit, Topology::Cluster | Topology::Sentinel)
        )
    }

    /// The settings to try when this many tasks compete for the same keys.
    pub fn settings(self, competitors: u32) -> Vec<Setting> {
        let variants: &[&str] = match self {
            Self::Redisson => &["async", "threads"],
            Self::Redsync => &["go-redis", "rueidis"],
            Self::Rueidislock => &["noloop", "loop"],
            _ => &[ONLY_VARIANT],
        };
        let polls = matches!(
            self,
            Self::Recipe | Self::Rslock | Self::Distkit | Self::Redsync
        );
        let pauses = PAUSES.map(Some);
        let retries = match competitors {
            CROWD.. if polls => &pauses[..LONG_PAUSES],
            2.. if polls => &pauses,
            _ => &[None][..],
        };
        let with_retries = |&variant| retries.iter().map(move |&retry| Setting { variant, retry });
        variants.iter().flat_map(with_retries).collect()
    }

    pub fn build(self) -> Result<Build> {
        let peers = Path::new(BENCH_DIR).join("../peers");
        let command = match self {
            Self::Redsync | Self::Rueidislock => {
                let program = Path::new(BENCH_DIR).join("target/go-worker");
                let mut go = Command::new("go");
                go.args(["build", "-o"]).arg(&program).arg("./bench");
                if !run_if_installed(go.current_dir(peers.join("go")))? {
                    return Ok(Build::Missing("go"));
                }
                vec![program.into(), self.argument()]
            }
            Self::Redisson => {
                if !run_if_installed(Command::new("javac").arg("-version"))? {
                    return Ok(Build::Missing("javac"));
                }
                let mut maven = Command::new("mvn");
                maven.args(["--batch-mode", "--quiet", "compile"]);
                if !run_if_installed(maven.current_dir(peers.join("java")))? {
                    return Ok(Build::Missing("mvn"));
                }
                let mut classpath = peers.join("java/target/classes:").into_os_string();
                classpath.push(fs::read_to_string(peers.join("java/target/classpath"))?);
                let java = ["java", "-XX:+UseParallelGC", "-Xms512m", "-cp"].map(OsString::from);
                [&java[..], &[classpath, "peers.BenchWorker".into()]].concat()
            }
            _ => self.rust_worker()?,
        };
        Ok(Build::Ready(command))
    }

    pub fn rust_worker(self) -> Result<Vec<OsString>> {
        Ok(vec![
            env::current_exe()?.into(),
            "--worker".into(),
            self.argument(),
        ])
    }

    fn argument(self) -> OsString {
        let value = self.to_possible_value().expect("no variant is skipped");
        value.get_name().into()
    }
}

fn run_if_installed(command: &mut Command) -> Result<bool> {
    // Standard output is for the tables alone.
    match command.stdout(io::stderr()).status() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        status => {
            ensure!(
                status?.success(),
                "{} failed",
                command.get_program().display()
            );
            Ok(true)
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Ours => "lock-core",
            Self::Recipe => "bare recipe",
            Self::Rslock => "rslock",
            Self::Distkit => "distkit",
            Self::Redisson => "Redisson",
            Self::Redsync => "redsync",
            Self::Rueidislock => "rueidislock",
            Self::NoLock => "no lock, in sequence",
        })
    }
}
