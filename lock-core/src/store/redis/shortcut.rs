//! What the two quick ways to a primary share: the direct socket, and a pipeline of a Cluster's calls.
//!
//! Both serve only the usual case, in which the gate has nothing to wait for and the script runs. Any
//! other batch is handed back, and takes the usual way.

use redis::Value;

use super::connection::{Failure, Node};
use super::{Redis, decode};
use crate::model::Trust;
use crate::protocol::{Action, Fault, Outcome, Request, StoreError, all_failed, outage_in};
use crate::trust::ConnectionId;
use crate::util::Timestamp;

impl Redis {
    /// The connection of `node`, if shortcuts may be taken to it now.
    pub(super) fn sound_connection(&self, node: &Node) -> Option<ConnectionId> {
        let is_sound = self.replicas == 0 && !node.commands.breaker.is_failing();
        node.commands.id().filter(|_| is_sound)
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

    /// `None` if the requests took and released nothing, and must take the usual way.
    pub(super) fn shortcut_outcomes(
        &self,
        node: &Node,
        requests: &[Request],
        trust: &Trust,
        reply: Result<Value, StoreError>,
    ) -> Option<Vec<Outcome>> {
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
            Err(error) if !error.may_have_run => return None,
            Err(error) => all_failed(requests, error),
            reply => decode::outcomes(requests, reply),
        };
        if needs_a_counter(requests, &outcomes) {
            return None;
        }
        (outcomes.iter_mut()).for_each(|outcome| outcome.set_trust(trust));
        if let Some(error) = outage_in(&outcomes) {
            self.learn_from(node, error.clone());
        }
        Some(outcomes)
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
