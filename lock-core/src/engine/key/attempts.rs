//! Zero waits: each is one attempt that never queues, and a crowd of them shares its refusals.

use super::registration::Stage;
use super::waiter::{Refusal, Waiter};
use crate::engine::backlog::MAX_PER_ROUND;
use crate::engine::context::Context;
use crate::model::Kind;
use crate::protocol::{Action, Outcome, Queueing, Request, WaiterId};
use crate::util::{IdMap, Timestamp};

/// Of two exclusive attempts one is refused, and the others can share that answer.
const EXCLUSIVE_PER_ROUND: usize = 2;

pub(super) type Attempts = IdMap<WaiterId, Waiter>;

fn is_unsent(waiter: &Waiter) -> bool {
    waiter.registration().stage() == Stage::Idle
}

fn queueing(waiter: &Waiter) -> Queueing {
    match &waiter.request().resumes {
        Some(resumption) => Queueing::Resume(resumption.hold),
        None if waiter.options().fair => Queueing::GiveWay,
        None => Queueing::Skip,
    }
}

pub(super) fn has_work(attempts: &Attempts) -> bool {
    // Most often the newest decides it.
    attempts.last().is_some_and(is_unsent) || attempts.values().any(is_unsent)
}

pub(super) fn take_requests(attempts: &mut Attempts, cx: &Context, round: &mut Vec<Request>) {
    let mut exclusive = 0;
    let unsent = attempts.values_mut().filter(|waiter| is_unsent(waiter));
    let chosen = unsent.filter(|waiter| {
        exclusive += usize::from(waiter.options().claim.kind == Kind::Exclusive);
        waiter.options().claim.kind != Kind::Exclusive || exclusive <= EXCLUSIVE_PER_ROUND
    });
    round.extend(
        chosen
            .take(MAX_PER_ROUND)
            .map(|waiter| waiter.ask(cx, 1, queueing(waiter))),
    );
}

/// If `request` was refused: those who would have asked the same when it was `sent`, and their answer.
pub(super) fn sharing_refusal(
    attempts: &Attempts,
    request: &Request,
    sent: Timestamp,
    outcome: &Outcome,
) -> Option<(Vec<WaiterId>, Refusal)> {
    let Action::Acquire {
        queueing: asked @ (Queueing::Skip | Queueing::GiveWay),
        ..
    } = request.action
    else {
        return None;
    };
    let refusal = match outcome {
        Outcome::Busy(busy) => Refusal::Busy(busy.obstacle()),
        outcome => Refusal::Failed(outcome.error()?.clone()),
    };
    let earlier = attempts
        .values()
        .take_while(|waiter| waiter.arrived() < sent);
    let mut ids = Vec::new();
    let asks_the_same = |waiter: &&Waiter| {
        waiter.options().claim.takes_as_much_as(&request.claim) && queueing(waiter) == asked
    };
    for waiter in earlier.filter(asks_the_same) {
        match waiter.registration().stage() {
            Stage::Idle => ids.push(waiter.id()),
            // A later answer is on its way.
            Stage::Sent => return None,
            Stage::Paused(_) | Stage::Confirming(..) => {}
        }
    }
    Some((ids, refusal))
}
