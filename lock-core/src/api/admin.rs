//! What `lockctl` needs beyond the API: the servers behind a URL, and the names used on them.
//!
//! It works without a client, so that `doctor` can examine servers that refuse one.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use redis::{Cmd, FromRedisValue, ToRedisArgs};

use super::builder::ClientBuilder;
use super::client::Client;
use crate::model::{CARD_DELAY, Error, LatchInfo, Name, Result, Settings};
use crate::protocol::{Fault, HoldRecord, Log, Severity, StoreError};
use crate::store::redis::connection::{Accept, Deployment, Logins, Multiplexed, Server};
use crate::store::redis::keys::Layout;
use crate::store::redis::script::scripts;
use crate::store::{Address, Store, Target};

/// For how long past its time [`release_token`] waits for a card, and how often it looks.
const CARD_PATIENCE: Duration = Duration::from_secs(1);
const CARD_POLL: Duration = Duration::from_millis(250);

/// The name and the SHA-1 of each script.
pub fn script_hashes() -> impl Iterator<Item = (&'static str, &'static str)> {
    scripts()
        .into_iter()
        .map(|(name, script)| (name, script.sha.as_str()))
}

/// Removes the holder or the placeholder that has `token`, and never a later one. Returns whether there was one.
///
/// # Cancel safety
///
/// If the future is dropped, the hold may still be removed. It is safe to call again.
pub async fn release_token(client: &Client, name: &str, token: u64) -> Result<bool> {
    let checked = Name::checked(name)?;
    let driver = &client.driver;
    let limit = driver.now() + CARD_DELAY + CARD_PATIENCE;
    // After a hand-over within a process, Redis knows the hold by the token of an earlier one, until
    // its card tells.
    let token = loop {
        let holders = driver.read_holders(vec![checked.clone()], u32::MAX).await;
        let holders = holders.map_err(|error| error.to_error("force the release of", name))?;
        let mut holders = holders.iter().flatten();
        if let Some(holder) = holders.clone().find(|one| one.info.token == token) {
            break holder.granted_token;
        }
        let may_be_it = |one: &HoldRecord| one.card.is_none() && one.granted_token < token;
        if !holders.any(may_be_it) || driver.now() >= limit {
            return Ok(false);
        }
        driver.sleep_until(driver.now() + CARD_POLL).await;
    };
    let removed = (client.driver)
        .call_store(async move |shared| shared.store.release_token(&checked, token).await);
    (removed.await?).map_err(|error| error.to_error("force the release of", name))
}

/// The latch `name`, if anybody has been counted. A quorum has none.
///
/// # Cancel safety
///
/// It is cancel safe, since it only reads.
pub async fn latch(client: &Client, name: &str) -> Result<Option<LatchInfo>> {
    let checked = Name::checked(name)?;
    let found = client
        .driver
        .call_store(async move |shared| match &shared.store {
            Store::Quorum(_) => Ok(None),
            store => store.describe_latch(shared.now(), &checked).await,
        });
    (found.await?).map_err(|error| error.error_while(format_args!("cannot read latch {name:?}")))
}

/// The latches whose names match the glob `pattern`, sorted by name.
///
/// # Cancel safety
///
/// It is cancel safe, since it only reads.
pub async fn latches(client: &Client, pattern: &str) -> Result<Vec<LatchInfo>> {
    const IN_FLIGHT: usize = 32;
    let pattern = pattern.to_owned();
    let names =
        (client.driver).call_store(async move |shared| shared.store.latch_names(&pattern).await);
    let names = (names.await?).map_err(|error| error.error_while("cannot list the latches"))?;
    let found = stream::iter(&names)
        .map(|name| latch(client, name))
        .buffered(IN_FLIGHT);
    Ok(found
        .try_collect::<Vec<_>>()
        .await?
        .into_iter()
        .flatten()
        .collect())
}

/// How to reach the servers, and how keys are named on them.
#[derive(Debug)]
pub struct Access {
    settings: Settings,
    layout: Layout,
}

/// How the servers behind a URL work together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// One primary, named by the URL or by sentinels.
    Single,
    /// Each primary has its share of the keys.
    Cluster,
    /// A majority of independent servers decides.
    Quorum,
}

/// The servers that take writes.
#[derive(Debug)]
pub struct Primaries {
    /// How they work together.
    pub topology: Topology,
    /// As the settings or the URL give it.
    pub grace: Duration,
    /// Each one's address, and a connection or why there is none.
    pub nodes: Vec<(String, Result<Node>)>,
}

impl Access {
    /// Takes the settings of `builder`.
    pub fn new(builder: ClientBuilder) -> Result<Self> {
        let settings = builder.settings;
        settings.check()?;
        let layout = Layout::new(settings.prefix(), false)?;
        Ok(Self { settings, layout })
    }

    /// What every key starts with.
    pub fn prefix(&self) -> &str {
        self.layout.prefix()
    }

    /// A channel of each sort that clients use, made unique by `id`.
    pub fn channels(&self, id: &str) -> Vec<String> {
        let others = self.settings.dialect.release_channel(&self.layout.key(id));
        [self.layout.channel_start() + id]
            .into_iter()
            .chain(others)
            .collect()
    }

    /// What a client would log about the parts of `url` that have no effect.
    pub fn url_warning(url: &str) -> Option<String> {
        Address::parse(url).ok()?.1.warning
    }

    /// The user that `url` names for the data servers. It is empty if there is none.
    pub fn url_user(url: &str) -> Result<String> {
        let target = match Address::parse(url)?.0 {
            Address::Redis(target) => Some(target),
            Address::Quorum(mut targets) => targets.pop(),
            Address::Memory(_) => None,
        };
        let server = target.and_then(|target| match target {
            Target::Server(primary) | Target::Sentinel { primary, .. } => Some(primary),
            Target::Cluster(mut seeds) => seeds.pop(),
        });
        let user = server
            .as_ref()
            .and_then(|server| server.redis_settings().username());
        Ok(user.unwrap_or_default().to_owned())
    }

    /// Finds the primaries behind `url`, and connects to each.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe, since it only reads.
    pub async fn primaries(&self, url: &str) -> Result<Primaries> {
        let (address, remarks) = Address::parse(url)?;
        let grace = self.settings.clone().with_url_grace(remarks.grace)?.grace();
        let (mut topology, targets) = match address {
            Address::Redis(target) => (Topology::Single, vec![target]),
            Address::Quorum(targets) => (Topology::Quorum, targets),
            Address::Memory(_) => {
                return Err(Error::invalid(
                    "memory:// exists only inside one process; give the URL of a Redis server",
                ));
            }
        };
        let (remarks, no_log): (_, Log) = (remarks.under(&self.settings), Arc::new(drop));
        let logins = Logins::start(&self.settings, &no_log)?;
        let not_found = |error: StoreError| remarks.explain(error).error_while("cannot connect");
        let mut servers = Vec::new();
        for target in targets {
            let deployment = Arc::new(Deployment::new(
                target,
                &self.settings,
                logins.as_ref(),
                &no_log,
            )?);
            if matches!(*deployment, Deployment::Cluster(_)) {
                topology = Topology::Cluster;
            }
            let primaries = tokio::select! {
                () = deployment.follow(&no_log) => Ok(Vec::new()),
                primaries = deployment.discover() => primaries,
            };
            for primary in primaries.map_err(not_found)? {
                let server = primary.dialer.server().await.map_err(not_found)?;
                servers.push((server, deployment.clone()));
            }
        }
        let connect = async |(server, deployment): (Server, _)| {
            // Any server may turn out to be a proxy that hangs up on the handshake's questions.
            let server = server.unquestioned();
            let address = server.address();
            let node = server.connect().await.map(|opened| Node {
                server,
                connection: opened.connection,
                deployment,
            });
            (address, node.map_err(not_found))
        };
        let nodes = join_all(servers.into_iter().map(connect)).await;
        Ok(Primaries {
            topology,
            grace,
            nodes,
        })
    }
}

/// A connection to one primary.
pub struct Node {
    server: Server,
    connection: Multiplexed,
    deployment: Arc<Deployment>,
}

impl Node {
    /// Runs `command` with `arguments`, within the timeout.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the command may still run.
    pub async fn query<T: FromRedisValue>(
        &self,
        command: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<T> {
        let (mut call, mut connection) = (Cmd::new(), self.connection.clone());
        let reply = call
            .arg(command)
            .arg(arguments)
            .query_async(&mut connection);
        let reply = self.server.within(reply).await;
        reply.map_err(|error| error.error_while(format_args!("cannot run {command}")))
    }

    /// Whether the server wants a login, and has got none.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe, since it only reads.
    pub async fn lacks_login(&self) -> bool {
        let (ping, mut connection) = (redis::cmd("PING"), self.connection.clone());
        let reply = self.server.within(ping.exec_async(&mut connection)).await;
        reply.is_err_and(|error| error.fault == Fault::NoLogin)
    }

    /// Subscribes to `channel`, has a script about `key` publish there as a release does, and waits
    /// for the message.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: the subscription ends with the future.
    pub async fn echo(&self, channel: &str, key: &str) -> Result<()> {
        let failed =
            |error: StoreError| error.error_while(format_args!("cannot listen on {channel:?}"));
        let subscriber = self.server.subscriber(Accept::Unexpired).await;
        let mut subscriber = subscriber.map_err(failed)?.connection;
        let subscribed = self.server.within(subscriber.subscribe(channel)).await;
        subscribed.map_err(failed)?;
        let refusal =
            self.query::<Option<String>>("EVAL", (lock_scripts::PUBLISH, 1, key, channel));
        if let Some(refusal) = refusal.await? {
            let reason = format_args!("a script cannot publish: {refusal}");
            return Err(failed(StoreError::new(Severity::Rejected, reason)));
        }
        let message = async { Ok(subscriber.on_message().next().await) };
        match self.server.within(message).await.map_err(failed)? {
            Some(_) => Ok(()),
            None => Err(failed(StoreError::transient("the connection was closed"))),
        }
    }

    /// Whether this is the Cluster node that serves `key`.
    pub fn owns(&self, key: &str) -> bool {
        let Deployment::Cluster(cluster) = &*self.deployment else {
            return false;
        };
        let owner = cluster.owner_of(key);
        owner.is_ok_and(|owner| owner.dialer.address() == self.server.address())
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("Node")
            .field(&self.server.address())
            .finish()
    }
}
