//! The checks of one server. None of them stores anything.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use lock_core::__private::{Node, Topology, script_hashes};
use lock_core::{Error, Result};
use redis::{FromRedisValue, InfoDict};

use super::finding::Finding;
use super::protection::{Protection, Wanted};

const OLDEST_VERSION: [u32; 2] = [6, 2];
const PINGS: usize = 9;
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(100);

/// A finding, or why the server gave no facts for one.
type Check = Result<Finding, String>;

pub struct Examination<'a> {
    pub node: &'a Node,
    /// A key that it serves, unless the prefix keeps all locks on another node.
    pub key: Option<String>,
    pub wanted: Wanted,
    pub topology: Topology,
    pub required_replicas: u32,
    pub channels: &'a [String],
}

impl Examination<'_> {
    /// Fails if the server answers nothing at all.
    pub async fn findings(&self) -> Result<Vec<Finding>> {
        let latency = match self.latency().await {
            Err(Error::Rejected { reason, .. }) if !self.node.lacks_login().await => {
                Finding::about("latency", reason)
                    .unknown("Clients need PING to notice a dead subscriber connection.")
            }
            latency => latency?,
        };
        if let Err(Error::Unavailable { reason, .. }) =
            self.node.query::<()>("INFO", "server").await
            && self.node.query::<()>("PING", None::<&str>).await.is_err()
        {
            let proxy = Finding::about("proxy", reason).unknown(
                "It answers PING but hangs up on INFO, as twemproxy does. Use --sharded-endpoint, \
                 keep auto_eject_hosts off, and run doctor on each server behind it.",
            );
            let grace = Protection::of(self.wanted, None).finding;
            return Ok([proxy, grace]
                .into_iter()
                .chain(self.pub_sub().await)
                .chain([latency])
                .collect());
        }
        let info = self.node.query("INFO", None::<&str>).await;
        let protection = Protection::of(self.wanted, info.as_ref().ok());
        let or_unknown = |check: Check, name, advice| {
            check.unwrap_or_else(|cause| Finding::about(name, cause).unknown(advice))
        };
        let mut findings = vec![or_unknown(
            self.version().await,
            "version",
            "Locks need Redis 6.2 or later, or Valkey.",
        )];
        for (name, sha) in script_hashes() {
            findings.push(self.script(name, sha).await);
        }
        findings.extend(self.pub_sub().await);
        findings.extend([
            protection.finding,
            or_unknown(
                self.eviction(protection.after_eviction).await,
                "eviction",
                "Make sure that maxmemory-policy is noeviction: any other can delete a held lock.",
            ),
            or_unknown(
                self.persistence(protection.after_restart).await,
                "persistence",
                "Without appendfsync always, a restart can forget held locks.",
            ),
            or_unknown(
                self.replicas(protection.after_failover).await,
                "replicas",
                "If a replica can take over, a failover can forget held locks.",
            ),
            latency,
        ]);
        Ok(findings)
    }

    async fn info(&self, section: &str) -> Result<Info, String> {
        let fields = self.node.query("INFO", section).await;
        fields.map(Info).map_err(|error| error.to_string())
    }

    async fn version(&self) -> Check {
        let info = self.info("server").await?;
        if let Ok(version) = info.field::<String>("kvrocks_version") {
            return Ok(Finding::about("version", format!("Kvrocks {version}"))
                .ok("Its redis_version is no guide. The acl check tries the commands."));
        }
        let redis: String = info.field("redis_version")?;
        let found = match info.field::<String>("valkey_version") {
            Ok(version) => format!("Valkey {version}"),
            Err(_) => format!("Redis {redis}"),
        };
        let finding = Finding::about("version", found);
        Ok(if is_supported(&redis) {
            finding.ok("It has every command that locks need.")
        } else {
            finding.unknown(
                "Locks need the commands of Redis 6.2, which some servers have under a lower \
                 number. The acl check tries them.",
            )
        })
    }

    async fn script(&self, name: &str, sha: &str) -> Finding {
        let finding = |state: &str| Finding::about("script", format!("{name} {sha} {state}"));
        match self
            .node
            .query::<[bool; 1]>("SCRIPT", ("EXISTS", sha))
            .await
        {
            Ok([true]) => finding("is cached").ok("Clients call it by its SHA."),
            Ok([false]) => finding("is not cached")
                .ok("That is safe: a client sends the text when the server lacks it."),
            Err(error) => finding(&format!("may be cached: {error}"))
                .unknown("Either is safe: a client sends the text when the server lacks it."),
        }
    }

    async fn pub_sub(&self) -> Option<Finding> {
        let key = self.key.as_ref()?;
        for channel in self.channels {
            if let Err(error) = self.node.echo(channel, key).await {
                return Some(Finding::about("pubsub", error).warning(
                    "Locks stay safe, but waiters poll, and enter up to a second late. \
                     If an ACL is the cause, allow PUBLISH, SUBSCRIBE and channels that start like this one.",
                ));
            }
        }
        let finding = Finding::about("pubsub", "a script's notice arrived");
        Some(finding.ok("Waiters wake as soon as a lock is free."))
    }

    async fn eviction(&self, has_grace: bool) -> Check {
        let info = self.info("memory").await?;
        let policy: String = info.field("maxmemory_policy")?;
        let (found, percent) = match info.field::<u64>("maxmemory") {
            Ok(0) => {
                return Ok(
                    Finding::about("eviction", format!("{policy}, with no memory limit"))
                        .ok("Nothing is evicted while there is no limit."),
                );
            }
            Ok(limit) => {
                let percent = info.field::<u64>("used_memory")?.saturating_mul(100) / limit;
                (format!("{percent}% of the memory limit used"), percent)
            }
            // A hosted server that does not show its limit still has one.
            Err(_) => ("a memory limit that INFO does not show".to_owned(), 0),
        };
        let finding = Finding::about("eviction", format!("{policy}, with {found}"));
        Ok(match (policy.as_str(), percent) {
            ("noeviction", ..90) => finding.ok("Held locks are never evicted."),
            ("noeviction", _) => finding.warning(
                "A full server renews and releases locks, but grants none. Free some memory.",
            ),
            _ if has_grace => finding.warning(
                "Locks stay safe, but each eviction stops new ones for the grace, and each grant \
                 costs more. Set maxmemory-policy to noeviction.",
            ),
            _ => finding.danger(
                "When memory fills, Redis can delete a held lock and admit a second holder. \
                 Set maxmemory-policy to noeviction.",
            ),
        })
    }

    async fn persistence(&self, has_grace: bool) -> Check {
        let has_log: bool = self.info("persistence").await?.field("aof_enabled")?;
        if has_grace && has_log {
            return Ok(Finding::about("persistence", "append-only file")
                .ok("A long hold rides out a restart."));
        } else if has_grace {
            return Ok(Finding::about("persistence", "no append-only file").ok(
                "A restart ends every hold. With no replica either, so does a silence as long as the grace.",
            ));
        }
        let found = if has_log {
            let settings = self.node.query("CONFIG", ("GET", "appendfsync")).await;
            let mut settings: HashMap<String, String> =
                settings.map_err(|error| format!("append-only file on; {error}"))?;
            let sync = settings
                .remove("appendfsync")
                .ok_or("CONFIG GET does not show appendfsync")?;
            if sync == "always" {
                return Ok(
                    Finding::about("persistence", "append-only file, appendfsync always")
                        .ok("Held locks and token counters survive a crash."),
                );
            }
            format!("append-only file, appendfsync {sync}")
        } else {
            "no append-only file".to_owned()
        };
        Ok(Finding::about("persistence", found).warning(
            "A crash can forget held locks and admit second holders. Check fencing tokens, or set \
             appendonly yes and appendfsync always.",
        ))
    }

    async fn replicas(&self, has_grace: bool) -> Check {
        let info = self.info("replication").await?;
        if info.field::<String>("role")? != "master" {
            return Ok(Finding::about("replicas", "this server is a replica")
                .danger("Locks must be taken on the primary. Give its URL, or the sentinels'."));
        }
        let connected: u32 = info.field("connected_slaves")?;
        let required = self.required_replicas;
        let finding = Finding::about(
            "replicas",
            format!("{connected} connected, {required} required"),
        );
        Ok(if connected < required {
            finding.danger("No lock is granted until enough replicas confirm it.")
        } else if connected == 0 {
            finding.ok("No failover can forget a lock, but nothing stands in for this server.")
        } else if has_grace {
            finding.ok("A long hold rides out a failover, and new locks wait for the grace.")
        } else if self.topology == Topology::Quorum {
            finding.warning(
                "A replica that takes over can forget a vote, and cast it again. \
                 The servers of a quorum should not fail over.",
            )
        } else if required < connected {
            finding.warning(
                "A failover to a replica that is behind can admit a second holder. \
                 Check fencing tokens, or require every replica (--replicas).",
            )
        } else {
            finding.ok("Clients that require as many hold a lock only once each of these has it.")
        })
    }

    async fn latency(&self) -> Result<Finding> {
        let mut times = [Duration::ZERO; PINGS];
        for time in &mut times {
            let start = Instant::now();
            self.node.query::<()>("PING", None::<&str>).await?;
            *time = start.elapsed();
        }
        times.sort();
        let (median, worst) = (times[PINGS / 2], times[PINGS - 1]);
        let found = format!("median {median:.1?}, worst {worst:.1?} of {PINGS} round trips");
        let finding = Finding::about("latency", found);
        Ok(if median < SLOW_ROUND_TRIP {
            finding.ok("Renewals arrive in time if leases are many times as long.")
        } else {
            finding.warning(
                "Locks stay safe, but are slow, and a late renewal loses one. \
                 Keep leases and the timeout many times as long.",
            )
        })
    }
}

/// One section of INFO. Hosted servers leave fields out.
struct Info(InfoDict);

impl Info {
    fn field<T: FromRedisValue>(&self, name: &str) -> Result<T, String> {
        self.0
            .get(name)
            .ok_or_else(|| format!("INFO does not show {name}"))
    }
}

fn is_supported(version: &str) -> bool {
    let numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    numbers.ge(OLDEST_VERSION)
}

#[cfg(test)]
mod tests {
    use super::is_supported;

    #[test]
    fn versions_compare_by_number() {
        for version in ["6.2", "6.2.0", "6.10.1", "7.0.15", "10.0.0"] {
            assert!(is_supported(version), "{version}");
        }
        for version in ["6.0.20", "5.9.9", "6", ""] {
            assert!(!is_supported(version), "{version}");
        }
    }
}
