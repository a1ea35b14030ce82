//! Asking the store for more time, and what its answer does to a hold.

use std::time::Duration;

use super::{Hold, Need, Next, next_renewal};
use crate::engine::context::Context;
use crate::engine::interface::{Confirmation, LockEvent};
use crate::engine::key::waiter::Term;
use crate::model::lease;
use crate::protocol::{Action, Outcome, StoreError};
use crate::util::Timestamp;

impl Hold {
    /// Sends a renewal, and returns the expiry that it asks for.
    pub(super) fn renew(&mut self, cx: &mut Context, wanted: Duration) -> Timestamp {
        let ttl = self.ask_for(cx.now, wanted);
        let patience = lease::renewal_patience(match self.term {
            Term::Lease => self.options.lease,
            Term::Heartbeat => lease::HEARTBEAT,
        });
        let renewal = self.stored.request(
            cx.name,
            Action::Renew {
                ttl,
                tokens: None,
                patience,
            },
        );
        cx.renewals.push(renewal);
        cx.now + ttl
    }

    pub(in crate::engine::key) fn on_renew_reply(
        &mut self,
        cx: &mut Context,
        sent: Timestamp,
        ttl: Duration,
        outcome: Outcome,
    ) -> Next {
        let confirmation = match outcome {
            Outcome::Gone => return self.on_missing_key(),
            Outcome::Failed(error) => {
                self.failures = self.failures.saturating_add(1);
                let event = LockEvent::RenewalFailed {
                    error: error.clone(),
                    in_a_row: self.failures,
                };
                cx.report(self.stored.label, event);
                let retry_at = cx.now + cx.backoff(self.failures).min(self.options.lease / 10);
                self.renew_at = self.renew_at.map(|at| at.min(retry_at));
                Confirmation::Failed(error)
            }
            confirmation => {
                self.failures = 0;
                let trust = confirmation.trust().cloned().unwrap_or_default();
                let counts = self.prolong(cx, lease::deadline(sent, ttl), trust);
                if let Some(reason) = self.state().end(cx.now) {
                    return Next::End(reason);
                }
                if self.card.expires_before(self.state().deadline()) {
                    self.publish_card(cx);
                }
                if counts && self.term == Term::Heartbeat && ttl >= self.options.lease {
                    (self.term, self.renew_at) = (Term::Lease, next_renewal(&self.options, sent));
                }
                if counts {
                    Confirmation::Done
                } else {
                    let rivalled = "the primary failed over, and the lease ends within its grace";
                    Confirmation::Failed(StoreError::transient(rivalled))
                }
            }
        };
        let covered = |need| matches!(need, Need::Expiry(expiry) if expiry <= sent + ttl);
        self.answer_callers(cx, &confirmation, covered);
        Next::Continue
    }

    /// Nothing but `extend` may stretch a fixed lease.
    pub(super) fn renewed_ttl(&self) -> Duration {
        if self.options.renew {
            self.options.lease
        } else {
            Duration::ZERO
        }
    }

    /// The expiry to put in a request: `wanted`, cut to what is left of `max_hold`.
    pub(super) fn ask_for(&mut self, now: Timestamp, wanted: Duration) -> Duration {
        let ttl = self
            .cap
            .map_or(wanted, |cap| wanted.min(cap - now))
            .max(Duration::from_millis(1));
        self.stored.expires_by = self.stored.expires_by.max(now + ttl);
        ttl
    }
}
