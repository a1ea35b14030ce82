//! Forms a Cluster.

use anyhow::Result;

use super::Server;

const SLOTS: u32 = 16_384;
const PRIMARIES: u32 = 3;

/// Three primaries with equal parts of the slots, once each of them serves.
pub fn start_cluster() -> Result<Vec<Server>> {
    let mut nodes: Vec<Server> = Vec::new();
    for index in 0..PRIMARIES {
        let node = Server::start(&["--cluster-enabled", "yes"])?;
        let [first, end] = [index, index + 1].map(|part| part * SLOTS / PRIMARIES);
        node.query::<()>(redis::cmd("CLUSTER").arg(("SET-CONFIG-EPOCH", index + 1)))?;
        node.query::<()>(redis::cmd("CLUSTER").arg(("ADDSLOTSRANGE", first, end - 1)))?;
        for Server { address, .. } in &nodes {
            let meet = ("MEET", address.ip().to_string(), address.port());
            node.query::<()>(redis::cmd("CLUSTER").arg(meet))?;
        }
        nodes.push(node);
    }
    for node in &nodes {
        node.wait_until_said(redis::cmd("CLUSTER").arg("INFO"), "cluster_state:ok")?;
    }
    Ok(nodes)
}
