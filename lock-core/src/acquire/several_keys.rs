//! Taking the keys of a `lock_all`, and making them one hold.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::chain::Chain;
use super::key_guard::KeyGuard;
use super::{nesting, one_key, scope};
use crate::engine::{AcquireRequest, Group};
use crate::model::{Error, Interest, Name, Obstacle, Result};
use crate::protocol::StoreError;
use crate::runtime::Driver;
use crate::util::{NonEmpty, Timestamp};

/// One key of several, and whether its hold is new.
struct Part {
    /// Its position among the names as they were given.
    position: usize,
    guard: KeyGuard,
    new: bool,
}

fn guard_of(part: &Part) -> &KeyGuard {
    &part.guard
}

/// Takes the keys in sorted order: a wait for one holds none of the later ones. As everybody does so,
/// nobody waits in a circle.
pub(super) async fn acquire(
    driver: &Arc<Driver>,
    names: &NonEmpty<Name>,
    request: &AcquireRequest,
) -> Result<NonEmpty<KeyGuard>> {
    let mut sorted: Vec<_> = names.iter().enumerate().collect();
    sorted.sort_by_key(|(_, name)| *name);
    let (positions, sorted): (Vec<_>, Vec<_>) = sorted.into_iter().unzip();
    let outers = Vec::from_iter(sorted.iter().map(|name| scope::find(driver, name)));
    // A fixed lease, `min_hold` and `max_hold` count from when the last key is taken.
    let mut untimed = AcquireRequest {
        options: request.options.untimed(),
        ..request.clone()
    };
    let first_attempt_ends = request.started + driver.settings.timeout;
    let mut pulse = Pulse::new(driver, untimed.options.lease);
    let mut contended = None;
    loop {
        let mut parts = Vec::with_capacity(sorted.len());
        let mut chain = Chain::new(driver);
        for (index, (&name, outer)) in sorted.iter().zip(&outers).enumerate() {
            let now = driver.now();
            if now >= first_attempt_ends && request.wait.is_over(now) && !chain.is_under_way() {
                let too_slow = StoreError::transient(format_args!(
                    "nobody was in the way, but the time ran out after {} of {} keys; wait longer",
                    parts.len(),
                    sorted.len()
                ));
                return Err(match contended {
                    Some(key) => Error::busy(key, Obstacle::Holder),
                    None => too_slow.to_error("acquire", name),
                });
            }
            let guard = if let Some(outer) = outer {
                pulse
                    .during(&parts, one_key::reenter(driver, outer, request))
                    .await?
            } else {
                untimed.started = now;
                let new = outers[index..].iter().take_while(|outer| outer.is_none());
                let next = &sorted[index..index + new.count()];
                let (about, taken) = ((name, &untimed), parts.iter().map(guard_of));
                let acquire =
                    nesting::watched(driver, about, taken, chain.take_next(next, &untimed));
                let (guard, had_to_wait) = pulse.during(&parts, acquire).await?;
                contended = had_to_wait.then_some(&**name).or(contended);
                pulse.confirm_interest(&guard);
                guard
            };
            let new = outer.is_none();
            parts.push(Part {
                position: positions[index],
                guard,
                new,
            });
        }
        match pulse.during(&parts, unite(driver, &parts, request)).await {
            Ok(()) => {
                parts.sort_by_key(|part| part.position);
                let keys = NonEmpty::collect(parts.into_iter().map(|part| part.guard));
                return keys.ok_or_else(|| Error::defect("a lock has no key"));
            }
            // An early key was lost during the wait for a later one.
            Err(Error::Lost { key, reason, .. })
                if parts
                    .iter()
                    .any(|part| part.new && *part.guard.level.state.name == key) =>
            {
                if request.wait.is_over(driver.now()) {
                    return Err(one_key::too_late(&reason, &key));
                }
            }
            Err(error) => return Err(error),
        }
    }
}

/// Shows that a `lock_all` is still being polled, so that the keys which it has so far are renewed.
struct Pulse<'a> {
    driver: &'a Driver,
    /// Each pulse shows interest for this long.
    lease: Duration,
    next_due: Timestamp,
}

impl<'a> Pulse<'a> {
    fn new(driver: &'a Driver, lease: Duration) -> Self {
        Self {
            driver,
            lease,
            next_due: driver.now() + lease / 3,
        }
    }

    fn confirm_interest(&self, guard: &KeyGuard) {
        let now = self.driver.now();
        // `unite` finds a hold that has ended.
        let _ = guard
            .level
            .state
            .collect(now, Interest::Until(now + self.lease));
    }

    async fn during<T>(&mut self, parts: &[Part], step: impl Future<Output = T>) -> T {
        let mut step = std::pin::pin!(step);
        loop {
            if self.driver.now() >= self.next_due {
                let new = parts.iter().filter(|part| part.new);
                new.for_each(|part| self.confirm_interest(&part.guard));
                self.next_due = self.driver.now() + self.lease / 3;
            }
            if let Some(output) = self.driver.before(Some(self.next_due), &mut step).await {
                return output;
            }
        }
    }
}

/// Confirms the re-entries, starts the timed options of the new holds, and makes the loss of any key end them all.
async fn unite(driver: &Driver, parts: &[Part], request: &AcquireRequest) -> Result<()> {
    let new: Vec<_> = parts
        .iter()
        .filter(|part| part.new)
        .map(|part| &part.guard)
        .collect();
    let reentered = parts.iter().filter(|part| !part.new);
    let entries = Vec::from_iter(reentered.map(|part| part.guard.confirm_entry(request.wait)));
    try_join_all(entries).await?;
    // Last, or a slow re-entry would use up part of a fixed lease.
    if request.options.is_timed() {
        let ttl = request.options.first_ttl();
        try_join_all(Vec::from_iter(new.iter().map(|guard| guard.extend(ttl)))).await?;
    }
    driver.change(|engine| {
        for state in parts.iter().map(|part| &part.guard.level.state) {
            let collected = state.collect(engine.now(), Interest::Lasting);
            collected.map_err(|reason| reason.error(&state.name, false))?;
        }
        // A ring through the new holds, which each re-entered one leads into.
        let timed = Some(&request.options).filter(|options| options.is_timed());
        let followers = new.iter().cycle().skip(1);
        let (ring, outer): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.new);
        for (part, follower) in ring.into_iter().chain(outer).zip(followers) {
            let follower = (follower.level.id, follower.state().clone());
            let timed = timed.filter(|_| part.new).cloned();
            engine.unite(
                &part.guard.state().name,
                part.guard.level.id,
                Group { follower, timed },
            );
        }
        Ok(())
    })
}
