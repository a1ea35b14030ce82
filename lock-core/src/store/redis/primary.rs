//! A node as its gate sees it: the commands behind each step of a beat.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use redis::{Cmd, Value};

use super::connection::{
    Cluster, Delivery, Deployment, Dialer, Failure, Message, Node, Server, says_replica,
};
use super::encode::{QueueClock, millis};
use super::script::{COUNTER, MARKER, with_text};
use super::slots::slot_of;
use super::{Redis, errors, info, marker};
use crate::protocol::{ClientEvent, Fault, Notice, Outcome, Request, Severity, StoreError};
use crate::store::gate::{Primary, Terms};
use crate::trust::{ConnectionId, Facts, Report, Testimony};
use crate::util::Timestamp;

/// A marker whose slot is migrating moves to the node's next slot, which may be migrating too.
const MARKER_SLOTS: usize = 3;

pub(super) struct RedisPrimary<'a> {
    pub(super) redis: &'a Redis,
    pub(super) node: Arc<Node>,
    pub(super) clock: QueueClock,
}

impl Redis {
    pub(super) fn primary(&self, node: &Arc<Node>) -> RedisPrimary<'_> {
        RedisPrimary {
            redis: self,
            node: node.clone(),
            clock: QueueClock::Server,
        }
    }
}

/// What a user without `INFO` is told.
pub(super) fn info_denied(node: &Node) -> StoreError {
    let text = "the user may not run INFO, which shows whether the server has restarted or failed over; \
        add +info to its ACL, or do without that protection by grace=0 in the URL";
    StoreError::new(Severity::Rejected, text).at(node.dialer.address())
}

impl RedisPrimary<'_> {
    fn cluster(&self) -> Option<&Cluster> {
        match &*self.redis.deployment {
            Deployment::Cluster(cluster) => Some(cluster),
            Deployment::Single(_) => None,
        }
    }

    /// A beat that is silent for as long as the next takes to be due gets that one a new connection.
    fn delivery(&self, connection: ConnectionId) -> Delivery {
        let patience = self.redis.timeout.min(Duration::from_secs(1));
        Delivery {
            terms: Terms {
                connection: Some(connection),
                ..Terms::default()
            },
            ..Delivery::plain(patience)
        }
    }

    fn error(&self, failure: Failure) -> StoreError {
        self.redis.learn_from(&self.node, self.node.error(failure))
    }

    async fn ask(
        &self,
        connection: ConnectionId,
        commands: &[&Cmd],
    ) -> Result<Vec<Value>, Failure> {
        let mut pipeline = redis::pipe();
        for command in commands {
            pipeline.add_command((*command).clone());
        }
        let (message, patience) = (
            Message::Pipeline(&pipeline),
            self.delivery(connection).patience,
        );
        let replies = self.node.commands.send(message, patience, Some(connection));
        Ok(replies.await?.into_sequence().unwrap_or_default())
    }

    /// The places for the marker, best first. In a Cluster its name has the node's `run_id`, so that
    /// the marker of another node can share its slot.
    async fn places(&self, count: usize) -> Result<Vec<Vec<u8>>, Failure> {
        let layout = &self.redis.encoder.layout;
        let Some(cluster) = self.cluster() else {
            return Ok(vec![layout.marker_key()]);
        };
        let run_id = self.node.commands.run_id().await.map_err(Failure::Other)?;
        let run_id = run_id.unwrap_or_default();
        let keys = layout.marker_keys(&run_id, |slot| cluster.is_served_by(slot, &self.node));
        Ok(keys.take(count).collect())
    }

    async fn report_once(&self) -> Result<Option<Report>, Failure> {
        let connection = self.node.commands.open().await.map_err(Failure::Other)?;
        let mut failure = Failure::Other(StoreError::transient("it serves no hash slot of ours"));
        for key in self.places(MARKER_SLOTS).await? {
            failure = match self.report_with(connection, key).await {
                Err(moving) if matches!(moving.code(), Some("ASK" | "MOVED" | "TRYAGAIN")) => {
                    moving
                }
                result => return result,
            };
        }
        Err(match self.cluster() {
            Some(_) => Failure::Other(StoreError::stale_pass().at(self.address())),
            None => failure,
        })
    }

    async fn report_with(
        &self,
        connection: ConnectionId,
        marker_key: Vec<u8>,
    ) -> Result<Option<Report>, Failure> {
        let (info, mut slots) = (redis::cmd("INFO"), redis::cmd("CLUSTER"));
        let slots = self.cluster().map(|_| &*slots.arg("SLOTS"));
        let ask = async |call: &Cmd| {
            let commands = Vec::from_iter([&info, call].into_iter().chain(slots));
            self.ask(connection, &commands).await
        };
        let (sent, call) = (Timestamp::now(), marker::call(&marker_key, None));
        let replies = match ask(&call).await {
            Err(failure) if failure.code() == Some("NOSCRIPT") => {
                ask(&with_text(&MARKER, &call)).await
            }
            replies => replies,
        };
        let received = Timestamp::now();
        let mut replies = match replies {
            Err(refusal @ Failure::Refused(_)) => return self.blame(connection, refusal).await,
            replies => replies?.into_iter(),
        };
        let Some(facts) = replies.next().as_ref().and_then(info::facts) else {
            return Ok(None);
        };
        if facts.is_replica {
            self.node.dialer.found_demoted();
            return Err(Failure::Other(errors::replica().at(self.address())));
        }
        let stored = marker::read(replies.next().unwrap_or(Value::Nil));
        let (marker, clock) = stored.map_err(Failure::Other)?;
        let (membership, counted_replicas) = match (self.cluster(), &*self.node.dialer) {
            (Some(cluster), _) => {
                let slots = replies.next().unwrap_or(Value::Nil);
                let seen = cluster.membership(&self.node, slots).await;
                let (mut membership, replicas) = seen.map_err(Failure::Other)?;
                if !self.redis.encoder.layout.spreads() {
                    // The moves of other slots don't concern it.
                    let slot = slot_of(&marker_key);
                    membership.slots.retain(|slots| slots.contains(&slot));
                    membership.slots.fill(slot..=slot);
                }
                (Some(membership), replicas)
            }
            (None, Dialer::Sentinel(sentinels)) => (None, sentinels.replicas()),
            (None, Dialer::Fixed(..)) => (None, 0),
        };
        Ok(Some(Report {
            connection,
            sent,
            received,
            facts,
            counted_replicas,
            membership,
            marker_key,
            marker,
            elsewhere: Vec::new(),
            clock,
        }))
    }

    /// A pipeline's error doesn't say whose it is. If it is INFO's, the server may just lack that.
    async fn blame(
        &self,
        connection: ConnectionId,
        refusal: Failure,
    ) -> Result<Option<Report>, Failure> {
        match self.ask(connection, &[&redis::cmd("INFO")]).await {
            Err(denial) if denial.code() == Some("NOPERM") => {
                Err(Failure::Other(info_denied(&self.node)))
            }
            Err(Failure::Refused(error))
                if errors::plain(&error).fault == Fault::UnknownCommand =>
            {
                Ok(None)
            }
            _ => Err(refusal),
        }
    }

    /// Who answers a new connection to `server`.
    async fn dial(server: Result<Server, StoreError>) -> Result<Facts, StoreError> {
        let server = server?;
        let mut connection = server.connect().await?.connection;
        let info = redis::cmd("INFO");
        let reply = server.within(info.query_async(&mut connection)).await?;
        info::facts(&reply).ok_or_else(errors::garbled)
    }

    async fn dials(&self, replicas: &[String], limit: Duration) -> Result<Testimony, StoreError> {
        let server = &self.node.dialer.server().await?;
        let ask = async |address: &String| {
            let (host, port) = address.rsplit_once(':')?;
            let answer = Self::dial(server.at(host, port.parse().ok()?));
            tokio::time::timeout(limit, answer).await.ok()?.ok()
        };
        let replicas = join_all(Vec::from_iter(replicas.iter().map(ask)));
        let (address, replicas) = join(Self::dial(Ok(server.clone())), replicas).await;
        Ok(Testimony::Dials {
            address: address?,
            replicas: replicas.into_iter().flatten().collect(),
        })
    }
}

impl Primary for RedisPrimary<'_> {
    fn address(&self) -> String {
        self.node.dialer.address()
    }

    fn log(&self, event: ClientEvent) {
        (self.redis.log)(event);
    }

    fn notify(&self, notice: Notice) {
        // It fails only once the client has stopped.
        let _ = self.redis.notices.send(notice);
    }

    fn connection(&self) -> Option<ConnectionId> {
        self.node.commands.id()
    }

    fn redial(&self) {
        self.node.dialer.found_demoted();
    }

    fn slot_of(&self, name: &str) -> Option<u16> {
        self.redis.slot_of(name)
    }

    async fn report(&self) -> Result<Option<Report>, StoreError> {
        let (commands, sent) = (&self.node.commands, Timestamp::now());
        let mut report = self.report_once().await;
        // The connection had closed unnoticed.
        if matches!(&report, Err(Failure::Other(error)) if error.fault == Fault::StalePass) {
            report = self.report_once().await;
        }
        let was_answered = !matches!(report, Err(Failure::Other(_)));
        let report = report.map_err(|failure| self.error(failure));
        match &report {
            Err(error) if !was_answered || error.is_retryable() => {
                commands.breaker.record_failure(sent, error);
            }
            Err(_) => {}
            Ok(_) => commands.breaker.record_success(),
        }
        report
    }

    async fn ping(&self) {
        let Some(connection) = self.connection() else {
            return;
        };
        // A proxy may hang up on all but script calls. Any reply shows that it is there.
        if self.node.dialer.is_proxy() {
            let mut call = redis::cmd("EVALSHA");
            let key = self.redis.encoder.layout.probe_key(self.redis.shard_of(""));
            call.arg(("0".repeat(40), 1, key));
            _ = (self.ask(connection, &[&call]).await).map_err(|failure| self.error(failure));
        } else if let Ok(hello) = self.ask(connection, &[&redis::cmd("HELLO")]).await
            && hello.into_iter().any(says_replica)
        {
            self.node.dialer.found_demoted();
        }
    }

    async fn marker_keys(&self, count: usize) -> Result<Vec<Vec<u8>>, StoreError> {
        let keys = self.places(count).await;
        keys.map_err(|failure| self.error(failure))
    }

    async fn call_marker(
        &self,
        report: &Report,
        key: &[u8],
        swap: Option<(&str, &str)>,
    ) -> Result<Option<String>, StoreError> {
        let (call, delivery) = (marker::call(key, swap), self.delivery(report.connection));
        match self.node.call(&MARKER, &call, delivery).await {
            Err(moving) if matches!(moving.code(), Some("ASK" | "MOVED")) => Ok(None),
            Err(failure) => Err(self.error(failure)),
            Ok(reply) => Ok(Some(marker::read(reply)?.0)),
        }
    }

    async fn was_never_flushed(&self, report: &Report) -> Result<bool, StoreError> {
        let mut info = redis::cmd("INFO");
        info.arg("commandstats");
        match self.ask(report.connection, &[&info]).await {
            Ok(replies) => Ok(replies.first().is_some_and(info::rules_out_a_flush)),
            Err(Failure::Refused(_)) => Ok(false),
            Err(failure) => Err(self.error(failure)),
        }
    }

    async fn await_replicas(
        &self,
        report: &Report,
        replicas: usize,
        limit: Duration,
    ) -> Option<Facts> {
        // WAIT has the replicas acknowledge at once, but only after a write of its own connection.
        let mut commands = redis::pipe();
        commands.add_command(marker::call(&report.marker_key, None));
        commands.cmd("WAIT").arg((replicas, millis(limit)));
        commands.cmd("INFO");
        let message = Message::Pipeline(&commands);
        let replies = self
            .node
            .acknowledgements
            .send(message, self.redis.timeout, None);
        let replies = tokio::time::timeout(2 * limit, replies).await;
        let facts = match replies {
            Ok(Ok(replies)) => info::facts(replies.as_sequence()?.last()?),
            Ok(Err(_)) => return None,
            // A slow dial must be left to finish.
            Err(_) if self.node.acknowledgements.id().is_none() => return None,
            Err(_) => None,
        };
        if facts
            .as_ref()
            .is_none_or(|facts| facts.run_id != report.facts.run_id)
        {
            self.node.acknowledgements.disconnect();
        }
        facts
    }

    async fn testimony(
        &self,
        replicas: &[String],
        limit: Duration,
    ) -> Result<Testimony, StoreError> {
        let (yes, total) = match (self.cluster(), &*self.node.dialer) {
            (Some(cluster), _) => cluster.vote(&self.node, limit).await,
            (None, Dialer::Sentinel(sentinels)) => sentinels.vote(limit).await,
            (None, Dialer::Fixed(..)) => return self.dials(replicas, limit).await,
        };
        Ok(Testimony::Votes { yes, total })
    }

    async fn grace_left_at(&self, address: &str) -> Option<Duration> {
        let node = self.cluster()?.announced_primary(address)?;
        let peer = self.redis.primary(&node);
        let limit = node.gate.rules().beat() / 2;
        let left = tokio::time::timeout(limit, Box::pin(node.gate.grace_left(&peer)));
        left.await.ok()?
    }

    async fn send(&self, requests: &[Request], terms: Terms) -> Vec<Outcome> {
        (self
            .redis
            .execute_on(&self.node, requests, self.clock, terms))
        .await
    }

    fn evictions(&self) -> u64 {
        self.node.evictions()
    }

    async fn call_counter(
        &self,
        name: &str,
        connection: ConnectionId,
        value_to_open: Option<&str>,
    ) -> Result<Option<String>, StoreError> {
        let call = marker::counter_call(&self.redis.encoder.layout, name, value_to_open);
        let delivery = self.delivery(connection);
        marker::read_counter(
            self.redis
                .run_with(&self.node, &COUNTER, &call, delivery)
                .await?,
        )
    }
}
