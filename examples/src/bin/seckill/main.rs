//! A flash sale. The purchase, with its lock, is in `shop.rs`.

mod api;
mod audit;
mod crowd;
mod rush;
mod sale;
mod shop;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use lock_examples::cli::{self, Options, Processes, count, duration};
use lock_examples::{Audit, Node, Scope, Worker, exit_code, http, run, work};
use serde::{Deserialize, Serialize};

use crate::sale::Sale;
use crate::shop::Shop;

const NAME: &str = "seckill";
const MILLION: u32 = 1_000_000;
/// The plain run's buyers all queue at once, so the last waits for nearly the whole sale.
const CROWD_WAIT: Duration = Duration::from_secs(300);
/// Somebody at a browser would rather be told to try again.
const HTTP_WAIT: Duration = Duration::from_secs(3);

/// A flash sale: buyers in several processes compete for the stock, and the result is audited
#[derive(Parser)]
#[command(name = NAME, args_conflicts_with_subcommands = true, after_help = cli::ABOUT_A_RUN)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// How many buyers try for one item each
    #[arg(long, default_value_t = 2000, value_name = "N", value_parser = count(0..=MILLION))]
    buyers: u32,
    #[command(flatten)]
    processes: Processes,
    #[command(flatten)]
    terms: Terms,
}

#[derive(Subcommand)]
enum Command {
    /// Run the shop as an HTTP service
    #[command(after_help = [include_str!("serve.txt"), cli::ABOUT_A_SERVICE].join("\n"))]
    Serve(Serve),
    /// Send a crowd over HTTP at several serving processes
    Rush(Rush),
    #[command(hide = true)]
    Worker,
}

#[derive(Args)]
struct Terms {
    /// How many items are for sale
    #[arg(long, default_value_t = 2000, value_name = "N", value_parser = count(0..=MILLION))]
    stock: u32,
    /// How long until the sale opens
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = duration(0..=31_557_600))]
    opens_in: Duration,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
struct Serve {
    /// The address to serve on
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "HOST:PORT")]
    listen: String,
    /// Processes that name the same sale share it, and the first one sets when it opens
    #[arg(long, default_value = "main", value_name = "NAME", value_parser = cli::name)]
    sale: String,
    /// Stands for slow work between reading the stock and writing it
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = duration(0..=10))]
    checkout_time: Duration,
    #[command(flatten)]
    terms: Terms,
}

#[derive(Args)]
struct Rush {
    /// How many users come; every tenth clicks twice
    #[arg(long, default_value_t = 50_000, value_name = "N", value_parser = count(1..=MILLION))]
    users: u32,
    /// How many users are clicking at any moment
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = count(1..=1000))]
    concurrency: u32,
    #[command(flatten)]
    processes: Processes,
    #[command(flatten)]
    terms: Terms,
}

#[derive(Serialize, Deserialize)]
enum Job {
    Buy { buyers: u32 },
    Serve,
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli: Cli = cli::parse();
    exit_code(match cli.command {
        None => {
            let crowd = async |node: &Node| crowd::run(node, cli.buyers, cli.processes.count).await;
            hold_sale(&cli.terms, Scope::temporary(NAME), CROWD_WAIT, crowd).await
        }
        Some(Command::Serve(args)) => {
            let service = async |node: &Node| serve(node, &args).await;
            hold_sale(
                &args.terms,
                Scope::lasting(NAME, &args.sale),
                HTTP_WAIT,
                service,
            )
            .await
        }
        Some(Command::Rush(args)) => {
            let rush = async |node: &Node| rush::run(node, &args).await;
            hold_sale(&args.terms, Scope::temporary(NAME), HTTP_WAIT, rush).await
        }
        Some(Command::Worker) => work(do_job).await,
    })
}

async fn hold_sale(
    terms: &Terms,
    scope: Scope,
    wait: Duration,
    trade: impl AsyncFnOnce(&Node) -> Result<Audit>,
) -> Result<Audit> {
    run(&terms.options.with_wait(wait), scope, async |node| {
        Sale::new(node)
            .announce(terms.stock, terms.opens_in)
            .await?;
        trade(node).await
    })
    .await
}

async fn serve(node: &Node, args: &Serve) -> Result<Audit> {
    node.warn_if_nothing_is_kept("--redis-url");
    let routes = api::routes(Shop::new(node, args.checkout_time));
    http::serve(http::listen(&args.listen).await?, routes).await?;
    let mut audit = Audit::default();
    audit::check(&Sale::new(node).books().await?, &mut audit);
    Ok(audit)
}

async fn do_job(worker: &Worker<'_>, job: Job) -> Result<()> {
    let shop = Shop::new(worker.node, Duration::ZERO);
    match job {
        Job::Buy { buyers } => crowd::buy(worker, shop, buyers).await,
        Job::Serve => rush::serve(worker, shop).await,
    }
}
