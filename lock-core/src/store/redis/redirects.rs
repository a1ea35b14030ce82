//! Getting a script call to the node that has its keys, also while their slot moves.

use std::sync::Arc;

use futures_util::future::join_all;
use redis::{Cmd, Value};

use super::decode;
use super::deployment::Deployment;
use super::encode::{Order, Queues};
use super::link::Failure;
use super::node::{Delivery, Node};
use super::script::{BATCH, Script};
use super::{Redis, fault};
use crate::moment::Moment;
use crate::store::{Action, Fault, Outcome, Request, all_failed};

/// A slot may move on while a call follows it, but nodes that disagree would pass it round for ever.
const MAX_REDIRECTS: usize = 3;

/// The last node that a call went to, and what came of it.
struct Arrival {
    node: Arc<Node>,
    sent: Moment,
    reply: Result<Value, Failure>,
}

/// The call did not run, but its requests may run one by one.
struct NotTogether(Fault);

impl Redis {
    pub(super) fn node_for(&self, name: &str) -> Result<Arc<Node>, Fault> {
        match &self.deployment {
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
    ) -> Result<Value, Fault> {
        let delivery = Delivery::plain(self.timeout);
        let arrival = self.route(self.node_for(name)?, script, call, delivery);
        let Arrival { node, reply, .. } = arrival.await;
        reply.map_err(|failure| match self.slot_moving(&failure) {
            Some(NotTogether(fault)) => fault,
            None => self.learn_from(&node, node.fault(failure)),
        })
    }

    /// Runs the requests as one call or, while their slot is split between two nodes, one by one.
    pub(super) async fn send(
        &self,
        node: &Arc<Node>,
        requests: &[Request],
        order: Order,
        delivery: Delivery,
    ) -> Vec<Outcome> {
        let together = self.send_together(node, requests, order, Queues::Declared, delivery);
        if let Ok(outcomes) = together.await {
            return outcomes;
        }
        let rounds = requests.chunk_by(|one, next| one.name == next.name);
        let rounds: Vec<_> = rounds
            .map(|round| self.send_singly(node, round, order, delivery))
            .collect();
        join_all(rounds).await.concat()
    }

    async fn send_singly(
        &self,
        node: &Arc<Node>,
        round: &[Request],
        order: Order,
        delivery: Delivery,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for request in round {
            let alone = std::slice::from_ref(request);
            let send = |queues| self.send_together(node, alone, order, queues, delivery);
            let mut result = send(Queues::Declared).await;
            if result.is_err() && matches!(request.action, Action::Release { .. }) {
                result = send(Queues::LeftOut).await;
            }
            outcomes.extend(result.unwrap_or_else(|NotTogether(fault)| all_failed(alone, fault)));
        }
        outcomes
    }

    async fn send_together(
        &self,
        node: &Arc<Node>,
        requests: &[Request],
        order: Order,
        queues: Queues,
        delivery: Delivery,
    ) -> Result<Vec<Outcome>, NotTogether> {
        let call = self.encoder.batch(requests, order, queues);
        let Arrival { node, sent, reply } = self.route(node.clone(), &BATCH, &call, delivery).await;
        let breaker = &node.link(delivery).breaker;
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
                return Err(NotTogether(node.fault(denial)));
            }
            reply => reply,
        };
        let unanswered = matches!(reply, Err(Failure::Other(_)));
        let outcomes = decode::outcomes(requests, reply.map_err(|failure| node.fault(failure)));

        // A final answer, such as NOPERM for one key, says nothing against the connection.
        breaker.record(sent, &outcomes, |fault| unanswered || fault.is_passing());
        let mut faults = outcomes.iter().filter_map(Outcome::fault);
        if let Some(fault) = faults.find(|fault| fault.is_passing()) {
            self.learn_from(&node, fault.clone());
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
            node.link(delivery).breaker.pause().await;
            let sent = Moment::now();
            let mut reply = node.call(script, call, delivery).await;
            if let (Deployment::Cluster(cluster), Err(Failure::Refused(error))) =
                (&self.deployment, &reply)
                && let Some((address, slot)) = error.redirect_node()
                && redirects < MAX_REDIRECTS
            {
                node.link(delivery).breaker.record_success();
                match cluster.redirected(&node, address).await {
                    Ok(next) => {
                        delivery.asking = error.code() == Some("ASK");
                        if !delivery.asking {
                            cluster.record_move(slot, &next);
                        }
                        (node, redirects) = (next, redirects + 1);
                        continue;
                    }
                    Err(fault) => reply = Err(Failure::Other(fault)),
                }
            }
            return Arrival { node, sent, reply };
        }
    }

    fn slot_moving(&self, failure: &Failure) -> Option<NotTogether> {
        let Failure::Refused(error) = failure else {
            return None;
        };
        let moving = match error.code()? {
            "MOVED" | "ASK" => matches!(self.deployment, Deployment::Cluster(_)),
            code => code == "TRYAGAIN",
        };
        let fault = || Fault::passing(format_args!("its hash slot is moving: {error}"));
        moving.then(|| NotTogether(fault()))
    }

    /// Looks for another primary, if `fault` says that `node` may no longer be one.
    fn learn_from(&self, node: &Node, fault: Fault) -> Fault {
        match &self.deployment {
            Deployment::Cluster(cluster) if fault.is_passing() => cluster.suspect_change(),
            Deployment::Single(_) if fault::is_from_replica(&fault) => node.dialer.found_demoted(),
            _ => {}
        }
        fault
    }
}
