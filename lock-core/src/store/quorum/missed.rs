//! The releases that one server of a quorum has missed. No I/O.
//!
//! A release is missed if it fails, or if it overtakes an acquire that waits for a beat or a counter.
//! The engine is content with a majority, but that server must get the release again, or it would
//! refuse everybody for the rest of the lease.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Mutex;

use crate::protocol::{Action, Outcome, OwnerId, Request};
use crate::util::locked;

#[derive(Default)]
pub(crate) struct MissedReleases(Mutex<BTreeMap<OwnerId, OpenAsks>>);

/// One owner's acquires and joins that the server has yet to answer.
#[derive(Default)]
struct OpenAsks {
    count: u32,
    /// It has ended before them, and is missed once they have ended too.
    release: Option<Request>,
}

impl MissedReleases {
    /// Awaits the server's outcomes for `requests`. Also returns the releases to send again.
    pub(crate) async fn follow(
        &self,
        requests: &[Request],
        call: impl Future<Output = Vec<Outcome>>,
    ) -> (Vec<Outcome>, Vec<Request>) {
        let early = self.on_send(requests);
        let outcomes = call.await;
        let (mut open, mut missed) = (locked(&self.0), Vec::new());
        for (request, outcome) in requests.iter().zip(&outcomes) {
            let is_missed = match outcome {
                Outcome::Failed(error) => error.is_retryable(),
                // The rest of its batch may have kept its reply until the acquire had ended.
                Outcome::Gone => early.contains(&request.owner),
                _ => false,
            };
            match open.entry(request.owner) {
                Entry::Occupied(mut asks) if request.action.asks() => {
                    asks.get_mut().count -= 1;
                    if asks.get().count == 0 {
                        missed.extend(asks.remove().release);
                    }
                }
                _ if !is_release(request) => {}
                Entry::Occupied(mut asks) => asks.get_mut().release = Some(request.clone()),
                Entry::Vacant(_) => missed.extend(is_missed.then(|| request.clone())),
            }
        }
        (outcomes, missed)
    }

    /// Returns the owners whose release leaves while they still ask.
    fn on_send(&self, requests: &[Request]) -> Vec<OwnerId> {
        let (mut open, mut early) = (locked(&self.0), Vec::new());
        for request in requests {
            if request.action.asks() {
                open.entry(request.owner).or_default().count += 1;
            } else if is_release(request) && open.contains_key(&request.owner) {
                early.push(request.owner);
            }
        }
        early
    }
}

fn is_release(request: &Request) -> bool {
    matches!(request.action, Action::Release { .. })
}
