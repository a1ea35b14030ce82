//! What the two quick ways to a primary share: the direct socket, and a pipeline of a Cluster's calls.
//!
//! Both serve only the usual case, in which the gate has nothing to wait for and the script runs. Any
//! other batch is handed back, and takes the usual way.

use redis::Value;

use super::connection::{Failure, Node, Values, resp::Commands};
use super::encode::{QueueClock, Queues};
use super::{Redis, decode, script};
use crate::model::Trust;
use crate::protocol::{Action, Batch, Fault, Outcome, Request, StoreError, all_failed, outage_in};
use crate::trust::ConnectionId;
use crate::util::Timestamp;

/// What became of a batch that took a shortcut.
pub(crate) enum Reply {
    Answered(Vec<Outcome>),
    /// It took and released nothing, and must take the usual way.
    Returned,
    /// It is a release that has freed its lock. It must take the usual way too, to wake the queue.
    Awaited,
}

impl Redis {
    /// The connection of `node`, and the trust for what it confirms of the lock `name`, if a shortcut
    /// may be taken now.
    pub(super) fn shortcut_to(
        &self,
        node: &Node,
        name: &str,
        now: Timestamp,
    ) -> Option<(ConnectionId, Trust)> {
        let is_sound = self.replicas == 0 && !node.commands.breaker.is_failing();
        let connection = node.commands.id().filter(|_| is_sound)?;
        let trust = self.trust_at_once(node, Some(connection), name, now)?;
        Some((connection, trust))
    }

    /// The trust for whatever `node` confirms of the lock `name`, if a grant of it would count now.
    pub(super) fn trust_at_once(
        &self,
        node: &Node,
        connection: Option<ConnectionId>,
        name: &str,
        now: Timestamp,
    ) -> Option<Trust> {
        node.gate.trust_at_once(now, connection, self.slot_of(name))
    }

    /// Adds the batch's script call, or the two commands of a bare release.
    pub(super) fn add_commands(
        &self,
        commands: &mut impl Commands,
        (batch, trust): (&Batch, &Trust),
        queues: Queues,
    ) {
        if let [request] = &batch.requests[..]
            && let Some(token) = self.encoder.plain_release(request)
            && !self.contention.is_recent(batch.sent)
            // A proxy may hang up on all but script calls.
            && !self.is_proxy()
        {
            self.encoder.add_bare_release(commands, request, token);
        } else {
            let (script, clock) = (script::batch(trust.server().is_some()), QueueClock::Server);
            commands.add(|write| {
                (self.encoder).write_batch(script, &batch.requests, clock, queues, write)
            });
        }
    }

    pub(super) fn read_reply(
        &self,
        node: &Node,
        requests: &[Request],
        trust: &Trust,
        values: Result<Values, StoreError>,
    ) -> Reply {
        let reply = match values {
            Ok((Value::Int(1), Some(Value::Int(0)))) => {
                return Reply::Answered(vec![Outcome::Done]);
            }
            Ok((Value::Int(1), Some(_))) => {
                self.contention.record();
                return Reply::Awaited;
            }
            // A placeholder may have taken the field's place.
            Ok((Value::Int(_), Some(_))) => return Reply::Returned,
            values => values.map(|(reply, _)| reply),
        };
        let reply = reply.and_then(|reply| {
            reply
                .extract_error()
                .map_err(|refusal| match refusal.code() {
                    Some(code) if self.is_routine(code) => StoreError::stale_pass(),
                    _ => node.error(Failure::Refused(refusal)),
                })
        });
        let mut outcomes = match reply {
            // The usual way knows what to do about a refusal, but must not take a second run for the first.
            Err(error) if !error.may_have_run => return Reply::Returned,
            Err(error) => all_failed(requests, error),
            reply => decode::outcomes(requests, reply),
        };
        if needs_a_counter(requests, &outcomes) {
            return Reply::Returned;
        }
        (outcomes.iter_mut()).for_each(|outcome| outcome.set_trust(trust));
        if let Some(error) = outage_in(&outcomes) {
            self.learn_from(node, error.clone());
        }
        self.contention.look_for(&outcomes);
        Reply::Answered(outcomes)
    }

    /// Whether a refusal with this code only asks for the call once more: in full, or at another node.
    pub(super) fn is_routine(&self, code: &str) -> bool {
        code == "NOSCRIPT" || (matches!(code, "MOVED" | "ASK") && self.is_cluster())
    }
}

/// Whether the requests met no token counter, which the gate makes, and would all be answered alike
/// a second time.
fn needs_a_counter(requests: &[Request], outcomes: &[Outcome]) -> bool {
    let met_none = |outcome: &Outcome| outcome.fault() == Some(Fault::NewCounter);
    let can_repeat = |(request, outcome): (&Request, &Outcome)| match outcome {
        Outcome::Busy(_) | Outcome::Gone => true,
        Outcome::Done => matches!(request.action, Action::Join { .. }),
        outcome => met_none(outcome),
    };
    outcomes.iter().any(met_none) && requests.iter().zip(outcomes).all(can_repeat)
}
