//! `doctor`: checks the servers, and says what each finding means for safety.

mod finding;
mod probe;
mod protection;
mod server;

use futures_util::future::join_all;
use lock_core::__private::{Node, Topology};
use lock_core::Error;
use serde_json::json;

use self::finding::{Finding, Level};
use self::protection::Wanted;
use self::server::Examination;
use crate::connect::Target;
use crate::exit::{Exit, Failure};
use crate::output::{self, Format};

/// The findings about one server, or about the deployment as a whole.
struct Section {
    server: Option<String>,
    findings: Vec<Finding>,
}

pub async fn examine(target: &Target, format: Format) -> Result<Exit, Failure> {
    let (access, primaries) = target.primaries().await?;
    let topology = primaries.topology;
    let id = format!("lockctl-doctor-{:016x}", fastrand::u64(..));
    let channels = access.channels(&id);

    // These come before the probe, whose client loads scripts.
    let examine_node = async |(_, node): &(String, Result<Node, Error>)| {
        let node = node.as_ref().map_err(Clone::clone)?;
        let name = match topology {
            Topology::Cluster => probe::name_on(node, access.prefix(), &id),
            _ => Some(id.clone()),
        };
        let examination = Examination {
            node,
            key: name.map(|name| format!("{}{name}", access.prefix())),
            wanted: Wanted {
                grace: primaries.grace,
                sharded_endpoint: target.sharded_endpoint,
                allow_eviction: target.allow_eviction,
            },
            topology,
            required_replicas: target.replicas,
            channels: &channels,
        };
        examination.findings().await
    };
    let results = join_all(primaries.nodes.iter().map(examine_node)).await;
    if let [Err(error), ..] = &results[..]
        && results.iter().all(Result::is_err)
    {
        return Err(error.clone().into());
    }

    let mut sections = Vec::new();
    for ((address, node), result) in primaries.nodes.iter().zip(results) {
        let mut findings = result.unwrap_or_else(|error| vec![unreachable(&error, topology)]);
        // Each node of a Cluster has its own ACL.
        if let (Topology::Cluster, Ok(node)) = (topology, node)
            && let Some(name) = probe::name_on(node, access.prefix(), &id)
        {
            findings.push(probe::check(target, &name).await?);
        }
        sections.push(Section {
            server: Some(address.clone()),
            findings,
        });
    }
    if topology != Topology::Cluster {
        let mut findings = vec![probe::check(target, &id).await?];
        if target.sharded_endpoint && findings[0].level == Level::Ok {
            findings.extend(probe::check_hash_tags(target, &id).await);
        }
        sections.push(Section {
            server: None,
            findings,
        });
    }

    print(&sections, format)?;
    Ok(match count(&sections, Level::Danger) {
        0 => Exit::Success,
        _ => Exit::Negative,
    })
}

fn unreachable(error: &Error, topology: Topology) -> Finding {
    let finding = Finding::about("connection", error);
    match topology {
        Topology::Quorum => finding.warning("Locks work while a majority answers."),
        Topology::Single | Topology::Cluster => finding.danger(
            "The locks on this server cannot be taken, and their holders lose them if it stays away.",
        ),
    }
}

fn count(sections: &[Section], level: Level) -> usize {
    let findings = sections.iter().flat_map(|section| &section.findings);
    findings.filter(|finding| finding.level == level).count()
}

fn print(sections: &[Section], format: Format) -> Result<output::Reader, Failure> {
    if let Format::Json = format {
        let findings = sections.iter().flat_map(|section| {
            section.findings.iter().map(|finding| {
                json!({
                    "server": section.server,
                    "check": finding.check,
                    "level": finding.level.name(),
                    "found": finding.found,
                    "meaning": finding.meaning,
                })
            })
        });
        return output::print_json(&findings.collect());
    }
    let mut lines = Vec::new();
    for Section { server, findings } in sections {
        lines.push(server.as_deref().unwrap_or("deployment").to_owned());
        for Finding {
            level,
            check,
            found,
            meaning,
        } in findings
        {
            lines.push(format!("  {:9}{check:13}{found}", level.name()));
            lines.push(format!("{:24}{meaning}", ""));
        }
        lines.push(String::new());
    }
    let totals = [Level::Danger, Level::Warning, Level::Unknown]
        .map(|level| format!("{}: {}", level.name(), count(sections, level)));
    lines.push(totals.join(", "));
    output::print_lines(lines)
}
