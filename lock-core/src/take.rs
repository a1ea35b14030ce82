//! Taking the keys of a lock: each anew, or by re-entering a scope that holds it.

use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::claim::{Claim, too_late};
use crate::driver::Driver;
use crate::engine::{Patience, Wish};
use crate::error::{Error, Obstacle, Result};

use crate::moment::Moment;
use crate::name::Name;
use crate::scope;
use crate::several::Several;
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
        None => Claim::acquire(driver, &names.first, wish).await?,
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
    loop {
        let mut parts = Vec::with_capacity(sorted.len());
        for &(position, name) in &sorted {
            if Moment::now() >= limit {
                return Err(match wish.patience {
                    Patience::Until(_) => Error::busy(name, Obstacle::Holder),
                    Patience::OneAttempt => {
                        Fault::passing("one attempt at every key took longer than `timeout`")
                            .error("acquire", name)
                    }
                });
            }
            let (claim, new) = match scope::find(Arc::as_ptr(driver).addr(), name) {
                Some(outer) => (Claim::nest(driver, &outer, wish).await?, false),
                None => (Claim::acquire(driver, name, &untimed).await?, true),
            };
            parts.push(Part {
                position,
                claim,
                new,
            });
        }
        match unite(driver, &parts, wish).await {
            Ok(()) => {
                parts.sort_by_key(|part| part.position);
                let claims = Several::collect(parts.into_iter().map(|part| part.claim));
                return claims.ok_or(Error::Closed {});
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
        for level in parts.iter().map(|part| &part.claim.level) {
            if let Some(end) = level.status.end(engine.now()) {
                return Err(end.error(&level.status.name, false));
            }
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
