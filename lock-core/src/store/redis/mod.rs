//! The store on one Redis deployment: a server, a Sentinel service or a Cluster.

mod admission;
mod bare_release;
mod beats;
pub(crate) mod connection;
mod decode;
mod dialect;
pub(super) mod direct;
mod encode;
mod errors;
#[cfg(test)]
mod fuzz;
mod health;
pub(crate) mod holders;
mod info;
pub(crate) mod inspect;
pub(crate) mod keys;
pub(crate) mod latch;
pub(crate) mod marker;
mod notices;
pub(super) mod pipeline;
mod primary;
mod probe;
pub(crate) mod push;
mod redirects;
mod router;
mod scan;
pub(crate) mod script;
mod sharded_notices;
pub(super) mod shortcut;
mod shorten;
mod slots;
#[cfg(test)]
pub(crate) mod wire;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;

use self::bare_release::Contention;
use self::connection::{Delivery, Deployment, Logins, Node};
use self::encode::Encoder;
pub(crate) use self::encode::QueueClock;
use self::keys::Layout;
pub(crate) use self::notices::Notices;
use self::notices::{Subscriber, Watched};
use super::address::Target;
use super::batcher::Shard;
use super::gate::Terms;
use crate::model::{Dialect, Name, Result, Settings};
use crate::protocol::{Action, ClientEvent, Fault, Log, Outcome, Request};
use crate::trust::Rules;
use crate::util::{locked, supervise};

/// This host's name, without the characters that separate the parts of an id.
pub(super) fn host_name() -> String {
    gethostname::gethostname()
        .to_string_lossy()
        .replace(|c: char| c == ':' || c.is_whitespace(), "-")
}

pub(crate) struct Redis {
    /// The random part of its id.
    pub(super) client: u64,
    deployment: Arc<Deployment>,
    dialect: Dialect,
    encoder: Encoder,
    subscriber: Arc<Subscriber>,
    notices: Notices,
    timeout: Duration,
    pub(super) rules: Rules,
    replicas: u32,
    contention: Contention,
    log: Log,
    tasks: Mutex<JoinSet<()>>,
}

impl Redis {
    /// Starts the background tasks. Command connections open on first use.
    pub(super) fn start(
        target: Target,
        settings: &Settings,
        logins: Option<&Arc<Logins>>,
        client: u64,
        notices: Notices,
        log: &Log,
    ) -> Result<Arc<Self>> {
        let deployment = Arc::new(Deployment::new(target, settings, logins, log)?);
        let cluster = matches!(*deployment, Deployment::Cluster(_));
        let layout = Layout::new(settings.prefix(), cluster || settings.sharded_endpoint)?;
        let id = format!("{}:{}:{client:016x}", host_name(), std::process::id());
        let channel = layout.channel_start() + &id;
        let encoder = Encoder::new(layout, &id, settings.dialect);
        let redis = Arc::new(Self {
            client,
            dialect: settings.dialect,
            subscriber: Arc::new(Subscriber::new(channel, notices.clone(), log.clone())),
            notices,
            rules: Rules::new(settings),
            timeout: settings.timeout,
            replicas: settings.replicas,
            contention: Contention::default(),
            log: log.clone(),
            tasks: Mutex::default(),
            deployment,
            encoder,
        });
        redis.spawn("topology", |redis| async move {
            redis.deployment.follow(&redis.log).await
        });
        redis.spawn("beats", |redis| async move { redis.keep_beating().await });
        redis.spawn("notices", |redis| async move {
            let layout = &redis.encoder.layout;
            redis.subscriber.listen(&redis.deployment, layout).await
        });
        if cluster && settings.dialect.has_sharded_channels() {
            redis.spawn("sharded notices", |redis| async move {
                if let Deployment::Cluster(cluster) = &*redis.deployment {
                    sharded_notices::listen(&redis.subscriber, cluster).await
                }
            });
        }
        Ok(redis)
    }

    fn spawn<F>(self: &Arc<Self>, task: &'static str, run: impl Fn(Arc<Self>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (redis, log) = (self.clone(), self.log.clone());
        let on_panic = move |cause| log(ClientEvent::TaskPanicked { task, cause });
        locked(&self.tasks).spawn(supervise(move || run(redis.clone()), on_panic));
    }

    /// Ends the background tasks and closes the connections.
    pub(crate) fn disconnect(&self) {
        locked(&self.tasks).abort_all();
        self.deployment.disconnect();
    }

    /// Whether the latest attempts on a quorum's server have failed.
    pub(super) fn is_failing(&self) -> bool {
        matches!(&*self.deployment, Deployment::Single(node) if node.commands.breaker.is_failing())
    }

    /// The address of a quorum's server.
    pub(super) fn address(&self) -> Option<String> {
        match &*self.deployment {
            Deployment::Single(node) => Some(node.dialer.address()),
            Deployment::Cluster(_) => None,
        }
    }

    pub(super) fn waits_for_replicas(&self) -> bool {
        self.replicas > 0
    }

    pub(super) fn is_proxy(&self) -> bool {
        matches!(&*self.deployment, Deployment::Single(node) if node.dialer.is_proxy())
    }

    pub(super) fn shard_of(&self, name: &str) -> Shard {
        self.encoder.layout.shard_of(name)
    }

    fn is_cluster(&self) -> bool {
        matches!(*self.deployment, Deployment::Cluster(_))
    }

    /// In a Cluster, the hash slot of a lock.
    fn slot_of(&self, name: &str) -> Option<u16> {
        self.is_cluster()
            .then(|| slots::slot_of(self.encoder.layout.key(name)))
    }

    /// Starts or stops listening for another library's releases of a lock.
    pub(super) fn watch(&self, name: &Name, watched: bool) {
        if let Some(channel) = self.dialect.release_channel(&self.encoder.layout.key(name)) {
            self.subscriber
                .watch(channel, watched.then(|| Watched::Lock(name.clone())));
        }
    }

    /// How long their connection may be silent. A renewal of a short lease can't wait a whole timeout.
    fn patience<'a>(&self, requests: impl Iterator<Item = &'a Request>) -> Duration {
        requests.fold(self.timeout, |least, request| match request.action {
            Action::Renew { patience, .. } => patience.min(least),
            _ => least,
        })
    }

    async fn execute_on(
        &self,
        node: &Arc<Node>,
        requests: &[Request],
        clock: QueueClock,
        terms: Terms,
    ) -> Vec<Outcome> {
        if requests.is_empty() {
            return Vec::new();
        }
        let patience = self.patience(requests.iter());
        let delivery = Delivery {
            terms,
            ..Delivery::plain(patience)
        };
        let plain = self.send(node, requests, clock, delivery);
        // Renewals are batched apart from other requests.
        if self.replicas == 0 || !matches!(requests[0].action, Action::Renew { .. }) {
            return plain.await;
        }
        let replicated = Delivery {
            replicas: self.replicas,
            terms: Terms {
                connection: None,
                ..terms
            },
            ..delivery
        };
        // The plain copy keeps the keys alive while an earlier WAIT blocks the other connection.
        let confirmed = Box::pin(self.send(node, requests, clock, replicated));
        let (plain, confirmed) = tokio::join!(plain, confirmed);
        of_both_copies(plain, confirmed)
    }
}

/// The outcomes of renewals that were sent twice: plainly, and for the replicas to confirm.
pub(crate) fn of_both_copies(plain: Vec<Outcome>, confirmed: Vec<Outcome>) -> Vec<Outcome> {
    let either = |pair| match pair {
        (Outcome::Gone, _) => Outcome::Gone,
        // Only the plain one's connection is known to lead to the primary.
        (stale, _) if stale.fault() == Some(Fault::StalePass) => stale,
        (_, confirmed) => confirmed,
    };
    plain.into_iter().zip(confirmed).map(either).collect()
}
