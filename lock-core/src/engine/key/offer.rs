//! Taking a grant that another client's release has pushed, which saves a round trip.
//!
//! With each request, the head of a local queue offers to take one. The store keeps that request's
//! secret, and echoes it with the grant. Only the latest secret counts: the grant is timed from when
//! its request was sent, and an older grant may have lapsed since.

use std::time::Duration;

use super::waiter::{StoreGrant, Term, Waiter};
use crate::engine::context::Context;
use crate::model::{Kind, Trust, lease};
use crate::protocol::{OwnerId, PushedGrant, QueuePolicy, Secret};
use crate::util::Timestamp;

/// A grant with less than this left might end before its first renewal is confirmed.
const LEAST_LEFT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Offer {
    secret: Secret,
    /// The head may change, or start over, before the grant arrives.
    owner: OwnerId,
    /// How many were asked for. A grant of more is no answer to this offer.
    tokens: u32,
    sent: Timestamp,
}

impl Offer {
    /// The offer for the request that `head` is about to send, if it can take a pushed grant. That
    /// lasts one heartbeat and is confirmed by nobody, which doesn't suit every lock or client.
    pub(super) fn new(cx: &Context, head: &Waiter, tokens: u32) -> Option<Self> {
        let options = head.options();
        let suits_the_lock = options.claim.kind == Kind::Exclusive
            && options.is_plain()
            && options.lease >= lease::HEARTBEAT;
        let suits_the_client =
            !cx.config.confirm_grants && cx.config.queue_policy == QueuePolicy::EveryoneQueues;
        (suits_the_lock && suits_the_client).then(|| Self {
            secret: cx.secret,
            owner: head.registration().owner(),
            tokens,
            sent: cx.now,
        })
    }

    pub(super) fn secret(&self) -> Secret {
        self.secret
    }

    /// The grant, if it answers this offer and `head` can enter with it at once.
    pub(super) fn accept(
        &self,
        now: Timestamp,
        head: &Waiter,
        pushed: PushedGrant,
        trust: &Trust,
    ) -> Option<StoreGrant> {
        let is_the_answer = pushed.secret == self.secret
            && pushed.tokens.count <= self.tokens
            && head.registration().owner() == self.owner
            && trust.covers(self.sent);
        let left = lease::deadline(self.sent, lease::HEARTBEAT) - now;
        (is_the_answer && left >= LEAST_LEFT && now < trust.until()).then(|| StoreGrant {
            trust: trust.clone(),
            tokens: pushed.tokens,
            sent: self.sent,
            term: Term::Heartbeat,
            cap: None,
        })
    }
}
