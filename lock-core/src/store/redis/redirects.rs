//! Getting a script call to the node that has its keys, also while their slot moves.

use std::sync::Arc;

use futures_util::future::join_all;
use redis::{Cmd, Value};

use super::connection::{Delivery, Deployment, Failure, Node};
use super::encode::{QueueClock, Queues};
use super::script::{self, Script};
use super::{Redis, decode, errors};
use crate::model::Name;
use crate::protocol::{Action, Outcome, Request, Severity, StoreError, all_failed, outage_in};
use crate::util::Timestamp;

/// A slot may move on while a call follows it, but nodes that disagree would pass it round for ever.
const MAX_REDIRECTS: usize = 3;

/// The last node that a call went to, and what came of it.
struct Arrival {
    node: Arc<Node>,
    sent: Timestamp,
    reply: Result<Value, Failure>,
}

/// The call did not run, but its requests may run one by one.
struct NotTogether(StoreError);

impl Redis {
    pub(super) fn node_for(&self, name: &str) -> Result<Arc<Node>, StoreError> {
        match &*self.deployment {
            Deployment::Single(node) => Ok(node.clone()),
            Deployment::Cluster(cluster) => cluster.owner_of(&self.encoder.layout.key(name)),
        }
    }

    /// Runs a script about the lock `name`.
    pub(super) async fn run(
        &self,
        script: &Script,
        name: &str,
        call: &Cmd,
    ) -> Result<Value, StoreError> {
        self.run_on(&self.node_for(name)?, script, call).await
    }

    /// Runs a script that gives one reply for each of `names`.
    pub(super) async fn run_for_each(
        &self,
        script: &Script,
        names: &[Name],
        call: &Cmd,
    ) -> Result<Vec<Value>, StoreError> {
        let Some(first) = names.first() else {
            return Ok(Vec::new());
        };
        match self.run(script, first, call).await? {
            Value::Array(replies) if replies.len() == names.len() => Ok(replies),
            _ => Err(errors::garbled()),
        }
    }

    pub(super) async fn run_on(
        &self,
        node: &Arc<Node>,
        script: &Script,
        call: &Cmd,
    ) -> Result<Value, StoreError> {
        self.run_with(node, script, call, Delivery::plain(self.timeout))
            .await
    }

    pub(super) async fn run_with(
        &self,
        node: &Arc<Node>,
        script: &Script,
        call: &Cmd,
        delivery: Delivery,
    ) -> Result<Value, StoreError> {
        let arrival = self.route(node.clone(), script, call, delivery);
        let Arrival { node, reply, .. } = arrival.await;
        reply.map_err(|failure| match self.slot_moving(&failure) {
            Some(NotTogether(error)) => error,
            None => self.learn_from(&node, self.error(&node, failure)),
        })
    }

    /// Runs the requests as one call or, while their slot is split between two nodes, one by one.
    pub(super) async fn send(
        &self,
        node: &Arc<Node>,
        requests: &[Request],
        clock: QueueClock,
        delivery: Delivery,
    ) -> Vec<Outcome> {
        let together = self.send_together(
            node,
            requests,
            clock,
            Queues::under(delivery.terms),
            delivery,
        );
        if let Ok(outcomes) = together.await {
            return outcomes;
        }
        let rounds = requests.chunk_by(|one, next| one.name == next.name);
        let rounds: Vec<_> = rounds
            .map(|round| self.send_singly(node, round, clock, delivery))
            .collect();
        join_all(rounds).await.concat()
    }

    async fn send_singly(
        &self,
        node: &Arc<Node>,
        round: &[Request],
        clock: QueueClock,
        delivery: Delivery,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for request in round {
            // Each could take a whole timeout, so they don't go on after one that may have been lost.
            let last = outcomes.last().and_then(Outcome::error);
            if let Some(error) = last.filter(|error| error.is_retryable() && error.may_have_run) {
                let error = error.clone().before_sending();
                outcomes.extend(all_failed(&round[outcomes.len()..], error));
                break;
            }
            let alone = std::slice::from_ref(request);
            let send = |queues| self.send_together(node, alone, clock, queues, delivery);
            let mut result = send(Queues::under(delivery.terms)).await;
            let needs_no_queue = matches!(
                request.action,
                Action::Release { .. } | Action::Downgrade { .. }
            );
            if result.is_err() && needs_no_queue {
                result = send(Queues::LeftOut).await;
            }
            outcomes.extend(result.unwrap_or_else(|NotTogether(error)| all_failed(alone, error)));
        }
        outcomes
    }

    async fn send_together(
        &self,
        node: &Arc<Node>,
        requests: &[Request],
        clock: QueueClock,
        queues: Queues,
        delivery: Delivery,
    ) -> Result<Vec<Outcome>, NotTogether> {
        let script = script::batch(delivery.terms.is_guarded);
        let call = self.encoder.batch(script, requests, clock, queues);
        let Arrival { node, sent, reply } = self.route(node.clone(), script, &call, delivery).await;
        let breaker = &node.connection(delivery).breaker;
        if let Some(moving) = reply
            .as_ref()
            .err()
            .and_then(|error| self.slot_moving(error))
        {
            breaker.record_success();
            return Err(moving);
        }
        // An ACL that denies one lock refuses the call of all.
        let reply = match reply {
            Err(denial)
                if denial.code() == Some("NOPERM")
                    && requests.windows(2).any(|two| two[0].name != two[1].name) =>
            {
                return Err(NotTogether(node.error(denial)));
            }
            reply => reply,
        };
        let unanswered = matches!(reply, Err(Failure::Other(_)));
        let sort = |failure: Failure| {
            let is_misled = node.dialer.is_proxy() && failure.code() == Some("MOVED");
            let mut error = self.error(&node, failure);
            // A proxy has kept this session with a node that is no longer the primary.
            if is_misled {
                node.dialer.found_demoted();
                error.severity = Severity::Unknown;
            }
            error
        };
        let outcomes = decode::outcomes(requests, reply.map_err(sort));
        self.contention.look_for(&outcomes);

        // A final answer, such as NOPERM for one key, says nothing against the connection.
        breaker.record(sent, &outcomes, |error| {
            !error.is_the_gates() && (unanswered || error.is_retryable())
        });
        if let Some(error) = outage_in(&outcomes) {
            self.learn_from(&node, error.clone());
        }
        Ok(outcomes)
    }

    /// Sends a call to `node`, and on to wherever a Cluster redirects it.
    async fn route(
        &self,
        mut node: Arc<Node>,
        script: &Script,
        call: &Cmd,
        mut delivery: Delivery,
    ) -> Arrival {
        let mut redirects = 0;
        loop {
            // A short lease makes for little patience, and its renewal can't pause for long.
            node.connection(delivery)
                .breaker
                .pause(delivery.patience / 4)
                .await;
            let sent = Timestamp::now();
            let mut reply = node.call(script, call, delivery).await;
            if let (Deployment::Cluster(cluster), Err(Failure::Refused(error))) =
                (&*self.deployment, &reply)
                && let Some((address, slot)) = error.redirect_node()
                && redirects < MAX_REDIRECTS
            {
                node.connection(delivery).breaker.record_success();
                match cluster.redirected(&node, address).await {
                    Ok(next) => {
                        delivery.asking = error.code() == Some("ASK");
                        if !delivery.asking {
                            cluster.record_move(slot, &next);
                        }
                        // A slot's new owner needs a pass of its own. Until then the old one answers for it.
                        if delivery.terms.connection.take().is_some() && !delivery.asking {
                            let reply = Err(Failure::Other(StoreError::stale_pass()));
                            return Arrival { node, sent, reply };
                        }
                        delivery.terms.counts_evictions = false;
                        (node, redirects) = (next, redirects + 1);
                        continue;
                    }
                    Err(error) => reply = Err(Failure::Other(error)),
                }
            }
            return Arrival { node, sent, reply };
        }
    }

    fn error(&self, node: &Node, failure: Failure) -> StoreError {
        errors::with_slot_advice(node.error(failure), self.encoder.layout.is_sharded())
    }

    fn slot_moving(&self, failure: &Failure) -> Option<NotTogether> {
        let Failure::Refused(error) = failure else {
            return None;
        };
        let moving = match error.code()? {
            "MOVED" | "ASK" => self.is_cluster(),
            code => code == "TRYAGAIN",
        };
        let error = || StoreError::transient(format_args!("its hash slot is moving: {error}"));
        moving.then(|| NotTogether(error()))
    }

    /// Looks for another primary, if `error` says that `node` may no longer be one.
    pub(super) fn learn_from(&self, node: &Node, error: StoreError) -> StoreError {
        match &*self.deployment {
            Deployment::Cluster(cluster) if error.is_retryable() => cluster.suspect_change(),
            Deployment::Single(_) if errors::is_from_replica(&error) => node.dialer.found_demoted(),
            _ => {}
        }
        error
    }
}
