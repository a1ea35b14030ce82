//! Keeping a quorum's slow server from piling up requests that the majority has long answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::protocol::{Action, Request};
use crate::store::shed::Shed;

/// A server with this many more open calls than the majority is asked for no more locks.
const MAX_LAG: usize = 512;

#[derive(Default)]
pub(super) struct Load {
    open_calls: AtomicUsize,
    /// The highest owner for which it was asked for a lock.
    newest_owner: AtomicU64,
}

/// Counts as an open call until it is dropped.
pub(super) struct OpenCall(Arc<Load>);

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.open_calls.fetch_sub(1, Relaxed);
    }
}

/// The number of open calls at which a server is too far behind.
pub(super) fn limit(loads: &[Arc<Load>]) -> usize {
    let mut open = Vec::from_iter(loads.iter().map(|load| load.open_calls.load(Relaxed)));
    open.sort_unstable();
    open[open.len() / 2] + MAX_LAG
}

impl Load {
    /// Opens a call. Beyond `limit` it is cut down to the requests about what the server may hold,
    /// so no needed release is dropped, and soon none is left to send.
    pub(super) fn open_call(
        self: &Arc<Self>,
        requests: &[Request],
        limit: usize,
    ) -> (OpenCall, Option<Shed>) {
        let call = OpenCall(self.clone());
        if self.open_calls.fetch_add(1, Relaxed) < limit {
            let asks = requests.iter().filter(|request| request.action.asks());
            let newest = asks.map(|request| request.owner.0).max();
            self.newest_owner.fetch_max(newest.unwrap_or(0), Relaxed);
            return (call, None);
        }
        let newest = self.newest_owner.load(Relaxed);
        let may_be_known = |request: &Request| match request.action {
            action if action.asks() => false,
            Action::Release {
                entry: Some(entry), ..
            } if entry.0 <= newest => true,
            _ => request.owner.0 <= newest,
        };
        (call, Some(Shed::keeping(requests, may_be_known)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::protocol::{OwnerId, Queueing};

    #[test]
    fn a_server_far_behind_gets_only_the_releases_of_what_it_was_asked_for() {
        let (ttl, keep) = (Duration::from_secs(1), Duration::ZERO);
        let acquire = Action::Acquire {
            ttl,
            lease: ttl,
            tokens: 1,
            queueing: Queueing::Skip,
        };
        let release = Action::Release {
            token: None,
            entry: None,
            keep,
        };
        let request = |owner, action| Request::plain("key", owner, action);
        let loads: [Arc<Load>; 3] = Default::default();
        let open = |requests: &[Request]| loads[0].open_call(requests, limit(&loads));
        let stuck = Vec::from_iter((1..=MAX_LAG as u64).map(|n| open(&[request(n, acquire)])));
        assert!(stuck.iter().all(|(_, shed)| shed.is_none()));

        let late = MAX_LAG as u64 + 1;
        let (_, shed) = open(&[
            request(late, acquire),
            request(7, release),
            request(late, release),
        ]);
        let kept = Vec::from_iter(shed.unwrap().kept.iter().map(|request| request.owner));
        assert_eq!(kept, [OwnerId(7)]);

        drop(stuck);
        assert!(open(&[request(late, acquire)]).1.is_none());
    }
}
