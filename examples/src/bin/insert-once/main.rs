//! "Look up, and insert if missing" from many processes. The lock is in `logs.rs`.

mod audit;
mod logs;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand};
use lock_examples::cli::{self, Options, Processes, count, duration};
use lock_examples::{Audit, Claim, Crew, Database, DatabaseFile, Scope, Worker};
use lock_examples::{exit_code, run, tally, work};
use serde::{Deserialize, Serialize};

use crate::logs::{CustomerLogs, LogError, Logged};

const NAME: &str = "insert-once";
const ONE_RUN: &str = "each run has locks of its own, so only one at a time may use a file";
const ABOUT_THE_FILE: &str = "\
A later run on the same --database adds only what is missing. Each run has its own locks, so it is
refused if a process of an earlier run still lives after 3 s. The empty file FILE-claim sees to that.";
const REQUESTS_PER_PAIR: usize = 2;

/// Every process logs every customer at every company, and each pair must end up with one row
#[derive(Parser)]
#[command(name = NAME, args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
#[command(after_help = [ABOUT_THE_FILE, cli::ABOUT_A_RUN].join("\n\n"))]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// How many customers there are
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = count(1..=1000))]
    customers: u32,
    /// How many companies each customer deals with
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = count(1..=100))]
    companies: u32,
    /// Stands for slow work between the look-up and the insert
    #[arg(long, default_value = "10ms", value_name = "DURATION", value_parser = duration(0..=60))]
    work_time: Duration,
    /// The SQLite file to use [default: a temporary one]
    #[arg(long, value_name = "FILE")]
    database: Option<PathBuf>,
    #[command(flatten)]
    processes: Processes,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    #[command(hide = true)]
    Worker,
}

#[derive(Serialize, Deserialize)]
struct Job {
    database: PathBuf,
    customers: u32,
    companies: u32,
    work_time: Duration,
}

impl Job {
    fn pairs(&self) -> impl Iterator<Item = (u32, u32)> {
        let companies = 1..=self.companies;
        (1..=self.customers).flat_map(move |customer| companies.clone().map(move |c| (customer, c)))
    }

    fn requests(&self) -> impl Iterator<Item = (u32, u32)> {
        self.pairs().flat_map(|pair| [pair; REQUESTS_PER_PAIR])
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli: Cli = cli::parse();
    match cli.command {
        None => exit_code(compete(&cli).await),
        Some(Command::Worker) => work(log_all).await,
    }
}

async fn compete(cli: &Cli) -> Result<Audit> {
    let file = DatabaseFile::prepare(cli.database.as_deref(), &logs::SCHEMA)?;
    let _claim = Claim::sole(file.path(), ONE_RUN).await?.share()?;
    let database = Database::open(file.path())?;
    let job = Job {
        database: file.path().to_owned(),
        customers: cli.customers,
        companies: cli.companies,
        work_time: cli.work_time,
    };
    let scope = Scope::temporary(NAME).with_database(&file);
    run(&cli.options, scope, async |node| {
        let before = audit::rows_per_pair(&database).await?;
        let processes = cli.processes.count;
        let requests = job.requests().count() as u64 * u64::from(processes);
        let answers: Vec<String> = Crew::start(node, processes, &job)?.finish(requests).await?;
        let after = audit::rows_per_pair(&database).await?;

        let mut audit = Audit::default();
        let answers = tally(answers.iter().map(String::as_str));
        audit.say(format!(
            "requests={requests} processes={processes} {answers}"
        ));
        audit::check(job.pairs(), &before, &after, &mut audit);
        Ok(audit)
    })
    .await
}

async fn log_all(worker: &Worker<'_>, job: Job) -> Result<()> {
    // For as long as this process lives: its inserts can outlast both this call and its parent.
    std::mem::forget(Claim::shared(&job.database, ONE_RUN).await?);
    let logs = Arc::new(CustomerLogs {
        database: Database::open(&job.database)?,
        uses_lock: worker.node.uses_lock(),
        work_time: job.work_time,
    });
    let requests = job.requests().map(|(customer, company)| {
        let logs = Arc::clone(&logs);
        async move {
            match logs.ensure(customer, company).await {
                Ok(Logged::Inserted) => Ok("inserted"),
                Ok(Logged::Found) => Ok("found"),
                Err(LogError::Lock(lock_core::Error::Busy { .. })) => Ok("busy"),
                Err(LogError::Lock(lock_core::Error::Lost { .. }) | LogError::RolledBack) => {
                    Ok("lost")
                }
                Err(error) => Err(error.into()),
            }
        }
    });
    worker.run_all(requests).await
}
