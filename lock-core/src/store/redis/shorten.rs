//! Cutting the lease of a detached hold.

use std::time::Duration;

use super::Redis;
use super::encode::{detached_id, millis};
use super::script::SHORTEN;
use crate::model::Ticket;
use crate::protocol::StoreError;

impl Redis {
    pub(crate) async fn shorten(&self, ticket: &Ticket, ttl: Duration) -> Result<(), StoreError> {
        let (kind, hold) = (ticket.options.claim.kind.to_string(), ticket.hold);
        let mut call = SHORTEN.call((1, self.encoder.layout.key(&ticket.name)));
        call.arg((millis(ttl), kind, hold.token, detached_id(hold)));
        self.run(&SHORTEN, &ticket.name, &call).await.map(drop)
    }
}
