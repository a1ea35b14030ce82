//! How lock-core behaves with very many holds, waiters and keys.

mod attribute;
mod awaiting;
mod blocking;
mod flat;
mod memory;
mod renewal;

use std::time::Duration;

use anyhow::{Context, Result};
use lock_tests::Server;
use redis::Value;
use tokio::runtime::Runtime;

use crate::deployment::{calls, clear, outlast_grace};
use crate::figures::figure;
use crate::report::{Report, Row, Table};
use crate::{Options, Part};

/// The server logs the commands that take longer than this.
const SLOW: Duration = Duration::from_micros(200);
const PATIENCE: Duration = Duration::from_secs(900);

pub fn measure(server: &Server, options: &Options, report: &mut Report) -> Result<()> {
    outlast_grace(server);
    Runtime::new()?.block_on(async {
        let all = tokio::time::timeout(PATIENCE, add_tables(server, options, report));
        all.await.context("the scale measurements did not finish")?
    })
}

async fn add_tables(server: &Server, options: &Options, report: &mut Report) -> Result<()> {
    if options.wants(Part::Await) {
        report.add(awaiting::measure(server, options).await?)?;
    }
    if options.wants(Part::Attribute) {
        report.add(attribute::measure(server, options).await?)?;
    }
    if options.wants(Part::Blocking) {
        report.add(blocking::measure(server, options).await?)?;
    }
    if options.wants(Part::Memory) {
        let rows = memory::measure(server, options);
        report.add(with_longest_script("Memory", server, rows).await?)?;
    }
    if options.wants(Part::Renewal) {
        let rows = renewal::measure(server, options);
        report.add(with_longest_script("Renewal", server, rows).await?)?;
    }
    if options.wants(Part::Flat) {
        let rows = flat::measure(server, options);
        report.add(with_longest_script("Time per operation", server, rows).await?)?;
    }
    Ok(())
}

/// Measures `rows` on a cleared server, and adds one for the longest script call meanwhile.
async fn with_longest_script(
    title: &str,
    server: &Server,
    rows: impl Future<Output = Result<Vec<Row>>>,
) -> Result<Table> {
    server.run(("CONFIG", "SET", "slowlog-log-slower-than", SLOW.as_micros()));
    server.run(("CONFIG", "SET", "slowlog-max-len", 1_000_000));
    clear(server);
    server.run(("CONFIG", "RESETSTAT"));
    server.run(("SLOWLOG", "RESET"));

    let mut rows = rows.await?;
    let calls = figure(calls(&mut server.connection(), &["eval", "evalsha"])? as f64);
    let longest = match longest_script(server) {
        Some(time) => format!("{} ms", figure(time.as_secs_f64() * 1e3)),
        None => format!("under {SLOW:?}"),
    };
    rows.push(vec![format!("Longest of {calls} script calls"), longest]);
    Ok(Table::of_lock_core(title, rows))
}

fn longest_script(server: &Server) -> Option<Duration> {
    let log: Vec<Vec<Value>> = server.query(("SLOWLOG", "GET", i32::MAX));
    let script_time = |entry: &Vec<Value>| match &entry[..] {
        [_, _, Value::Int(micros), Value::Array(words), ..] => match words.first()? {
            Value::BulkString(name) if name.to_ascii_lowercase().starts_with(b"eval") => {
                Some(Duration::from_micros(micros.unsigned_abs()))
            }
            _ => None,
        },
        _ => None,
    };
    log.iter().filter_map(script_time).max()
}
