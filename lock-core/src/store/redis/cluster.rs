//! Connecting to a Cluster, also after the nodes in its URL have gone.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use redis::cluster::{ClusterClient, ClusterClientBuilder};
use redis::cluster_async::ClusterConnection;
use redis::{ConnectionAddr, Value};

use super::dial::{Server, tcp_settings, within};
use super::fault;
use crate::locked;
use crate::settings::Settings;
use crate::store::Fault;

pub(crate) struct Cluster {
    /// The nodes in the URL.
    pub(crate) seeds: Vec<Server>,
    /// The primaries that the last connection knew.
    discovered: Arc<Mutex<Vec<Server>>>,
    turn: AtomicUsize,
    settings: Settings,
}

impl Cluster {
    pub(super) fn new(seeds: Vec<Server>, settings: &Settings) -> Self {
        let turn = AtomicUsize::new(fastrand::usize(..seeds.len().max(1)));
        Self {
            seeds,
            discovered: Arc::default(),
            turn,
            settings: settings.clone(),
        }
    }

    pub(super) fn address(&self) -> String {
        let seeds: Vec<_> = self.seeds.iter().map(Server::address).collect();
        format!("cluster {}", seeds.join(","))
    }

    fn nodes(&self) -> Vec<Server> {
        let mut nodes = self.seeds.clone();
        for node in locked(&self.discovered).iter() {
            if nodes
                .iter()
                .all(|known| known.info().addr() != node.info().addr())
            {
                nodes.push(node.clone());
            }
        }
        nodes
    }

    pub(super) fn next_node(&self) -> Result<Server, Fault> {
        let nodes = self.nodes();
        let turn = self.turn.fetch_add(1, Relaxed) % nodes.len().max(1);
        nodes
            .into_iter()
            .nth(turn)
            .ok_or_else(|| Fault::passing("no node is known"))
    }

    pub(super) async fn connect(
        &self,
        adjust: impl FnOnce(ClusterClientBuilder) -> ClusterClientBuilder,
    ) -> Result<ClusterConnection, Fault> {
        let timeout = self.settings.timeout;
        // A silent node is waited for twice, as a seed and as a slot's owner.
        let builder = ClusterClient::builder(self.nodes().iter().map(|node| node.info().clone()))
            .connection_timeout(timeout / 3)
            .response_timeout(timeout)
            .min_retry_wait(5)
            .max_retry_wait(20)
            .tcp_settings(tcp_settings());
        #[cfg(feature = "tls")]
        let builder = super::tls::configure_cluster(builder, &self.settings);
        let client = adjust(builder)
            .build()
            .map_err(|error| fault::of(&error, &self.address()))?;
        let connection = within(timeout, &self.address(), client.get_async_connection()).await?;
        if let Some(seed) = self.seeds.first() {
            tokio::spawn(discover(
                connection.clone(),
                seed.clone(),
                self.discovered.clone(),
            ));
        }
        Ok(connection)
    }
}

async fn discover(
    mut connection: ClusterConnection,
    template: Server,
    discovered: Arc<Mutex<Vec<Server>>>,
) {
    let ranges = redis::cmd("CLUSTER")
        .arg("SLOTS")
        .query_async::<Vec<Vec<Value>>>(&mut connection)
        .await;
    let primary = |range: &Vec<Value>| {
        let ((host, port), _) = slot_range(&template, range)?;
        template.at(&host, port).ok()
    };
    if let Ok(ranges) = ranges {
        *locked(&discovered) = ranges.iter().filter_map(primary).collect();
    }
}

/// One entry of the reply to CLUSTER SLOTS: a primary's host and port, and its slots.
pub(crate) fn slot_range(
    seed: &Server,
    range: &[Value],
) -> Option<((String, u16), RangeInclusive<u16>)> {
    let [first, last, Value::Array(owner), ..] = range else {
        return None;
    };
    let number = |value| redis::from_redis_value_ref::<u16>(value).ok();
    let host: Option<String> = redis::from_redis_value_ref(owner.first()?).ok()?;
    // A node that names no host means the one by which it was reached.
    let host = match (host.filter(|host| !host.is_empty()), seed.info().addr()) {
        (Some(host), _) => host,
        (None, ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. }) => host.clone(),
        (None, _) => return None,
    };
    let slots = number(first)?..=number(last)?;
    Some(((host, number(owner.get(1)?)?), slots))
}
