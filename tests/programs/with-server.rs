//! `with-server PROGRAM ARGUMENT…` runs a program with a private server's URL in `REDIS_URL`.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use private_redis::PrivateRedis;

fn main() -> Result<()> {
    let mut arguments = env::args_os().skip(1);
    let program = arguments.next().context("name a program to run")?;
    let redis = PrivateRedis::start()?;
    let status = Command::new(&program)
        .args(arguments)
        .env("REDIS_URL", redis.url())
        .status()
        .with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(status.success(), "{} failed: {status}", program.display());
    Ok(())
}
