//! Telling the client what a waiter holds already, so that it can find a deadlock.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::poll_immediate;

use super::key_guard::KeyGuard;
use super::scope;
use crate::engine::{AcquireRequest, Wait};
use crate::model::{Kind, Name, Want};
use crate::runtime::{Driver, WaitWhileHolding};

/// Awaits `wait`, which is for `name`. Besides what its scopes hold, the caller has the guards `taken`.
pub(super) async fn watched<'a, T>(
    driver: &Arc<Driver>,
    (name, request): (&Name, &AcquireRequest),
    taken: impl Iterator<Item = &'a KeyGuard>,
    wait: impl Future<Output = T>,
) -> T {
    let mut wait = pin!(wait);
    if let Some(output) = poll_immediate(&mut wait).await {
        return output;
    }
    if request.wait == Wait::OneAttempt {
        return wait.await;
    }
    let taken = Vec::from_iter(taken.map(|guard| (guard.state().name.clone(), guard.level.id)));
    let register = |holding| {
        driver.nested_waits.register(WaitWhileHolding {
            name: name.clone(),
            hold_id: request.hold_id,
            want: match request.options.claim.kind {
                Kind::Exclusive => Want::Write,
                Kind::Shared => Want::Read,
                Kind::Permits(_) => Want::Permit,
            },
            label: request.label,
            since: request.started,
            holding,
        })
    };
    let (mut listed, mut _guard) = (Vec::new(), None);
    // A future can move into a scope, or out of it, between two polls.
    poll_fn(|context| {
        let mut holding = scope::holds(driver);
        holding.extend_from_slice(&taken);
        holding.sort_unstable();
        holding.dedup();
        if holding != listed {
            _guard = (!holding.is_empty()).then(|| register(holding.clone()));
            listed = holding;
        }
        wait.as_mut().poll(context)
    })
    .await
}
