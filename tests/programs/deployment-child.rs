//! The parts of the deployment tests that need a process of their own.
//!
//! Each prints a line, and takes its next step when it reads one.

use std::alloc::System;
use std::time::Duration;
use std::{env, io};

use anyhow::{Result, bail};
use cap::Cap;
use lock_core::Client;
use private_redis::PrivateRedis;
use tokio::task::JoinSet;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["serve"] => serve(),
        ["hold", url, name] => hold(url, name).await,
        ["abandon-waits", url, names] => abandon_waits(url, names.parse()?).await,
        _ => bail!("usage: serve | hold URL NAME | abandon-waits URL NAMES"),
    }
}

fn told_to_proceed() -> bool {
    io::stdin().lines().next().is_some()
}

/// Prints the port and the directory of a private server.
fn serve() -> Result<()> {
    let server = PrivateRedis::start()?;
    println!("{}\n{}", server.port(), server.dir().display());
    told_to_proceed();
    Ok(())
}

/// Prints the token; then whether the lock is still held, and the outcome of its release.
async fn hold(url: &str, name: &str) -> Result<()> {
    let client = Client::connect(url).await?;
    let guard = client
        .lock(name)
        .lease(Duration::from_secs(2))
        .acquire()
        .await?;
    println!("{}", guard.token());
    told_to_proceed();
    println!("held={}", guard.is_held());
    println!("{:?}", guard.release().await);
    Ok(())
}

/// Obeys `wait ROUND` (on the names `ROUND-0`, `ROUND-1`, …), `cancel-half` and `finish`,
/// and answers each line with the bytes on the heap.
async fn abandon_waits(url: &str, names: usize) -> Result<()> {
    let builder = Client::builder().timeout(lock_tests::PATIENCE);
    let client = builder.connect(url).await?;
    let mut halves = [JoinSet::new(), JoinSet::new()];
    for line in io::stdin().lines() {
        match Vec::from_iter(line?.split(' '))[..] {
            ["wait", round] => {
                for index in 0..names {
                    let lock = client.lock(format!("{round}-{index}")).wait_forever();
                    halves[index % 2].spawn(async move { lock.run(|_| async {}).await });
                }
            }
            ["cancel-half"] => halves[0].shutdown().await,
            ["finish"] => {
                while let Some(outcome) = halves[1].join_next().await {
                    outcome??;
                }
            }
            _ => {}
        }
        println!("{}", HEAP.allocated());
    }
    Ok(())
}
