//! The inside of a worker process, and what it says to its parent: one JSON value a line.

use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinSet;

use crate::node::{Node, Settings};

/// How many requests one worker has under way at a time.
const IN_FLIGHT: usize = 500;

/// The first line on a worker's standard input. A command line would show the password to `ps`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Assignment<Job> {
    pub settings: Settings,
    pub index: u32,
    pub workers: u32,
    pub job: Job,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Message<Report> {
    /// Connected, and waiting for a second line of input, so that all start together.
    Ready,
    Report(Report),
    Done,
    Failed(String),
}

/// One of the processes that a [`Crew`](crate::Crew) started.
pub struct Worker<'a> {
    /// This process's connections.
    pub node: &'a Node,
    index: u32,
    workers: u32,
}

impl Worker<'_> {
    /// Whether `number` falls to this worker when numbers are dealt out in turn.
    pub fn is_dealt(&self, number: u32) -> bool {
        number % self.workers == self.index
    }

    /// Sends `report` to the parent.
    pub fn report(&self, report: impl Serialize) -> Result<()> {
        tell(&Message::Report(report))
    }

    /// Runs `requests` as concurrent tasks, and reports each one's result.
    pub async fn run_all<F, Report>(&self, mut requests: impl Iterator<Item = F>) -> Result<()>
    where
        F: Future<Output = Result<Report>> + Send + 'static,
        Report: Serialize + Send + 'static,
    {
        let mut running: JoinSet<_> = requests.by_ref().take(IN_FLIGHT).collect();
        while let Some(finished) = running.join_next().await {
            self.report(finished??)?;
            running.extend(requests.next());
        }
        Ok(())
    }
}

/// Runs a worker process, until its parent kills it or is itself gone.
pub async fn work<Job: DeserializeOwned>(
    body: impl AsyncFnOnce(&Worker<'_>, Job) -> Result<()>,
) -> ! {
    if let Err(error) = serve_parent(body).await {
        tell_outcome(Err(error));
    }
    // Returning would wait for blocking tasks, whose results nobody wants any more.
    std::process::exit(2)
}

async fn serve_parent<Job: DeserializeOwned>(
    body: impl AsyncFnOnce(&Worker<'_>, Job) -> Result<()>,
) -> Result<()> {
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    let line = input.next_line().await?.context("no assignment")?;
    let assignment: Assignment<Job> = serde_json::from_str(&line)?;
    let scope = assignment.settings.scope.clone();
    let joined = Node::join(assignment.settings).await;
    // The run is over either way, and the server may have died with the parent.
    let node = joined.inspect_err(|_| scope.remove_files())?;
    let worker = Worker {
        node: &node,
        index: assignment.index,
        workers: assignment.workers,
    };

    if tell(&Message::<()>::Ready).is_ok() && input.next_line().await?.is_some() {
        let working = async {
            let outcome = body(&worker, assignment.job).await;
            node.close_locks().await;
            tell_outcome(outcome);
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = working => {}
            _ = input.next_line() => {}
        }
    }
    // The input closes only if the parent died, which leaves the tidying to its workers.
    scope.remove_files();
    node.clean_up().await;
    Ok(())
}

fn tell_outcome(outcome: Result<()>) {
    // It fails only when no parent is left to tell.
    let _ = tell(&match outcome {
        Ok(()) => Message::<()>::Done,
        Err(error) => Message::Failed(format!("{error:#}")),
    });
}

fn tell(message: &Message<impl Serialize>) -> Result<()> {
    // One short write, so that a kill never leaves half a line in the pipe.
    let line = serde_json::to_string(message)? + "\n";
    Ok(io::stdout().write_all(line.as_bytes())?)
}
