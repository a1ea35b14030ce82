//! A holder counts on no more than its servers have promised. An overlap shows such a mistake only
//! if a rival asks at just the wrong moment, so these rules look for it directly.

use std::time::Duration;

use super::excuses::Excuses;
use crate::engine::Engine;
use crate::protocol::{Action, Outcome, Request};
use crate::simulation::site::{Node, Site};
use crate::simulation::stored::{self, Owner};

/// `owner` has just got the lock `name`, and counts on `time_left`.
pub(crate) fn check_stored(
    now: Duration,
    (name, owner): (&str, Owner),
    time_left: Duration,
    site: &mut Site,
    excuses: &Excuses,
) {
    let (key, needed) = (format!("lock:{name}"), site.primaries().len() / 2 + 1);
    let is_long_enough = |lease: &stored::Lease| {
        lease.owner == owner && lease.millis_left >= time_left.as_millis() as i64
    };
    let backs_it = |node: &mut Node| {
        let leases = stored::leases_at(node.at(now), key.as_bytes());
        // A server that is kept out after an empty restart lets nobody else in either.
        node.is_down || leases.iter().any(is_long_enough)
    };
    let backing = site.nodes.iter_mut().map(backs_it).filter(|backs| *backs);
    assert!(
        time_left.is_zero() || excuses.cover_hold(owner) || backing.count() >= needed,
        "deadline: {owner:?} counts on {time_left:?} of {name:?}, which is more than is stored"
    );
}

/// `engine` has just been told that these requests found their keys gone. No fault excuses this rule.
pub(crate) fn check_told(engine: &Engine, refused: &[&Request]) {
    for Request { name, owner, .. } in refused {
        assert!(
            engine.deadline_of(name, *owner).is_none(),
            "deadline: {owner:?} still holds {name:?} after a refused renewal"
        );
    }
}

pub(crate) fn refused_renewals<'a>(
    requests: &'a [Request],
    outcomes: &[Outcome],
) -> Vec<&'a Request> {
    let refused = requests.iter().zip(outcomes).filter(|(request, outcome)| {
        matches!(request.action, Action::Renew { tokens: None, .. })
            && matches!(outcome, Outcome::Gone)
    });
    refused.map(|(request, _)| request).collect()
}
