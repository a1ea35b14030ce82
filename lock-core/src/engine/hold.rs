//! One hold: its deadline, its watchdog and its hold count.

use std::sync::Arc;
use std::time::Duration;

use super::context::{Answer, Confirmation, Context, Timer};
use super::waiter::Taker;
use crate::lease;
use crate::moment::Moment;
use crate::name::Name;
use crate::status::{End, Status};
use crate::store::{Action, Id, Request};
use crate::telemetry::Label;
use crate::terms::Terms;

#[derive(Debug)]
pub(super) struct Hold {
    pub(super) id: Id,
    pub(super) status: Arc<Status>,
    pub(super) terms: Terms,
    pub(super) label: Label,
    pub(super) bare_taker: Option<Taker>,
    pub(super) since: Moment,
    /// The end of `max_hold`.
    pub(super) cap: Moment,

    pub(super) owner: Id,
    pub(super) place: Id,
    /// The token that the store knows. Hand-overs count on from it.
    pub(super) granted_token: u64,
    /// An acquire of this owner got no answer, and may still run.
    pub(super) unanswered: bool,
    /// The latest expiry that any request asked for.
    pub(super) expires_by: Moment,

    pub(super) renew_at: Moment,
    pub(super) failures: u32,
    pub(super) count: CountSync,

    pub(super) hand_over_until: Moment,
    pub(super) spare_tokens: u32,

    pub(super) callers: Vec<(Need, Answer<Confirmation>)>,
    /// Holds of the same `lock_all` that are lost with this one.
    pub(super) followers: Vec<(Id, Arc<Status>)>,
    pub(super) warned: bool,
    pub(super) timer: Moment,
}

/// How the hold count in the store stands to the local one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CountSync {
    Stored,
    Due,
    Sent,
    RetryAt(Moment),
}

/// What a caller waits for the store to confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    NextCount,
    SentCount,
    Expiry(Moment),
}

impl Hold {
    fn request(&self, action: Action) -> Request {
        Request {
            name: self.status.name.clone(),
            kind: self.terms.kind,
            owner: self.owner,
            sender: self.id,
            action,
        }
    }

    /// `wanted`, cut to what is left of `max_hold`.
    fn ttl(&mut self, now: Moment, wanted: Duration) -> Duration {
        let ttl = wanted.min(self.cap - now).max(Duration::from_millis(1));
        self.expires_by = self.expires_by.max(now + ttl);
        ttl
    }

    /// Sends a renewal, and returns the expiry that it asks for.
    pub(super) fn renew(&mut self, cx: &mut Context, wanted: Duration) -> Moment {
        let ttl = self.ttl(cx.now, wanted);
        let patience = lease::renewal_patience(self.terms.lease);
        cx.renewals.push(self.request(Action::Renew {
            ttl,
            tokens: None,
            patience,
        }));
        cx.now + ttl
    }

    pub(super) fn schedule_renewal(&mut self, sent: Moment) {
        self.renew_at = if self.terms.renew {
            lease::next_renewal(sent, self.terms.lease)
        } else {
            Moment::NEVER
        };
    }

    pub(super) fn count_request(&mut self, cx: &Context) -> Request {
        self.count = CountSync::Sent;
        for (need, _) in &mut self.callers {
            if *need == Need::NextCount {
                *need = Need::SentCount;
            }
        }
        // Re-entry must not stretch a fixed lease.
        let ttl = self.ttl(
            cx.now,
            if self.terms.renew {
                self.terms.lease
            } else {
                Duration::ZERO
            },
        );
        self.request(Action::Count {
            count: self.status.count(),
            ttl,
        })
    }

    /// Moves the deadline to `deadline`, within `max_hold`.
    pub(super) fn set_deadline(&self, now: Moment, deadline: Moment) {
        let (deadline, at_deadline) = ending(&self.terms, self.cap, deadline);
        self.status.set_deadline(now, deadline, at_deadline);
    }

    pub(super) fn arm(&mut self, cx: &mut Context, name: &Name) {
        let mut at = self.status.deadline().min(self.renew_at);
        if let CountSync::RetryAt(retry) = self.count {
            at = at.min(retry);
        }
        if !self.warned {
            at = at.min(self.since + cx.config.warn_hold);
        }
        cx.set_timer(name, Timer::Hold(self.id), &mut self.timer, at);
    }
}

/// When and how a hold ends that is confirmed until `deadline`, if nothing more is confirmed.
pub(super) fn ending(terms: &Terms, cap: Moment, deadline: Moment) -> (Moment, End) {
    match terms.max_hold {
        Some(max_hold) if cap - deadline <= lease::drift(max_hold) => {
            (deadline.min(cap), End::MaxHold)
        }
        _ if terms.renew => (deadline, End::NotRenewed),
        _ => (deadline, End::LeaseEnded),
    }
}
