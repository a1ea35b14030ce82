//! A hold's trust in the server that confirmed it: when that runs out, and what a confirmation adds.
//!
//! Beats extend the trust from outside the engine, and tell no hold of that. So the engine looks
//! [again](crate::engine::eras) shortly before it would end, and the hold asks the store if it has not moved.

use std::time::Duration;

use super::{Hold, Need, Next};
use crate::engine::context::Context;
use crate::model::{EndReason, EraEnd, Trust, lease};
use crate::util::Timestamp;

pub(super) struct TrustTimes {
    /// When the hold ends if nothing more is confirmed.
    pub(super) end: Timestamp,
    /// When to verify it, if no beat has extended its trust by then. Another primary, or other
    /// servers of a quorum, may still confirm it.
    pub(super) verify_at: Option<Timestamp>,
}

impl Hold {
    /// Asks the store at once whether it still stands, and for all of the lease that it counts on: a
    /// new primary may have an older copy.
    pub(in crate::engine::key) fn verify(&mut self, cx: &mut Context) {
        self.verified = cx.now;
        // Its card may be missing, unless its one server is known to have forgotten nothing.
        let has_one_era = (self.state()).with_trust(|trust| trust.shared().server().is_some());
        if !has_one_era || self.era_end().is_some() {
            self.card.doubt();
        }
        let wanted = self.state().review_interest(cx.now, Duration::ZERO);
        let counted_on = lease::ttl_leaving(self.state().deadline() - cx.now);
        let renewed = self.renewed_ttl() * u32::from(wanted);
        self.renew(cx, renewed.max(counted_on));
    }

    pub(super) fn trust_times(&self, cx: &Context) -> TrustTimes {
        let (deadline, margin) = (self.state().deadline(), cx.eras.margin);
        let (until, era_end) = (self.state()).with_trust(|trust| (trust.until(), trust.era_end()));
        let due = match era_end {
            Some(_) => Some(cx.now),
            None => (until < deadline).then(|| cx.now + (until - cx.now).saturating_sub(margin)),
        };
        TrustTimes {
            end: deadline.min(until),
            verify_at: due.map(|due| due.max(self.verified + margin / 4)),
        }
    }

    /// When it must next look at its trust by itself, and at its deadline at the latest.
    pub(super) fn next_look(&self, cx: &mut Context) -> Timestamp {
        let now = cx.now;
        if (self.state()).with_trust(|trust| cx.eras.watch(trust.shared(), now)) {
            return self.state().deadline();
        }
        let TrustTimes { end, verify_at } = self.trust_times(cx);
        verify_at.map_or(end, |at| at.min(end))
    }

    pub(in crate::engine::key) fn on_missing_key(&self) -> Next {
        Next::End(EndReason::of_missing_key(self.era_end()))
    }

    /// Takes the store's word that it has the lease until `confirmed`. Returns whether that counts.
    pub(super) fn prolong(&mut self, cx: &Context, confirmed: Timestamp, trust: Trust) -> bool {
        let (state, deadline) = (self.state(), self.state().deadline());
        // A server is trusted for no lease that it has not confirmed whole.
        if confirmed < deadline || state.end(cx.now).is_some() {
            return true;
        }
        // The old primary would let its copy expire, and could still grant the lock then.
        let is_rivalled = deadline < trust.rivalled_until();
        let is_extended = (self.callers.iter()).any(|(need, _)| matches!(need, Need::Expiry(_)));
        if is_rivalled {
            state.set_deadline(cx.now, deadline, EndReason::Rivalled);
        } else if self.options.renew || is_extended {
            self.set_deadline(cx.now, confirmed);
        }
        let deadline = state.deadline();
        state.with_trust(|held| held.renew(trust, cx.now, deadline));
        !is_rivalled
    }

    pub(in crate::engine::key) fn era_end(&self) -> Option<EraEnd> {
        self.state().with_trust(|trust| trust.era_end())
    }
}
