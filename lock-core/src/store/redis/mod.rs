//! The store on one Redis deployment: a server, a Sentinel service or a Cluster.

pub(crate) mod cluster;
pub(crate) mod dial;
mod direct;
mod fault;
mod inspect;
pub(crate) mod layout;
mod link;
pub(crate) mod script;
mod sentinel;
mod subscriber;
#[cfg(feature = "tls")]
mod tls;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, Value};
use tokio::task::JoinSet;

use self::dial::{Dialer, Resend};
pub(crate) use self::direct::{Direct, Fate, Receipt};
use self::layout::Layout;
pub(crate) use self::layout::Shard;
use self::link::{Failure, Link, Message};
pub(crate) use self::script::Order;
use self::script::{BATCH, Encoder, Queues, Script};
use self::subscriber::Subscriber;
use super::address::Target;
use super::{Action, Fault, Notices, Outcome, Request, all_failed};
use crate::error::Result;
use crate::locked;
use crate::name::Name;
use crate::settings::Settings;

/// This host's name, without the characters that separate the parts of an id.
pub(super) fn host_name() -> String {
    gethostname::gethostname()
        .to_string_lossy()
        .replace(|c: char| c == ':' || c.is_whitespace(), "-")
}

pub(super) fn new_client_id() -> String {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{}:{}:{:016x}", host_name(), std::process::id(), high ^ low)
}

pub(crate) struct Redis {
    dialer: Arc<Dialer>,
    encoder: Arc<Encoder>,
    subscriber: Arc<Subscriber>,
    timeout: Duration,
    replicas: u32,
    /// Never resends, so that a reply is known to be for the only send.
    commands: Link,
    /// Follows a Cluster's redirects.
    redirects: Link,
    /// For WAIT, which blocks its connection.
    confirmations: Link,
    direct: Option<Direct>,

    tasks: Mutex<JoinSet<()>>,
}

impl Redis {
    /// Starts the background tasks. Command connections open on first use.
    pub(super) fn start(
        target: Target,
        settings: &Settings,
        client: &str,
        notices: Notices,
    ) -> Result<Arc<Self>> {
        let dialer = Arc::new(Dialer::new(target, settings)?);
        let cluster = matches!(*dialer, Dialer::Cluster(_));
        let layout = Layout::new(settings.prefix(), cluster || settings.sharded_endpoint)?;
        let subscriber = Arc::new(Subscriber::new(layout.channel_start() + client, notices));
        let encoder = Arc::new(Encoder::new(layout, client, settings.redisson));

        let mut tasks = JoinSet::new();
        tasks.spawn(listen(
            dialer.clone(),
            subscriber.clone(),
            encoder.clone(),
            settings.redisson,
        ));
        let link = |resend| Link::new(&dialer, resend, settings.timeout);
        Ok(Arc::new(Self {
            commands: link(Resend::Never),
            redirects: link(Resend::Freely),
            confirmations: link(Resend::Freely),
            direct: match &*dialer {
                Dialer::Server(server, _) if settings.replicas == 0 => {
                    Direct::new(server, &encoder, settings.timeout)
                }
                _ => None,
            },
            timeout: settings.timeout,
            replicas: settings.replicas,

            tasks: Mutex::new(tasks),
            dialer,
            encoder,
            subscriber,
        }))
    }

    /// Connects, loads the scripts and proves that they can run.
    pub(super) async fn check(&self) -> Result<(), Fault> {
        if let Dialer::Sentinel(sentinels) = &*self.dialer {
            sentinels.consult().await;
        }
        // Something small comes first: a server that wants a password hangs up on a long command.
        match self
            .commands
            .send(Message::One(&redis::cmd("TIME")), self.timeout)
            .await
        {
            Err(failure) if matches!(failure.code(), None | Some("NOAUTH")) => {
                return Err(self.fault(failure));
            }
            _ => {}
        }
        let load = async |script: &Script| {
            self.command(redis::cmd("SCRIPT").arg("LOAD").arg(script.text))
                .await
        };
        let loads = join_all(script::scripts().map(load));
        let empty_batch = self.encoder.batch(&[], Order::Arrival, Queues::Declared);
        let memory = async { self.command(redis::cmd("INFO").arg("memory")).await };
        // Only the call must succeed: an ACL may deny the others, or a Cluster node be down.
        let (_, memory, call) = tokio::join!(biased; loads, memory, self.run(&BATCH, &empty_batch));
        call?;
        if let Some(policy) = memory.ok().as_ref().and_then(eviction_policy) {
            let server = self.dialer.address();
            tracing::warn!(target: "lock_core", server, policy, "Redis may evict held locks; set maxmemory-policy to noeviction");
        }
        self.subscriber.first_attempt().await;
        Ok(())
    }

    /// Ends the background tasks and closes the connections.
    pub(crate) fn disconnect(&self) {
        locked(&self.tasks).abort_all();
        for link in [&self.commands, &self.redirects, &self.confirmations] {
            link.disconnect();
        }
    }

    pub(super) fn address(&self) -> String {
        self.dialer.address()
    }

    pub(super) fn waits_for_replicas(&self) -> bool {
        self.replicas > 0
    }

    pub(super) fn shard_of(&self, name: &str) -> Shard {
        self.encoder.layout.shard_of(name)
    }

    pub(super) fn direct(&self) -> Option<&Direct> {
        self.direct.as_ref()
    }

    /// Starts or stops listening for Redisson's releases of a lock.
    pub(crate) fn watch(&self, name: Name, watched: bool) {
        self.subscriber.watch(
            self.encoder.layout.redisson_channel(&name),
            watched.then_some(name),
        );
    }

    pub(super) async fn execute(&self, requests: &[Request], order: Order) -> Vec<Outcome> {
        // Renewals are batched apart from other requests.
        let patience = requests.iter().filter_map(|request| match request.action {
            Action::Renew { patience, .. } => Some(patience.min(self.timeout)),
            _ => None,
        });
        let patience = patience.min();
        let plain = self.execute_plain(requests, order, patience.unwrap_or(self.timeout));
        let Some(patience) = patience.filter(|_| self.waits_for_replicas()) else {
            return plain.await;
        };
        // The plain copy keeps the keys alive while an earlier WAIT blocks the other connection.
        let (plain, confirmed) = tokio::join!(plain, self.execute_replicated(requests, patience));
        let either = |pair| match pair {
            (Outcome::Gone, _) => Outcome::Gone,
            (_, confirmed) => confirmed,
        };
        plain.into_iter().zip(confirmed).map(either).collect()
    }

    async fn execute_plain(
        &self,
        requests: &[Request],
        order: Order,
        patience: Duration,
    ) -> Vec<Outcome> {
        let call = self.encoder.batch(requests, order, Queues::Declared);
        let mut reply = self.call(&self.commands, &BATCH, &call, patience).await;
        if reply
            .as_ref()
            .is_err_and(|failure| failure.code() == Some("MOVED") && self.is_redirect(failure))
        {
            // The Cluster client has looked up the slot's new owner.
            reply = self.call(&self.commands, &BATCH, &call, patience).await;
        }
        // An ACL that denies one lock refuses the call of all.
        let one_may_be_denied = |failure: &Failure| {
            failure.code() == Some("NOPERM")
                && requests.windows(2).any(|two| two[0].name != two[1].name)
        };
        let outcomes = match reply {
            Err(failure) if self.is_redirect(&failure) || one_may_be_denied(&failure) => {
                let rounds = requests.chunk_by(|one, next| one.name == next.name);
                let rounds: Vec<_> = rounds
                    .map(|round| self.execute_redirected_round(round, order))
                    .collect();
                join_all(rounds).await.concat()
            }
            reply => script::outcomes(requests, reply.map_err(|failure| self.fault(failure))),
        };
        if outcomes.iter().any(Outcome::is_from_replica) {
            self.dialer.found_demoted();
        }
        outcomes
    }

    async fn execute_redirected_round(&self, round: &[Request], order: Order) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for request in round {
            outcomes.push(self.execute_redirected(request, order).await);
        }
        outcomes
    }

    /// Runs one request whose slot has moved or is moving.
    async fn execute_redirected(&self, request: &Request, order: Order) -> Outcome {
        let alone = std::slice::from_ref(request);
        let releases = matches!(request.action, Action::Release { .. });
        let call = self.encoder.batch(alone, order, Queues::Declared);
        let mut reply = self
            .call(&self.redirects, &BATCH, &call, self.timeout)
            .await;
        if releases
            && reply
                .as_ref()
                .is_err_and(|failure| self.is_redirect(failure))
        {
            let call = self.encoder.batch(alone, order, Queues::LeftOut);
            reply = self
                .call(&self.redirects, &BATCH, &call, self.timeout)
                .await;
        }
        // This link may have sent it twice, so a key that is gone proves nothing to a release.
        match script::outcomes(
            alone,
            reply.map_err(|failure| self.fault(failure).after_sending()),
        )
        .pop()
        {
            Some(Outcome::Gone) if releases => Outcome::Done,
            outcome => outcome.unwrap_or_else(|| Outcome::Failed(fault::garbled())),
        }
    }

    /// Runs renewals, and counts them only once enough replicas have them.
    async fn execute_replicated(&self, requests: &[Request], patience: Duration) -> Vec<Outcome> {
        // Up to half the lease, and soon enough to be answered within the timeout.
        let wait = (patience * 2).min(self.timeout / 2);
        let send = async |call: Cmd| {
            // WAIT counts the writes of its own connection only.
            let mut pipeline = redis::pipe();
            pipeline
                .add_command(call)
                .cmd("WAIT")
                .arg(self.replicas)
                .arg(script::millis(wait));
            self.confirmations
                .send(Message::Several(&pipeline), wait + patience)
                .await
        };
        let call = self
            .encoder
            .batch(requests, Order::Arrival, Queues::Declared);
        let mut reply = send(call.clone()).await;
        if is_no_script(&reply) {
            reply = send(script::with_text(&BATCH, &call)).await;
        }
        let replies = reply.map_err(|failure| self.fault(failure));
        match replies
            .and_then(|replies| redis::from_redis_value(replies).map_err(|_| fault::garbled()))
        {
            Ok((reply, acknowledged)) if self.replicas <= acknowledged => {
                script::outcomes(requests, Ok(reply))
            }
            Ok((_, acknowledged)) => {
                let (at, wanted) = (self.dialer.address(), self.replicas);
                all_failed(
                    requests,
                    Fault::passing(format_args!(
                        "{at}: {acknowledged} of {wanted} replicas confirmed it in time"
                    )),
                )
            }
            Err(fault) => all_failed(requests, fault),
        }
    }

    /// Runs a script for which a second send does no harm.
    async fn run(&self, script: &Script, call: &Cmd) -> Result<Value, Fault> {
        let mut reply = self.call(&self.commands, script, call, self.timeout).await;
        if reply
            .as_ref()
            .is_err_and(|failure| self.is_redirect(failure))
        {
            reply = self.call(&self.redirects, script, call, self.timeout).await;
        }
        reply.map_err(|failure| self.fault(failure))
    }

    async fn call(
        &self,
        link: &Link,
        script: &Script,
        call: &Cmd,
        patience: Duration,
    ) -> Result<Value, Failure> {
        let reply = link.send(Message::One(call), patience).await;
        if is_no_script(&reply) {
            return link
                .send(Message::One(&script::with_text(script, call)), patience)
                .await;
        }
        reply
    }

    pub(crate) async fn command(&self, command: &Cmd) -> Result<Value, Fault> {
        self.commands
            .send(Message::One(command), self.timeout)
            .await
            .map_err(|failure| self.fault(failure))
    }

    fn is_redirect(&self, failure: &Failure) -> bool {
        match failure.code() {
            Some("MOVED" | "ASK") => matches!(*self.dialer, Dialer::Cluster(_)),
            code => code == Some("TRYAGAIN"),
        }
    }

    fn fault(&self, failure: Failure) -> Fault {
        let redirect = self.is_redirect(&failure);
        match failure {
            Failure::Refused(error) if redirect => {
                Fault::passing(format_args!("its hash slot is moving: {error}"))
            }
            Failure::Refused(error) => fault::of(&error, &self.dialer.address()),
            Failure::Other(fault) => fault,
        }
    }
}

async fn listen(
    dialer: Arc<Dialer>,
    subscriber: Arc<Subscriber>,
    encoder: Arc<Encoder>,
    redisson: bool,
) {
    let deployment = async {
        match &*dialer {
            Dialer::Sentinel(sentinels) => sentinels.follow().await,
            Dialer::Cluster(cluster) if redisson => subscriber.listen_sharded(cluster).await,
            _ => {}
        }
    };
    tokio::join!(deployment, subscriber.listen(&dialer, &encoder.layout));
}

fn is_no_script(reply: &Result<Value, Failure>) -> bool {
    reply
        .as_ref()
        .is_err_and(|failure| failure.code() == Some("NOSCRIPT"))
}

/// The policy of a server that can evict keys. A Cluster answers INFO with a map of its nodes.
fn eviction_policy(memory: &Value) -> Option<String> {
    if let Value::Map(nodes) = memory {
        return nodes.iter().find_map(|(_, memory)| eviction_policy(memory));
    }
    let memory: redis::InfoDict = redis::from_redis_value_ref(memory).ok()?;
    let policy: String = memory.get("maxmemory_policy")?;
    (memory.get::<u64>("maxmemory")? > 0 && policy != "noeviction").then_some(policy)
}
