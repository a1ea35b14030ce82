//! Finding the names of locks, on every primary.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use lock_core::__private::{Access, Node, Primaries, Topology};
use lock_core::Result;

/// Keys that one SCAN looks at: few enough not to delay a renewal.
const PAGE: u32 = 1000;

/// The names that match the glob `pattern`. It fails rather than leave out a server's share.
pub async fn names(
    access: &Access,
    primaries: &Primaries,
    pattern: &str,
) -> Result<BTreeSet<String>> {
    let scan = async |(_, node): &(String, Result<Node>)| {
        names_on(node.as_ref().map_err(Clone::clone)?, access, pattern).await
    };
    // Any majority of a quorum includes a server that knows of each lock.
    let mut may_fail = match primaries.topology {
        Topology::Quorum => (primaries.nodes.len() - 1) / 2,
        Topology::Single | Topology::Cluster => 0,
    };
    let mut names = BTreeSet::new();
    for found in join_all(primaries.nodes.iter().map(scan)).await {
        match found {
            Ok(found) => names.extend(found),
            Err(_) if may_fail > 0 => may_fail -= 1,
            Err(error) => return Err(error),
        }
    }
    Ok(names)
}

async fn names_on(node: &Node, access: &Access, pattern: &str) -> Result<Vec<String>> {
    let glob = literal(access.prefix()) + pattern;
    // With no prefix the whole database matches, so leave out the types that no lock has.
    let filters: &[&[&str]] = match access.prefix() {
        "" => &[&["TYPE", "hash"], &["TYPE", "zset"]],
        _ => &[&[]],
    };
    let mut names = Vec::new();
    for filter in filters {
        let mut cursor = 0_u64;
        loop {
            let arguments = (cursor, "MATCH", &glob, "COUNT", PAGE, filter);
            let (next, keys): (u64, Vec<Vec<u8>>) = node.query("SCAN", arguments).await?;
            names.extend(keys.iter().filter_map(|key| access.lock_name(key)));
            if next == 0 {
                break;
            }
            cursor = next;
        }
    }
    Ok(names)
}

/// The glob that matches only `text`.
fn literal(text: &str) -> String {
    let escape = |c| matches!(c, '*' | '?' | '[' | ']' | '\\').then_some('\\');
    text.chars()
        .flat_map(|c| escape(c).into_iter().chain([c]))
        .collect()
}
