//! Taking the keys of a lock: each anew, or by re-entering a scope that holds it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use crate::claim::{Claim, too_late};
use crate::driver::Driver;
use crate::engine::Wish;
use crate::error::{Error, Obstacle, Result};

use crate::moment::Moment;
use crate::name::Name;
use crate::scope;
use crate::several::Several;
use crate::status::Interest;
use crate::store::Fault;

pub(crate) async fn take(
    driver: &Arc<Driver>,
    names: &Several<Name>,
    wish: &Wish,
) -> Result<Several<Claim>> {
    // The rarer ways are boxed, to keep the future of every plain waiter small.
    if !names.is_one() {
        return Box::pin(take_all(driver, names, wish)).await;
    }
    let claim = match scope::find(Arc::as_ptr(driver).addr(), &names.first) {
        Some(outer) => Box::pin(Claim::nest(driver, &outer, wish)).await?,
        None => Claim::acquire(driver, &names.first, wish).await?.0,
    };
    Ok(Several::one(claim))
}

/// One key of several, and whether its hold is new.
struct Part {
    /// Its position among the names as they were given.
    position: usize,
    claim: Claim,
    new: bool,
}

/// Takes the keys in sorted order. As everybody does so, nobody waits in a circle.
async fn take_all(
    driver: &Arc<Driver>,
    names: &Several<Name>,
    wish: &Wish,
) -> Result<Several<Claim>> {
    let mut sorted: Vec<_> = names.iter().enumerate().collect();
    sorted.sort_by_key(|(_, name)| *name);
    // A fixed lease, `min_hold` and `max_hold` count from when the last key is taken.
    let untimed = Wish {
        terms: wish.terms.untimed(),
        ..*wish
    };
    let limit = wish
        .patience
        .deadline()
        .max(Moment::now() + driver.settings.timeout);
    let mut pulse = Pulse::new(driver, untimed.terms.lease);
    let mut contended = None;
    loop {
        let mut parts = Vec::with_capacity(sorted.len());
        for &(position, name) in &sorted {
            if Moment::now() >= limit {
                let too_slow = Fault::passing(format_args!(
                    "nobody was in the way, but the time ran out after {} of {} keys; wait longer",
                    parts.len(),
                    sorted.len()
                ));
                return Err(match contended {
                    Some(key) => Error::busy(key, Obstacle::Holder),
                    None => too_slow.error("acquire", name),
                });
            }
            let outer = scope::find(Arc::as_ptr(driver).addr(), name);
            let claim = if let Some(outer) = &outer {
                pulse
                    .during(&parts, Claim::nest(driver, outer, wish))
                    .await?
            } else {
                let acquire = Claim::acquire(driver, name, &untimed);
                let (claim, had_to_wait) = pulse.during(&parts, acquire).await?;
                contended = had_to_wait.then_some(&**name).or(contended);
                pulse.confirm_interest(&claim);
                claim
            };
            let new = outer.is_none();
            parts.push(Part {
                position,
                claim,
                new,
            });
        }
        match pulse.during(&parts, unite(driver, &parts, wish)).await {
            Ok(()) => {
                parts.sort_by_key(|part| part.position);
                let claims = Several::collect(parts.into_iter().map(|part| part.claim));
                return claims.ok_or_else(|| Error::defect("a lock has no key"));
            }
            // An early key was lost during the wait for a later one.
            Err(Error::Lost { key, reason, .. })
                if parts
                    .iter()
                    .any(|part| part.new && *part.claim.level.status.name == key) =>
            {
                if Moment::now() >= wish.patience.deadline() {
                    return Err(too_late(&reason, &key));
                }
            }
            Err(error) => return Err(error),
        }
    }
}

/// Shows that a `lock_all` is still being polled, so that the keys which it has so far are renewed.
struct Pulse<'a> {
    driver: &'a Driver,
    lease: Duration,
    next_beat: Moment,
}

impl<'a> Pulse<'a> {
    fn new(driver: &'a Driver, lease: Duration) -> Self {
        Self {
            driver,
            lease,
            next_beat: Moment::now() + lease / 3,
        }
    }

    fn confirm_interest(&self, claim: &Claim) {
        let now = Moment::now();
        // `unite` finds a hold that has ended.
        let _ = claim
            .level
            .status
            .collect(now, Interest::Until(now + self.lease));
    }

    async fn during<T>(&mut self, parts: &[Part], step: impl Future<Output = T>) -> T {
        let mut step = std::pin::pin!(step);
        loop {
            if Moment::now() >= self.next_beat {
                let new = parts.iter().filter(|part| part.new);
                new.for_each(|part| self.confirm_interest(&part.claim));
                self.next_beat = Moment::now() + self.lease / 3;
            }
            if let Some(output) = self.driver.before(self.next_beat, &mut step).await {
                return output;
            }
        }
    }
}

/// Starts the timed terms of the new holds, and makes the loss of any key end them all.
async fn unite(driver: &Driver, parts: &[Part], wish: &Wish) -> Result<()> {
    let new: Vec<_> = parts
        .iter()
        .filter(|part| part.new)
        .map(|part| &part.claim)
        .collect();
    if wish.terms.is_timed() {
        let extensions: Vec<_> = new
            .iter()
            .map(|claim| claim.extend(wish.terms.first_ttl()))
            .collect();
        try_join_all(extensions).await?;
    }
    driver.update(|engine| {
        for status in parts.iter().map(|part| &part.claim.level.status) {
            let collected = status.collect(engine.now(), Interest::Lasting);
            collected.map_err(|end| end.error(&status.name, false))?;
        }
        // A ring through the new holds, which each re-entered one leads into.
        let leaders = new.iter().copied().zip(new.iter().cycle().skip(1));
        let outer = parts
            .iter()
            .filter(|part| !part.new)
            .map(|part| &part.claim)
            .zip(new.iter().cycle());
        for (leader, follower) in leaders.chain(outer) {
            let (leader, follower) = (&leader.level, &follower.level);
            engine.bind(
                &leader.status.name,
                leader.id,
                (follower.id, follower.status.clone()),
            );
        }
        if wish.terms.is_timed() {
            for claim in &new {
                engine.start_terms(&claim.level.status.name, claim.level.id, wish.terms);
            }
        }
        Ok(())
    })
}
