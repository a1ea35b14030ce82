//! How lock-core behaves with very many holds, waiters and keys.

mod attribute;
mod blocking;
mod flat;
mod memory;
mod renewal;

use std::time::Duration;

use anyhow::{Context, Result};
use redis::Value;
use tokio::runtime::Runtime;

use crate::figures::{figure, print_table, verdict};
use crate::server::Server;
use crate::{Options, Part};

/// The server logs the commands that take longer than this.
const SLOW: Duration = Duration::from_micros(200);
const LONGEST_SCRIPT: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(900);

/// What was measured, the result, the target and the verdict.
type Row = Vec<String>;

fn judged(what: String, measured: String, target: &str, met: bool) -> Row {
    vec![what, measured, target.into(), verdict(met).into()]
}

pub fn measure(server: &Server, options: &Options) -> Result<()> {
    let rows = Runtime::new()?.block_on(async {
        let rows = tokio::time::timeout(PATIENCE, rows(server, options)).await;
        rows.context("the scale measurements did not finish")?
    })?;
    if !rows.is_empty() {
        println!("### Scale\n");
        print_table(&["lock-core", "Measured", "Target", "Verdict"], &rows);
    }
    Ok(())
}

async fn rows(server: &Server, options: &Options) -> Result<Vec<Row>> {
    let configure =
        |name, value| server.query::<()>(redis::cmd("CONFIG").arg("SET").arg(name).arg(value));
    configure("slowlog-log-slower-than", SLOW.as_micros() as u64)?;
    configure("slowlog-max-len", 1_000_000)?;
    server.query::<()>(redis::cmd("CONFIG").arg("RESETSTAT"))?;
    server.query::<()>(redis::cmd("SLOWLOG").arg("RESET"))?;
    server.clear()?;

    let mut rows = Vec::new();
    let mut slow_scripts = Vec::new();
    for part in [Part::Renewal, Part::Memory, Part::Flat] {
        if options.wants(part) {
            rows.extend(match part {
                Part::Renewal => renewal::measure(server, options).await?,
                Part::Memory => memory::measure(server, options).await?,
                _ => flat::measure(server, options).await?,
            });
            slow_scripts.extend(take_slow_scripts(server)?);
        }
    }
    if !rows.is_empty() {
        rows.push(longest_script(
            &slow_scripts,
            server.calls(&["eval", "evalsha"])?,
        ));
    }
    if options.wants(Part::Attribute) {
        rows.extend(attribute::measure(server, options).await?);
    }
    if options.wants(Part::Blocking) {
        rows.push(blocking::measure(server, options).await?);
    }
    Ok(rows)
}

/// Empties SLOWLOG, and gives the times of the script calls in it.
fn take_slow_scripts(server: &Server) -> Result<Vec<Duration>> {
    let log: Vec<Vec<Value>> = server.query(redis::cmd("SLOWLOG").arg("GET").arg(i32::MAX))?;
    server.query::<()>(redis::cmd("SLOWLOG").arg("RESET"))?;
    let script_time = |entry: &Vec<Value>| match &entry[..] {
        [_, _, Value::Int(micros), Value::Array(words), ..] => match words.first()? {
            Value::BulkString(name) if name.to_ascii_lowercase().starts_with(b"eval") => {
                Some(Duration::from_micros(micros.unsigned_abs()))
            }
            _ => None,
        },
        _ => None,
    };
    Ok(log.iter().filter_map(script_time).collect())
}

fn longest_script(slow: &[Duration], calls: u64) -> Row {
    let too_long = slow.iter().filter(|&&time| time > LONGEST_SCRIPT).count();
    let longest = match slow.iter().max() {
        Some(time) => format!("{} ms", figure(time.as_secs_f64() * 1e3)),
        None => format!("under {SLOW:?}"),
    };
    judged(
        "Longest script call in the above".into(),
        format!(
            "{longest}; {too_long} of {} calls over the target",
            figure(calls as f64)
        ),
        &format!("at most {} ms", LONGEST_SCRIPT.as_millis()),
        too_long == 0,
    )
}
