//! A simulated server as the real gate sees it.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::{join, join_all};
use redis::{Cmd, Value};

use super::host::sleep;
use super::line::Line;
use super::link::Link;
use super::message::{Answer, Call};
use super::plan::Shape;
use super::stored;
use super::tasks::Role;
use super::view::{View, address_of, range_of_slot, server_at};
use crate::model::LockOptions;
use crate::protocol::{Action, ClientEvent, Fault, Notice, Outcome, OwnerId, Request, StoreError};
use crate::store::gate::{Primary, Terms};
use crate::store::redis::wire::Wire;
use crate::store::redis::{QueueClock, marker, of_both_copies};
use crate::trust::{ConnectionId, Facts, Report, Testimony};
use crate::util::Timestamp;

const BEAT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Endpoint<'a> {
    link: &'a Link,
    pub(super) line: &'a Line,
    /// Set if it carries a batch.
    pub(super) batch: Option<&'a Passage>,
}

/// One batch's way through the gate.
pub(super) struct Passage {
    pub(super) clock: QueueClock,
    /// For the rules: those whose latest grant came from a server that had just forgotten.
    pub(super) too_soon: RefCell<Vec<OwnerId>>,
}

impl<'a> Endpoint<'a> {
    pub(super) fn new(link: &'a Link, line: usize) -> Self {
        Self {
            link,
            line: &link.process.lines[line],
            batch: None,
        }
    }

    /// Runs a script that needs no gate.
    pub(super) async fn run(&self, script: Cmd) -> Result<Value, StoreError> {
        let call = (script.into(), false);
        let answer = self.line.send(self.link, call, None, Duration::MAX).await?;
        Wire::value(answer.value)
    }

    async fn upkeep(
        &self,
        call: Call,
        only_on: Option<ConnectionId>,
    ) -> Result<Answer, StoreError> {
        self.note_detour(call.wait.map_or(Duration::ZERO, |(_, limit)| limit));
        let reply = (self.line).send(self.link, (call, true), only_on, BEAT_PATIENCE);
        let answer = reply.await?;
        let value = Wire::value(answer.value)?;
        Ok(Answer { value, ..answer })
    }

    /// A batch that waits for a beat or a counter may be overtaken, or use up a very short lease. If that
    /// beat waits for a replica in vain, it can also use up a longer one, or a timeout.
    fn note_detour(&self, limit: Duration) {
        if self.batch.is_none() {
            return;
        }
        let (world, plan) = (&self.link.world, &self.link.world.plan);
        let (until, mut excuses) = (
            world.now() + limit + 8 * plan.latency,
            world.excuses.borrow_mut(),
        );
        excuses.allow_overtaking(until);
        let is_brief = |options: &LockOptions| options.first_lease() <= 60 * plan.latency;
        if plan.palette.iter().any(is_brief) {
            excuses.disturb_all(until);
        }
        let leases = plan.palette.iter().map(|options| options.lease);
        let is_tight = leases.fold(plan.timeout, Duration::min) <= BEAT_PATIENCE;
        let (began, owner) = (world.now(), world.clone());
        let excuse = move || {
            if began < owner.missing_until.get()[0] {
                let mut excuses = owner.excuses.borrow_mut();
                if is_tight {
                    excuses.disturb_all(until + owner.plan.recovery());
                }
                excuses.disturb_some(until);
            }
        };
        drop(excuses);
        if !limit.is_zero() {
            excuse();
            // The replica may also die while the call is on its way.
            let way = 4 * plan.latency;
            let again = async move {
                sleep(way).await;
                excuse();
            };
            world.tasks.spawn(&world.backstage, Role::Daemon, again);
        }
    }

    /// Asks `server` about itself, on a connection of its own.
    async fn dial(&self, server: usize, limit: Duration) -> Option<Answer> {
        self.note_detour(limit);
        let session = self.link.world.site.borrow().nodes[server].session;
        let call = Call {
            wants_facts: true,
            ..Call::default()
        };
        let reply = self.link.ask(server, session, call, true);
        let answer = self.link.within(Some(limit), reply).await?.ok()?;
        answer.facts.is_some().then_some(answer)
    }

    async fn vote(&self, voters: Vec<usize>, limit: Duration) -> Testimony {
        let (primary, total) = (self.line.resolve(self.link), voters.len());
        let names_it = async |voter| {
            let answer = self.dial(voter, limit).await;
            answer.is_some_and(|answer| answer.view.owners.contains(&primary))
        };
        let votes = join_all(voters.into_iter().map(names_it)).await;
        let yes = votes.into_iter().filter(|yes| *yes).count();
        Testimony::Votes { yes, total }
    }

    fn view(&self) -> View {
        *self.link.process.view.borrow()
    }

    fn places(&self, server: usize, count: usize) -> Vec<Vec<u8>> {
        let (wire, shape) = (&self.link.process.wire, self.link.world.plan.shape);
        if shape != Shape::Cluster {
            return vec![wire.layout().marker_key()];
        }
        let (run, view) = (
            self.link.world.site.borrow().nodes[server].run_id,
            self.view(),
        );
        let serves = |slot| view.owners[range_of_slot(slot)] == server;
        let count = count * usize::from(view.owners.contains(&server));
        wire.marker_keys(&format!("r{run}"), serves, count)
    }

    /// Sentinels count every replica, and a Cluster those that have not failed. The primaries that could
    /// declare a promoted one failed would also tell of its promotion.
    fn counted_replicas(&self, server: usize) -> usize {
        let (site, shape) = (self.link.world.site.borrow(), self.link.world.plan.shape);
        let is_counted = |replica: &usize| {
            let has_failed = site.nodes[*replica].is_down && !site.truth.owners.contains(replica);
            shape.has_sentinels() || (shape == Shape::Cluster && !has_failed)
        };
        shape.beside(server).into_iter().filter(is_counted).count()
    }

    async fn send_once(
        &self,
        requests: &[Request],
        terms: Terms,
        wait: Option<(usize, Duration)>,
    ) -> Vec<Outcome> {
        let (Link { world, process }, batch) = (self.link, self.batch.expect("a batch"));
        let as_sent = Terms {
            forbids_pushes: terms.forbids_pushes && !world.plan.pushes_in_a_grace,
            ..terms
        };
        let call = Call {
            wait,
            requests: requests.to_vec(),
            ..process.wire.call(requests, batch.clock, as_sent).into()
        };
        let patience = requests.iter().map(|request| match request.action {
            Action::Renew { patience, .. } if wait.is_none() => patience,
            _ => Duration::MAX,
        });
        let (only_on, patience) = (terms.connection.filter(|_| wait.is_none()), patience.min());
        let reply = (self.line).send(self.link, (call, false), only_on, patience.unwrap());
        let reply = reply.await.and_then(|answer| {
            if terms.counts_evictions {
                self.line.evictions.set(answer.evictions);
            }
            let too_soon = &mut *batch.too_soon.borrow_mut();
            too_soon.retain(|owner| requests.iter().all(|request| request.owner != *owner));
            too_soon.extend((requests.iter().map(|one| one.owner)).filter(|_| answer.is_too_soon));
            match wait {
                Some((wanted, _)) if answer.copies < wanted => {
                    Err(StoreError::transient("no replica confirmed it").after_sending())
                }
                _ => Wire::value(answer.value),
            }
        });
        Wire::outcomes(requests, reply)
    }
}

impl Primary for Endpoint<'_> {
    fn address(&self) -> String {
        address_of(self.line.resolve(self.link))
    }

    fn log(&self, event: ClientEvent) {
        let Link { world, process } = self.link;
        let news = match event {
            ClientEvent::Grace { incident, left, .. } => {
                world.count("graces");
                format!("a grace of {left:?} after a {}", incident.name())
            }
            ClientEvent::Unvouched(doubt) => doubt.to_string(),
            _ => return,
        };
        world.note(|| {
            format!(
                "NEWS for p{} of {}: {news}",
                process.host.id,
                self.address()
            )
        });
    }

    fn notify(&self, notice: Notice) {
        self.link.process.notify(notice);
    }

    fn connection(&self) -> Option<ConnectionId> {
        self.line.commands.get().map(|open| open.id)
    }

    fn redial(&self) {
        self.line.disconnect();
    }

    fn slot_of(&self, name: &str) -> Option<u16> {
        (self.link.world.plan.shape == Shape::Cluster).then(|| Wire::slot_of(&stored::key(name)))
    }

    async fn report(&self) -> Result<Option<Report>, StoreError> {
        let (connection, sent) = (
            self.line.open(self.link, &self.line.commands),
            Timestamp::now(),
        );
        let server = connection.server;
        let marker_key = (self.places(server, 1).pop()).ok_or_else(StoreError::stale_pass)?;
        let call = Call {
            wants_facts: true,
            ..marker::call(&marker_key, None).into()
        };
        let answer = self.upkeep(call, Some(connection.id)).await?;
        let (marker, clock) = marker::read(answer.value)?;
        let is_cluster = self.link.world.plan.shape == Shape::Cluster;
        Ok(Some(Report {
            connection: connection.id,
            sent,
            received: Timestamp::now(),
            facts: *answer.facts.expect("a beat asks for them"),
            counted_replicas: self.counted_replicas(server),
            membership: is_cluster.then(|| answer.view.membership(server)),
            marker_key,
            marker,
            elsewhere: Vec::new(),
            clock,
        }))
    }

    async fn ping(&self) {}

    async fn marker_keys(&self, count: usize) -> Result<Vec<Vec<u8>>, StoreError> {
        // A simulated node has only a few ranges of slots.
        Ok(self.places(self.line.index, count.min(16)))
    }

    async fn call_marker(
        &self,
        report: &Report,
        key: &[u8],
        swap: Option<(&str, &str)>,
    ) -> Result<Option<String>, StoreError> {
        let is_new = swap.is_some_and(|(old, _)| old.is_empty());
        let call = Call {
            is_strangers_marker: is_new && self.line.gate.server().is_none(),
            ..marker::call(key, swap).into()
        };
        let answer = self.upkeep(call, Some(report.connection));
        match answer.await {
            Err(moved)
                if moved.fault == Fault::StalePass
                    && self.connection() == Some(report.connection) =>
            {
                Ok(None)
            }
            answer => Ok(Some(marker::read(answer?.value)?.0)),
        }
    }

    async fn was_never_flushed(&self, report: &Report) -> Result<bool, StoreError> {
        let answer = self.upkeep(Call::default(), Some(report.connection));
        Ok(!answer.await?.was_flushed)
    }

    async fn await_replicas(
        &self,
        report: &Report,
        replicas: usize,
        limit: Duration,
    ) -> Option<Facts> {
        let call = Call {
            wait: Some((replicas, limit)),
            wants_facts: true,
            ..marker::call(&report.marker_key, None).into()
        };
        let reply = self.link.within(Some(2 * limit), self.upkeep(call, None));
        let facts = reply.await.and_then(|reply| reply.ok()?.facts);
        if (facts.as_ref()).is_none_or(|facts| facts.run_id != report.facts.run_id) {
            self.line.waits.take();
        }
        facts.map(|facts| *facts)
    }

    async fn testimony(
        &self,
        replicas: &[String],
        limit: Duration,
    ) -> Result<Testimony, StoreError> {
        let plan = &self.link.world.plan;
        self.link.world.count("testimonies");
        if plan.shape == Shape::Cluster {
            return Ok(self.vote(self.view().primaries(), limit).await);
        } else if plan.shape.has_sentinels() {
            return Ok(self.vote(plan.shape.sentinels().collect(), limit).await);
        }
        let facts = async |server, limit| Some(*self.dial(server, limit).await?.facts?);
        // Every other process is behind a gateway, and can't reach the addresses that replicas announce.
        let id = self.link.process.host.id;
        let is_inside = id % 2 == 1 || self.link.world.site.borrow().misled.contains_key(&id);
        let reachable = replicas.iter().filter(|_| is_inside);
        let replicas = join_all(reachable.map(|one| facts(server_at(one), limit)));
        let address = facts(self.line.resolve(self.link), plan.timeout);
        let (address, replicas) = join(address, replicas).await;
        Ok(Testimony::Dials {
            address: address.ok_or_else(|| StoreError::transient("a new connection fails"))?,
            replicas: replicas.into_iter().flatten().collect(),
        })
    }

    async fn grace_left_at(&self, address: &str) -> Option<Duration> {
        let server = Some(server_at(address)).filter(|one| self.view().owners.contains(one))?;
        let peer = Endpoint::new(self.link, server);
        let (gate, limit) = (&peer.line.gate, peer.line.gate.rules().beat() / 2);
        let left = Box::pin(gate.grace_left(&peer));
        self.link.within(Some(limit), left).await?
    }

    async fn send(&self, requests: &[Request], terms: Terms) -> Vec<Outcome> {
        let plan = &self.link.world.plan;
        match requests.first().map(|first| first.action) {
            None => Vec::new(),
            Some(Action::Renew { .. }) if plan.shape.confirms() => {
                let send = |wait| self.send_once(requests, terms, wait);
                let both = join(send(None), send(Some((1, plan.timeout / 2))));
                let (plain, confirmed) = Box::pin(both).await;
                of_both_copies(plain, confirmed)
            }
            _ => self.send_once(requests, terms, None).await,
        }
    }

    fn evictions(&self) -> u64 {
        self.line.evictions.get()
    }

    async fn call_counter(
        &self,
        name: &str,
        connection: ConnectionId,
        value_to_open: Option<&str>,
    ) -> Result<Option<String>, StoreError> {
        let call = marker::counter_call(self.link.process.wire.layout(), name, value_to_open);
        marker::read_counter(self.upkeep(call.into(), Some(connection)).await?.value)
    }
}
