//! What must be true once an engine has taken a reply. An overlap or a long wait shows such a mistake
//! only if a rival asks at just the wrong moment, so these rules look for it directly.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{HoldState, Interest, Name};
use crate::protocol::{Action, Outcome, OwnerId, Request};
use crate::simulation::host::sleep;
use crate::simulation::job::{key_of, name_of};
use crate::simulation::process::Process;
use crate::simulation::rules::holds::at_least;
use crate::simulation::site::Site;
use crate::simulation::stored::{self, Owner};
use crate::simulation::tasks::Role;
use crate::simulation::world::World;
use crate::util::Timestamp;

pub(crate) fn check(
    world: &Rc<World>,
    process: &Rc<Process>,
    requests: &[Request],
    outcomes: &[Outcome],
) {
    let mut chained = Vec::new();
    for (request, outcome) in requests.iter().zip(outcomes) {
        let Request {
            name,
            owner,
            action,
            ..
        } = request;
        check_deadline(world, process, name, *owner);
        match (action, outcome) {
            (Action::Renew { tokens: None, .. } | Action::Count { .. }, Outcome::Gone) => assert!(
                state_of(process, name, *owner).is_none(),
                "loss: {owner:?} still holds {name:?}, which it has found gone"
            ),
            (Action::Release { .. }, Outcome::Failed(_)) => {
                check_retried(world, process, name, *owner)
            }
            (_, Outcome::Granted(..)) if action.is_chained() => {
                chained.push((name.clone(), *owner))
            }
            _ => {}
        }
    }
    if !chained.is_empty() {
        let check = check_taken_or_given_back(world.clone(), process.clone(), chained);
        world.tasks.spawn(&process.host, Role::Daemon, check);
    }
}

/// No grant counts that a server gave less than a grace after it forgot.
pub(crate) fn check_grace(requests: &[Request], outcomes: &[Outcome], too_soon: &[OwnerId]) {
    for (Request { name, owner, .. }, outcome) in requests.iter().zip(outcomes) {
        assert!(
            !(matches!(outcome, Outcome::Granted(..)) && too_soon.contains(owner)),
            "grace: {owner:?} is granted {name:?} by a server that has just forgotten"
        );
    }
}

/// A holder that is forced out leaves its placeholder alone while it works, for a grace at least.
pub(crate) fn check_sent(world: &World, process: &Process, requests: &[Request]) {
    let since = world.now().saturating_sub(at_least(world.plan.grace));
    let is_release = |request: &&Request| matches!(request.action, Action::Release { .. });
    for Request { name, owner, .. } in requests.iter().filter(is_release) {
        let holds = &world.keys.borrow()[key_of(name)].holds;
        assert!(
            !holds.lingers(Owner(process.host.id, *owner), since) || process.host.is_closing.get(),
            "force: {owner:?} frees {name:?} while its guard is in use"
        );
    }
}

/// A holder counts on no more time than its servers have stored, or than a grace after they forgot.
pub(crate) fn check_deadline(world: &World, process: &Process, name: &Name, owner: OwnerId) {
    let (now, state) = (world.now(), state_of(process, name, owner));
    let Some((state, until)) = state
        .as_ref()
        .and_then(|state| Some((state, state.stands_until(Timestamp::now())?)))
    else {
        return;
    };
    let (site, excuses) = (&mut *world.site.borrow_mut(), world.excuses.borrow());
    let (owner, mut servers) = (Owner(process.host.id, owner), site.homes(name));
    let mut needed = servers.len() / 2 + 1;
    let is_intact = !excuses.has_lost_writes_since(Duration::ZERO);
    if is_intact && world.plan.shape.confirms() && world.plan.skew.is_none() {
        servers.extend(world.plan.shape.beside(servers[0]));
        needed += 1;
    }
    let time_left = if is_intact { state.deadline() } else { until } - Timestamp::now();
    let backs_it = |server: &usize| {
        let stored = stored::millis_left(site.nodes[*server].at(now), name, owner);
        stored.unwrap_or(0) >= time_left.as_millis() as i64
    };
    let ends = process.host.clock.get().when(until - Timestamp::START);
    assert!(
        servers.into_iter().filter(backs_it).count() >= needed
            || (excuses.forgot_at()).is_some_and(|forgot| ends <= forgot + world.plan.grace)
            || excuses.cover_deadline(now, owner),
        "deadline: {owner:?} counts on {time_left:?} of {name:?}, which is more than is stored"
    );
    if !excuses.cover_deadline(now, owner) {
        check_rival(world, site, (name, owner), ends);
    }
}

/// The same for every holder, also one that gets no more replies.
pub(crate) fn check_deadlines(world: &World) {
    for (key, entry) in world.keys.borrow().iter().enumerate() {
        for Owner(id, owner) in entry.holds.owners() {
            let (process, name) = (world.process(id).unwrap(), name_of(key).as_str().into());
            let check = || check_deadline(world, &process, &name, owner);
            process.host.at(world.now(), check);
        }
    }
}

/// An old primary may grant for a grace, so it must have the lease for as much of that as is counted on.
fn check_rival(world: &World, site: &mut Site, (name, owner): (&Name, Owner), ends: Duration) {
    let (now, forgot_at) = (world.now(), world.excuses.borrow().forgot_at());
    let Some((rival, since)) = site.rival.filter(|(_, since)| forgot_at == Some(*since)) else {
        return;
    };
    let needed = ends.min(since + at_least(world.plan.grace));
    let needed = at_least(needed.saturating_sub(now));
    let stored = stored::millis_left(site.nodes[rival].at(now), name, owner);
    assert!(
        stored.unwrap_or(0) >= needed.as_millis() as i64
            || !site
                .homes(name)
                .iter()
                .any(|home| world.plan.shape.beside(rival).contains(home)),
        "rival: {owner:?} counts on {name:?} while the old primary could grant it"
    );
}

/// A release that has failed is not given up while its lease runs.
fn check_retried(world: &World, process: &Process, name: &Name, owner: OwnerId) {
    let owner = Owner(process.host.id, owner);
    let site = &mut *world.site.borrow_mut();
    let home = site.homes(name)[0];
    let primary = site.nodes[home].at(world.now());
    let is_retried = process
        .driver()
        .read(|engine| engine.has_pending_releases(engine.now()));
    assert!(
        is_retried
            || world.excuses.borrow().may_strand_keys
            || stored::millis_left(primary, name, owner).is_none(),
        "release: {owner:?} gives up on {name:?}"
    );
}

/// A `lock_all` keeps no later key while it waits for an earlier one.
async fn check_taken_or_given_back(
    world: Rc<World>,
    process: Rc<Process>,
    grants: Vec<(Name, OwnerId)>,
) {
    let granted = world.now();
    // Its first key may need an answer and a confirmation.
    sleep(3 * world.plan.timeout).await;
    for (name, owner) in grants {
        let state = state_of(&process, &name, owner);
        assert!(
            state.is_none_or(|state| state.interest() != Interest::Uncollected)
                || granted < process.host.calm_from.get(),
            "chain: {owner:?} keeps {name:?} out of order"
        );
    }
}

pub(crate) fn state_of(process: &Process, name: &Name, owner: OwnerId) -> Option<Arc<HoldState>> {
    process.driver().read(|engine| engine.state_of(name, owner))
}
