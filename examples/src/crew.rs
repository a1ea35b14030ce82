//! Starts worker processes, gathers their reports, and replaces those that get killed.

use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStdout;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::Node;
use crate::shutdown::{self, Interrupted};
use crate::worker::{Assignment, Message};

const MOST_RESTARTS: u32 = 100;

/// A worker's index, and a line of its output or `None` at the end of it.
type Output = (usize, Option<String>);

/// Copies of this program, each run as `PROGRAM worker`. Dropping the crew ends them.
///
/// A replacement does its whole job again, so jobs must be safe to repeat.
pub struct Crew {
    members: Vec<Member>,
    sender: UnboundedSender<Output>,
    output: UnboundedReceiver<Output>,
    started: bool,
    restarts: u32,
    progress: ProgressBar,
}

impl Crew {
    /// Starts `workers` processes on `job`.
    pub fn start(node: &Node, workers: u32, job: &impl Serialize) -> Result<Self> {
        let (sender, output) = mpsc::unbounded_channel();
        let mut members = Vec::new();
        for index in 0..workers {
            let assignment = serde_json::to_string(&Assignment {
                settings: node.settings.clone(),
                index,
                workers,
                job,
            })?;
            members.push(Member::start(members.len(), assignment, sender.clone())?);
        }
        Ok(Self {
            members,
            sender,
            output,
            started: false,
            restarts: 0,
            progress: ProgressBar::hidden(),
        })
    }

    /// Waits for all reports. On a terminal, a bar shows the way to the `expected` number.
    pub async fn finish<Report: DeserializeOwned>(mut self, expected: u64) -> Result<Vec<Report>> {
        self.progress = ProgressBar::new(expected);
        let mut reports = Vec::new();
        while let Some(report) = self.next().await? {
            reports.push(report);
        }
        Ok(reports)
    }

    /// The next report, or `None` once every worker is done. Fails if a worker does, or on Ctrl-C.
    pub async fn next<Report: DeserializeOwned>(&mut self) -> Result<Option<Report>> {
        while self.members.iter().any(|m| m.stage != Stage::Done) {
            let (index, line) = tokio::select! {
                biased;
                () = shutdown::requested() => bail!(Interrupted),
                Some(output) = self.output.recv() => output,
            };
            let Some(line) = line else {
                self.replace(index)?;
                continue;
            };
            match serde_json::from_str(&line).context("a worker sent an unreadable line")? {
                Message::Ready => self.admit(index),
                Message::Report(report) => {
                    self.members[index].reports += 1;
                    self.progress.inc(1);
                    return Ok(Some(report));
                }
                Message::Done => self.members[index].stage = Stage::Done,
                Message::Failed(reason) => bail!("worker {index} failed: {reason}"),
            }
        }
        Ok(None)
    }

    fn admit(&mut self, index: usize) {
        self.members[index].stage = Stage::Ready;
        self.started |= self.members.iter().all(|m| m.stage == Stage::Ready);
        for member in &mut self.members {
            if self.started && member.stage == Stage::Ready {
                member.stage = Stage::Working;
                member.tell("go");
            }
        }
    }

    fn replace(&mut self, index: usize) -> Result<()> {
        let member = &mut self.members[index];
        let status = member.process.wait()?;
        if member.stage == Stage::Done {
            return Ok(());
        }
        if status.signal().is_none() || self.restarts == MOST_RESTARTS {
            bail!("worker {index} ended early ({status})");
        }
        tracing::warn!("worker {index} was killed ({status}); starting it again");
        self.restarts += 1;
        self.progress.dec(member.reports);
        *member = Member::start(index, member.assignment.clone(), self.sender.clone())?;
        Ok(())
    }
}

#[derive(PartialEq)]
enum Stage {
    Connecting,
    Ready,
    Working,
    Done,
}

struct Member {
    process: Child,
    assignment: String,
    stage: Stage,
    reports: u64,
}

impl Member {
    fn start(index: usize, assignment: String, output: UnboundedSender<Output>) -> Result<Self> {
        let process = Command::new(std::env::current_exe()?)
            .arg("worker")
            // Ctrl-C then reaches the parent alone, which ends things in order.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start a worker process")?;
        let mut member = Self {
            process,
            assignment: assignment.clone(),
            stage: Stage::Connecting,
            reports: 0,
        };
        member.tell(&assignment);

        let stdout = member.process.stdout.take().context("no pipe")?;
        let mut lines = BufReader::new(ChildStdout::from_std(stdout)?).lines();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                output.send((index, Some(line)))?;
            }
            output.send((index, None))
        });
        Ok(member)
    }

    fn tell(&mut self, line: &str) {
        if let Some(input) = &mut self.process.stdin {
            // A worker that has died is noticed by the end of its output.
            let _ = writeln!(input, "{line}");
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // Both fail only for a process that has already ended.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
