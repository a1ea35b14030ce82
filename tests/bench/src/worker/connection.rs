//! Connections of the `redis` crate to a job's servers, with `TCP_NODELAY` and no response timeout.

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::io::tcp::TcpSettings;
use redis::sentinel::{Sentinel, SentinelNodeConnectionInfo};
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo};

use crate::protocol::{Job, SENTINEL_SERVICE, Topology};

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

/// For every topology that has a single primary.
pub async fn client(job: &Job) -> Result<Client> {
    let scheme = match job.topology {
        Topology::Tls => "rediss",
        _ => "redis",
    };
    let info = format!("{scheme}://{}/", job.address).into_connection_info()?;
    if job.topology != Topology::Sentinel {
        return Ok(Client::open(info.set_tcp_settings(no_delay()))?);
    }
    let primary = SentinelNodeConnectionInfo::default().set_tcp_settings(no_delay());
    let mut sentinel = Sentinel::build(vec![info])?;
    Ok(sentinel
        .async_master_for(SENTINEL_SERVICE, Some(&primary))
        .await?)
}

pub async fn multiplexed(job: &Job) -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let client = client(job).await?;
    Ok(client
        .get_multiplexed_async_connection_with_config(&config)
        .await?)
}

pub fn cluster_client(job: &Job) -> Result<ClusterClient> {
    let builder = ClusterClient::builder([format!("redis://{}/", job.address)]);
    Ok(builder.tcp_settings(no_delay()).build()?)
}
