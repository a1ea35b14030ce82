//! Reading what a server tells of itself.

use std::collections::HashMap;
use std::time::Duration;

use redis::Value;

use crate::trust::{Facts, Replica};

fn text(reply: &Value) -> Option<String> {
    redis::from_redis_value_ref(reply).ok()
}

fn fields(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once(':'))
}

/// The count in a reply to `INFO stats`.
pub(super) fn evictions(reply: &Value) -> Option<u64> {
    let text = text(reply)?;
    let (_, count) = fields(&text).find(|(name, _)| *name == "evicted_keys")?;
    count.parse().ok()
}

/// Whether a reply to `INFO commandstats` counts commands, and no flush among them.
pub(super) fn rules_out_a_flush(reply: &Value) -> bool {
    let text = text(reply).unwrap_or_default();
    let counts = |command| fields(&text).any(|(name, _)| name == format!("cmdstat_{command}"));
    // Before 7.0, a reset of the counts shows only as a `CONFIG`.
    counts("info")
        && !["flushall", "flushdb", "config|resetstat", "config"]
            .into_iter()
            .any(counts)
}

/// The policy in a reply to `INFO memory`, if the server can evict keys.
pub(super) fn eviction_policy(reply: &Value) -> Option<String> {
    evicting_policy(&fields(&text(reply)?).collect()).map(str::to_owned)
}

fn evicting_policy<'a>(info: &HashMap<&str, &'a str>) -> Option<&'a str> {
    // A hosted server that does not show its limit still has one.
    let has_limit = info.get("maxmemory") != Some(&"0");
    (info.get("maxmemory_policy").copied()).filter(|policy| has_limit && *policy != "noeviction")
}

/// Reads a reply to `INFO`, with whichever fields it has. `None` if none tells one start from the next.
pub(crate) fn facts(reply: &Value) -> Option<Facts> {
    let text = text(reply)?;
    let info = HashMap::<_, _>::from_iter(fields(&text));
    let word = |name| info.get(name).map(|text| word(text));
    let number = |name| info.get(name)?.parse::<u64>().ok();
    let is_set = |id: &String| id.bytes().any(|digit| digit != b'0');
    let replicas = (0..).map_while(|index| info.get(&*format!("slave{index}")));
    Some(Facts {
        // Dragonfly has no `run_id`, but a new history at each start.
        run_id: word("run_id").or(word("master_replid")).filter(is_set)?,
        is_replica: matches!(info.get("role"), Some(&("slave" | "replica"))),
        history: word("master_replid").unwrap_or_default(),
        former_history: word("master_replid2").filter(is_set),
        // The count of seconds can turn right after the start.
        uptime: number("uptime_in_seconds").map_or(Duration::MAX, |seconds| {
            Duration::from_secs(seconds.saturating_sub(1))
        }),
        evictions: number("evicted_keys").unwrap_or(0),
        can_evict: evicting_policy(&info).is_some(),
        has_append_only_file: number("aof_enabled") == Some(1),
        offset: number("master_repl_offset").unwrap_or(0),
        replicas: replicas.filter_map(|line| replica(line)).collect(),
    })
}

/// `text` without the characters that part the words of a marker.
pub(super) fn word(text: &str) -> String {
    text.replace([' ', ','], "-")
}

fn replica(line: &str) -> Option<Replica> {
    let parts = HashMap::<_, _>::from_iter(line.split(',').filter_map(|part| part.split_once('=')));
    // Redis Software shows a placeholder.
    let port = parts.get("port").filter(|port| **port != "0")?;
    let offset = parts.get("offset").and_then(|offset| offset.parse().ok());
    Some(Replica {
        address: word(&format!("{}:{port}", parts.get("ip")?)),
        offset: offset.unwrap_or(0),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &[&str]) -> Option<Facts> {
        facts(&Value::BulkString(lines.join("\r\n").into()))
    }

    #[test]
    fn a_server_is_known_by_whichever_fields_it_gives() {
        let dragonfly = read(&["role:master", "master_replid:ab12"]).unwrap();
        assert_eq!(
            (&*dragonfly.run_id, dragonfly.uptime),
            ("ab12", Duration::MAX)
        );
        let upstash = read(&["run_id:cd34", "maxmemory_policy:noeviction"]).unwrap();
        assert!(upstash.history.is_empty() && !upstash.can_evict);
        assert!(read(&["redis_version:7.0.0", "run_id:0000"]).is_none());
        assert!(facts(&Value::Nil).is_none());
    }

    #[test]
    fn a_placeholder_is_no_replica() {
        let facts = read(&[
            "run_id:1",
            "slave0:ip=0.0.0.0,port=0,state=online,offset=0,lag=0",
            "slave1:ip=10.0.0.2,port=6379,state=online,offset=70,lag=0",
        ]);
        let replicas = facts.unwrap().replicas;
        assert_eq!(replicas.len(), 1);
        assert_eq!(
            (&*replicas[0].address, replicas[0].offset),
            ("10.0.0.2:6379", 70)
        );
    }
}
