//! Checking the servers in the background, for a client that did not wait for that.
//!
//! No request is sent until the check has passed, so such a client is as safe as one that waited.

use std::time::Duration;

use tokio::sync::watch;

use crate::model::lease;
use crate::protocol::{ClientEvent, Log, StoreError};
use crate::store::{Remarks, Store};

/// A server that has refused the client will most likely go on refusing.
const REFUSED_RETRY: Duration = Duration::from_secs(1);

/// The result of the latest check, once there is one. After a success there are no more.
pub(super) struct FirstContact(watch::Sender<Option<Result<(), StoreError>>>);

impl FirstContact {
    pub(super) fn new(is_made: bool) -> Self {
        Self(watch::Sender::new(is_made.then_some(Ok(()))))
    }

    pub(super) fn is_made(&self) -> bool {
        matches!(*self.0.borrow(), Some(Ok(())))
    }

    /// Whether the store may be used. While the first check runs, it waits up to `timeout` for that.
    pub(super) async fn result(&self, timeout: Duration) -> Result<(), StoreError> {
        if self.0.borrow().is_none() {
            let mut results = self.0.subscribe();
            let _ = Box::pin(tokio::time::timeout(
                timeout,
                results.wait_for(Option::is_some),
            ))
            .await;
        }
        let silence = || Err(StoreError::timeout(timeout).before_sending());
        self.0.borrow().clone().unwrap_or_else(silence)
    }

    /// Checks the servers until they pass.
    pub(super) async fn make(&self, store: &Store, remarks: &Remarks, log: Log) {
        let mut failures = 0u32;
        while let Err(error) = store.probe().await {
            let error = remarks.explain(error);
            if failures == 0 {
                log(ClientEvent::NotConnected(error.clone()));
            }
            failures = failures.saturating_add(1);
            let pause = if error.is_retryable() {
                lease::backoff(failures, fastrand::f32())
            } else {
                REFUSED_RETRY
            };
            self.0.send_replace(Some(Err(error.before_sending())));
            tokio::time::sleep(pause).await;
        }
        self.0.send_replace(Some(Ok(())));
    }
}
