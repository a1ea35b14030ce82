//! Zero waits: each is one attempt, and a crowd of them shares its answers.

use super::context::Context;
use super::key::{BULK, Key};
use super::line::Setback;
use super::waiter::{Stage, Waiter};
use crate::moment::Moment;
use crate::store::{Action, Request, Turn};
use crate::terms::Kind;

/// Of two exclusive attempts one is refused, and the others can share that answer.
const EXCLUSIVE_PER_ROUND: usize = 2;

fn is_unsent(waiter: &Waiter) -> bool {
    matches!(waiter.bid.stage, Stage::Idle)
}

impl Key {
    pub(super) fn has_unsent_attempts(&self) -> bool {
        // Most often the newest decides it.
        self.tries.last().is_some_and(is_unsent) || self.tries.values().any(is_unsent)
    }

    pub(super) fn take_attempts(&mut self, round: &mut Vec<Request>) {
        let mut exclusive = 0;
        let unsent = self.tries.values_mut().filter(|waiter| is_unsent(waiter));
        let chosen = unsent.filter(|waiter| {
            exclusive += usize::from(waiter.wish.terms.kind == Kind::Exclusive);
            waiter.wish.terms.kind != Kind::Exclusive || exclusive <= EXCLUSIVE_PER_ROUND
        });
        round.extend(chosen.take(BULK).map(|waiter| waiter.try_once(&self.name)));
    }

    /// Gives the refusal of `request` to those who would have asked the same when it was `sent`.
    pub(super) fn share_refusal(
        &mut self,
        cx: &mut Context,
        request: &Request,
        sent: Moment,
        setback: &Setback,
    ) {
        let fair = matches!(
            request.action,
            Action::Acquire {
                turn: Turn::GiveWay,
                ..
            }
        );
        let mut sharers = Vec::new();
        for waiter in self.tries.values().take_while(|one| one.arrived < sent) {
            if (waiter.wish.terms.kind, waiter.wish.terms.fair) == (request.kind, fair) {
                match waiter.bid.stage {
                    Stage::Idle => sharers.push(waiter.id),
                    // A later answer is on its way.
                    Stage::Sent => return,
                    Stage::Confirming(..) => {}
                }
            }
        }
        for id in sharers {
            self.refuse(cx, id, setback.clone());
        }
    }
}
