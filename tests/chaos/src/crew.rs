//! The worker processes, from outside.
//!
//! A worker prints a line once it is connected. It answers a first line on its input when its tasks
//! have stopped, and a second when it has taken each lock once more. It exits when its input closes.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::history::WorkerId;
use crate::worker::Briefing;

pub const WORKERS: usize = 3;

pub struct Crew {
    /// For the next worker to start.
    briefing: Briefing,
    workers: Vec<Worker>,
}

impl Crew {
    pub fn start(briefing: Briefing) -> Result<Self> {
        let mut crew = Self {
            briefing,
            workers: Vec::new(),
        };
        for _ in 0..WORKERS {
            let worker = crew.hire()?;
            crew.workers.push(worker);
        }
        crew.workers.iter_mut().try_for_each(Worker::hear)?;
        Ok(crew)
    }

    /// Kills a worker, and replaces it.
    pub fn kill(&mut self, seat: usize) -> Result<WorkerId> {
        let successor = self.hire()?;
        let mut victim = std::mem::replace(&mut self.workers[seat], successor);
        let (id, exit) = (victim.id, victim.process.try_wait()?);
        ensure!(exit.is_none(), "worker {id} ended by itself");
        drop(victim);
        self.workers[seat].hear()?;
        Ok(id)
    }

    pub fn pause(&self, seat: usize, length: Duration) -> Result<WorkerId> {
        let worker = &self.workers[seat];
        let pid = Pid::from_child(&worker.process);
        kill_process(pid, Signal::STOP)?;
        thread::sleep(length);
        kill_process(pid, Signal::CONT)?;
        Ok(worker.id)
    }

    pub fn ids(&self) -> Vec<WorkerId> {
        self.workers.iter().map(|worker| worker.id).collect()
    }

    /// Sends every worker on to its next stage, and waits until all are through it.
    pub fn advance(&mut self) -> Result<()> {
        for worker in &mut self.workers {
            let input = worker.process.stdin.as_mut().context("no input")?;
            writeln!(input).with_context(|| format!("worker {} ended by itself", worker.id))?;
        }
        self.workers.iter_mut().try_for_each(Worker::hear)
    }

    pub fn dismiss(mut self) -> Result<()> {
        for worker in &mut self.workers {
            // `wait` closes the input first.
            let status = worker.process.wait()?;
            ensure!(status.success(), "worker {} ended with {status}", worker.id);
        }
        Ok(())
    }

    fn hire(&mut self) -> Result<Worker> {
        let mut process = Command::new(env::current_exe()?)
            .args(["worker", &serde_json::to_string(&self.briefing)?])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(process.stdout.take().context("no output")?);
        let id = self.briefing.id;
        self.briefing.id += 1;
        Ok(Worker {
            id,
            process,
            output,
        })
    }
}

struct Worker {
    id: WorkerId,
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Worker {
    fn hear(&mut self) -> Result<()> {
        let heard = self.output.read_line(&mut String::new())?;
        ensure!(heard > 0, "worker {} ended by itself", self.id);
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Both fail only for a process that has already ended.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
