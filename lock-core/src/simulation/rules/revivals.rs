//! A request that arrives after its lease has ended does not revive it. A lone lease takes its key
//! with it, but that of a reader or a permit holder stays stored beside the others.

use std::time::Duration;

use redis::Value;
use redis_model::Server;

use crate::model::Kind;
use crate::protocol::{Action, Outcome, Request};
use crate::simulation::host::millis;
use crate::simulation::message::Call;
use crate::simulation::stored::{self, Owner};
use crate::store::redis::wire::Wire;

/// A renewal is confirmed only to an owner that has a lease.
pub(crate) fn check_confirmed(server: &mut Server, process: usize, call: &Call, reply: &Value) {
    let renews = |request: &Request| matches!(request.action, Action::Renew { .. });
    if !call.requests.iter().any(renews) {
        return;
    }
    let outcomes = Wire::outcomes(&call.requests, Wire::value(reply.clone()));
    for (Request { name, owner, .. }, outcome) in call.requests.iter().zip(outcomes) {
        assert!(
            !matches!(outcome, Outcome::Renewed(_))
                || stored::millis_left(server, name, Owner(process, *owner)).is_some(),
            "revival: {owner:?} is told that it has {name:?}"
        );
    }
}

/// Such a request is rare. So once `call` has run, a copy of the server gets it again, just too late.
pub(crate) fn check_late(
    server: &mut Server,
    reading: Duration,
    process: usize,
    call: &Call,
    words: &[&[u8]],
) {
    let extends = |request: &&Request| {
        request.claim.kind != Kind::Exclusive
            && matches!(request.action, Action::Renew { .. } | Action::Count { .. })
    };
    let Some(Request { name, owner, .. }) = call.requests.iter().find(extends) else {
        return;
    };
    let owner = &Owner(process, *owner);
    let leases = stored::leases_at(server, &stored::key(name));
    let own = leases.iter().filter(|lease| lease.owner == *owner);
    let left = own.map(|lease| lease.millis_left).max().unwrap_or(i64::MAX);
    if leases.iter().any(|other| other.millis_left > left) {
        let mut later = server.clone();
        later.set_time(reading + millis(left as u64 + 1));
        stored::execute(&mut later, words);
        assert!(
            stored::millis_left(&mut later, name, *owner).is_none(),
            "revival: {owner:?} would have {name:?} again, after its lease ended"
        );
    }
}
