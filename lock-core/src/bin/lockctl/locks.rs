//! `list`, `show` and `release`.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use lock_core::{LockInfo, LockKind};
use serde_json::{Value, json};

use crate::connect::Target;
use crate::exit::{Exit, Failure};
use crate::output::{self, Format};
use crate::{hint, scan};

const INSPECTIONS_IN_FLIGHT: usize = 32;

/// The key comes last, so that one long name does not widen every row.
const FIELDS: [&str; 9] = [
    "kind", "holder", "holders", "age", "left", "count", "token", "waiters", "key",
];

pub async fn list(target: &Target, pattern: &str, format: Format) -> Result<Exit, Failure> {
    let client = target.client().await?;
    let (access, primaries) = target.primaries().await?;
    let names = scan::names(&access, &primaries, pattern).await?;
    let mut locks: Vec<LockInfo> = stream::iter(&names)
        .map(|name| client.inspect(name))
        .buffered(INSPECTIONS_IN_FLIGHT)
        .try_filter_map(async |lock| Ok(lock))
        .try_collect()
        .await?;
    // Under a prefix, any other value blocks a lock. Without one, it is the application's data.
    if access.prefix().is_empty() {
        locks.retain(|lock| lock.kind != LockKind::Foreign);
    }
    if locks.is_empty() {
        hint::about_unmatched_pattern(access.prefix(), pattern);
    }
    match format {
        Format::Json => output::print_json(&locks.iter().map(to_json).collect())?,
        Format::Text => {
            let mut rows = vec![FIELDS.map(str::to_uppercase)];
            rows.extend(locks.iter().map(to_cells));
            output::print_table(&rows)?;
        }
    }
    Ok(Exit::Success)
}

pub async fn show(target: &Target, key: &str, format: Format) -> Result<Exit, Failure> {
    let client = target.client().await?;
    let lock = client.inspect(key).await?;
    if lock.is_none() {
        hint::about_free_name(target, &client, key).await;
    }
    match (format, &lock) {
        (Format::Json, _) => output::print_json(&lock.as_ref().map(to_json).into())?,
        (Format::Text, None) => output::print_lines([format!("{} is free", output::name(key))])?,
        (Format::Text, Some(lock)) => {
            let fields = FIELDS.into_iter().zip(to_cells(lock));
            let mut rows: Vec<_> = fields
                .map(|(field, cell)| [field.to_owned(), cell])
                .collect();
            rows.rotate_right(1);
            output::print_table(&rows)?;
        }
    }
    Ok(lock.map_or(Exit::Negative, |_| Exit::Success))
}

pub async fn release(target: &Target, key: &str, format: Format) -> Result<Exit, Failure> {
    let client = target.client().await?;
    let released = client.force_release(key).await?;
    if !released {
        hint::about_free_name(target, &client, key).await;
    }
    let name = output::name(key);
    match format {
        Format::Json => output::print_json(&json!({ "key": key, "released": released }))?,
        Format::Text if released => output::print_lines([format!(
            "released {name}; a holder that is alive goes on until its next renewal"
        )])?,
        Format::Text if client.inspect(key).await?.is_some() => {
            output::print_lines([format!("{name} has just got a new holder, who stays")])?;
        }
        Format::Text => output::print_lines([format!("{name} is free")])?,
    }
    Ok(if released {
        Exit::Success
    } else {
        Exit::Negative
    })
}

/// The kind's name, and the number of permits.
fn kind(lock: &LockInfo) -> (&'static str, Option<u32>) {
    match lock.kind {
        LockKind::Exclusive => ("exclusive", None),
        LockKind::Shared => ("shared", None),
        LockKind::Permits(limit) => ("permits", Some(limit)),
        _ => ("foreign", None),
    }
}

fn to_json(lock: &LockInfo) -> Value {
    let (kind, permits) = kind(lock);
    let holder = lock.holder.as_ref();
    json!({
        "key": lock.key,
        "kind": kind,
        "permits": permits,
        "holders": lock.holders,
        "holder": holder.map(|holder| json!({ "host": holder.host, "pid": holder.pid })),
        "age_ms": holder.map(|holder| millis(holder.age)),
        "time_left_ms": lock.time_left.map(millis),
        "hold_count": lock.hold_count,
        "token": lock.token,
        "waiters": lock.waiters,
    })
}

/// In the order of [`FIELDS`].
fn to_cells(lock: &LockInfo) -> [String; 9] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let (kind, permits) = kind(lock);
    let holder = lock.holder.as_ref();
    [
        permits.map_or_else(|| kind.to_owned(), |limit| format!("{kind}:{limit}")),
        or_dash(holder.map(|holder| format!("{}:{}", output::name(&holder.host), holder.pid))),
        lock.holders.to_string(),
        or_dash(holder.map(|holder| brief(holder.age))),
        lock.time_left.map_or_else(|| "forever".to_owned(), brief),
        lock.hold_count.to_string(),
        or_dash(lock.token.map(|token| token.to_string())),
        lock.waiters.to_string(),
        output::name(&lock.key),
    ]
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// In whole seconds, or in milliseconds below one. It has no spaces, so that columns can be split.
fn brief(duration: Duration) -> String {
    let rounded = match duration.as_secs() {
        0 => Duration::from_millis(millis(duration)),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(rounded)
        .to_string()
        .replace(' ', "")
}
