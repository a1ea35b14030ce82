//! `lockctl`: lists, frees and takes locks from a shell, and checks the servers that keep them.

mod address_map;
#[cfg(feature = "tls-no-provider")]
mod certificates;
mod connect;
mod describe;
mod doctor;
mod exit;
mod hint;
mod latch;
mod locks;
mod output;
mod password;
#[cfg(unix)]
mod run;
#[cfg(unix)]
mod tether;
mod usage;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::connect::Target;
use crate::exit::{Exit, Failure};
use crate::output::Format;

const COLUMNS: &str = include_str!("help/columns.txt");

/// Lists, frees and takes distributed locks, and checks the Redis servers that keep them.
#[derive(Parser)]
#[command(name = "lockctl", version, after_help = exit::HELP)]
#[command(after_long_help = [include_str!("help/general.txt"), exit::HELP].join("\n"))]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// Print one line of JSON, or one for each change under `watch`. Errors stay text, on stderr
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// List the locks that are taken, and the latches
    #[command(after_long_help = [include_str!("help/list.txt"), COLUMNS].join("\n"))]
    List {
        /// A Redis glob over names without the prefix, such as 'stock:*'
        #[arg(default_value = "*")]
        pattern: String,
    },
    /// Describe one lock, and any latch of that name
    #[command(after_long_help = [include_str!("help/show.txt"), COLUMNS].join("\n"))]
    Show {
        /// The lock's name, without the prefix
        key: String,
    },
    /// Free a lock, whoever holds it
    #[command(after_long_help = include_str!("help/release.txt"))]
    Release {
        /// The lock's name, without the prefix
        key: String,

        /// Free only the hold that has this token in `show`
        #[arg(long, value_name = "N")]
        token: Option<u64>,
    },
    /// Print who holds a lock, and then each change
    #[command(after_long_help = include_str!("help/watch.txt"))]
    Watch {
        /// The lock's name, without the prefix
        key: String,
    },
    /// Run a command while holding a lock
    #[cfg(unix)]
    #[command(after_help = exit::HELP)]
    #[command(after_long_help = [include_str!("help/run.txt"), exit::HELP].join("\n"))]
    Run(run::Options),
    /// Check the servers, and say what each finding means for safety
    #[command(after_long_help = include_str!("help/doctor.txt"))]
    Doctor,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let exit = match Arguments::try_parse() {
        Ok(arguments) => execute(arguments).await.unwrap_or_else(|failure| {
            output::warn(failure.message);
            failure.exit
        }),
        Err(error) => usage::explain(error),
    };
    exit.into()
}

async fn execute(arguments: Arguments) -> Result<Exit, Failure> {
    let format = if arguments.json {
        Format::Json
    } else {
        Format::Text
    };
    let target = &arguments.target;
    target.warn_of_ignored_parts();
    match arguments.command {
        Command::List { pattern } => locks::list(target, &pattern, format).await,
        Command::Show { key } => locks::show(target, &key, format).await,
        Command::Release { key, token } => locks::release(target, &key, token, format).await,
        Command::Watch { key } => locks::watch(target, &key, format).await,
        #[cfg(unix)]
        Command::Run(options) => run::run(target, &options).await,
        Command::Doctor => doctor::examine(target, format).await,
    }
}
