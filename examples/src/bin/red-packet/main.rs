//! Red packets: an amount split into random shares, one a user. The lock is in `service.rs`.

mod api;
mod audit;
mod cache;
mod crowd;
mod ledger;
mod mark;
mod money;
mod outbox;
mod packet;
mod service;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use lock_examples::cli::{self, Options, Processes, count};
use lock_examples::{Audit, DatabaseFile, Node, Scope, exit_code, http, run_beside, work};
use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;
use crate::money::Cents;
use crate::outbox::Relay;
use crate::service::RedPackets;

const NAME: &str = "red-packet";

/// Sends a red packet to users in several processes, and audits who got what
#[derive(Parser)]
#[command(name = NAME, args_conflicts_with_subcommands = true, after_help = cli::ABOUT_A_RUN)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// The money in the packet
    #[arg(long, default_value = "100.00", allow_hyphen_values = true)]
    amount: Cents,
    /// How many shares it is split into
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = count(1..=money::MOST_SHARES))]
    shares: u32,
    /// How many users try to open it
    #[arg(long, default_value_t = 1000, value_name = "N", value_parser = count(0..=1_000_000))]
    users: u32,
    #[command(flatten)]
    processes: Processes,
    #[command(flatten)]
    stores: Stores,
}

#[derive(Subcommand)]
enum Command {
    /// Offer send, click, open and results over HTTP
    #[command(after_help = [include_str!("serve.txt"), cli::ABOUT_A_SERVICE].join("\n"))]
    Serve {
        /// The address to serve on
        #[arg(long, default_value = "127.0.0.1:8081", value_name = "HOST:PORT")]
        listen: String,
        #[command(flatten)]
        stores: Stores,
    },
    #[command(hide = true)]
    Worker,
}

#[derive(Args)]
struct Stores {
    /// The SQLite file for the ledger. A private Redis keeps its data in FILE-redis [default: a temporary one]
    #[arg(long, value_name = "FILE")]
    database: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

impl Stores {
    /// The ledger's file, and the keys that belong to it and last as long as it does.
    async fn prepare(&self) -> Result<(DatabaseFile, Scope)> {
        let file = DatabaseFile::prepare(self.database.as_deref(), &ledger::SCHEMA)?;
        let scope = match self.database {
            Some(_) => Scope::lasting(NAME, &Ledger::open(file.path())?.id().await?),
            None => Scope::temporary(NAME).with_database(&file),
        };
        Ok((file, scope))
    }
}

/// Where the ledger and its outbox are.
#[derive(Serialize, Deserialize)]
struct Storage {
    database: PathBuf,
    outbox: String,
}

impl Storage {
    fn new(file: &DatabaseFile, ledger_scope: &Scope) -> Self {
        Self {
            database: file.path().to_owned(),
            outbox: ledger_scope.key("outbox"),
        }
    }

    fn open(&self, node: &Node) -> Result<(RedPackets, Relay)> {
        Ok((
            RedPackets::new(node, &self.database, &self.outbox)?,
            Relay::new(node, &self.database, &self.outbox)?,
        ))
    }
}

fn new_packet_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli: Cli = cli::parse();
    exit_code(match &cli.command {
        None => send_one(&cli).await,
        Some(Command::Serve { listen, stores }) => serve(listen, stores).await,
        Some(Command::Worker) => work(crowd::grab).await,
    })
}

async fn send_one(cli: &Cli) -> Result<Audit> {
    money::check_shares(cli.amount, cli.shares)?;
    let (file, ledger_scope) = cli.stores.prepare().await?;
    let storage = Storage::new(&file, &ledger_scope);
    // The packet and its locks go when the run ends. The outbox of a lasting ledger must not:
    // if this run is killed, the next one delivers what is in it.
    let scope = match cli.stores.database {
        Some(_) => Scope::temporary(NAME),
        None => ledger_scope,
    };
    let crowd = async |node: &Node| crowd::run(node, storage, cli).await;
    run_beside(&file, &cli.stores.options, scope, crowd).await
}

async fn serve(address: &str, stores: &Stores) -> Result<Audit> {
    let (file, scope) = stores.prepare().await?;
    let storage = Storage::new(&file, &scope);
    run_beside(&file, &stores.options, scope, async |node| {
        node.warn_if_nothing_is_kept("--database");
        let ledger = Ledger::open(file.path())?;
        if mark::count_losses(node, &ledger).await? > 0 {
            tracing::error!("Redis has lost packets of this ledger, so the audit will fail");
        }
        let (packets, relay) = storage.open(node)?;
        let listener = http::listen(address).await?;
        relay
            .beside(http::serve(listener, api::routes(packets)))
            .await?;

        let mut audit = Audit::default();
        let losses = mark::count_losses(node, &ledger).await?;
        audit.forbid("times that Redis lost this ledger's packets", losses);
        audit::check(&ledger.totals(None).await?, &mut audit);
        Ok(audit)
    })
    .await
}
