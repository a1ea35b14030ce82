//! One contender's worker processes. They live from run to run, so that a JVM stays warm.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::protocol::{Job, Outcome};

/// How long a worker may take to connect, or to answer after its job's limit.
const PATIENCE: Duration = Duration::from_secs(60);

struct Worker {
    process: Child,
    input: ChildStdin,
    output: Receiver<String>,
}

impl Worker {
    fn start(command: &[OsString]) -> Result<Self> {
        let mut process = Command::new(&command[0])
            .args(&command[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {}", command[0].display()))?;
        let input = process.stdin.take().expect("it is piped");
        let lines = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        let (sender, output) = mpsc::channel();
        thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Ok(Self {
            process,
            input,
            output,
        })
    }

    fn say(&mut self, line: &str) -> Result<()> {
        let line = format!("{line}\n");
        self.input
            .write_all(line.as_bytes())
            .context("the worker has ended")
    }

    fn hear(&self, within: Duration) -> Result<String> {
        match self.output.recv_timeout(within) {
            Ok(line) => Ok(line),
            Err(RecvTimeoutError::Timeout) => bail!("the worker was silent for {within:?}"),
            Err(RecvTimeoutError::Disconnected) => bail!("the worker has ended"),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Both fail only for a process that has already ended.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub struct Team {
    command: Vec<OsString>,
    workers: Vec<Worker>,
}

impl Team {
    pub fn new(command: Vec<OsString>) -> Self {
        Self {
            command,
            workers: Vec::new(),
        }
    }

    pub fn dismiss(&mut self) {
        self.workers.clear();
    }

    pub fn size(&self) -> usize {
        self.workers.len()
    }

    /// Gives each job to a worker, starts them together, and calls `meanwhile` as they work.
    pub fn run<T>(
        &mut self,
        jobs: &[Job],
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<(Vec<Outcome>, T)> {
        while self.workers.len() < jobs.len() {
            self.workers.push(Worker::start(&self.command)?);
        }
        let workers = &mut self.workers[..jobs.len()];
        for (worker, job) in workers.iter_mut().zip(jobs) {
            worker.say(&job.to_string())?;
        }
        for worker in workers.iter() {
            let answer = worker.hear(PATIENCE)?;
            ensure!(answer == "ready", "the worker said {answer:?}");
        }
        workers.iter_mut().try_for_each(|worker| worker.say("go"))?;
        let observed = meanwhile()?;
        // Parsing waits until all have answered, or it would take a core from the last.
        let lines = workers
            .iter()
            .zip(jobs)
            .map(|(worker, job)| worker.hear(job.limit + PATIENCE));
        let lines: Vec<String> = lines.collect::<Result<_>>()?;
        let outcomes = lines
            .iter()
            .map(|line| line.parse())
            .collect::<Result<_>>()?;
        Ok((outcomes, observed))
    }
}
