//! Faults of one server.

use std::time::Duration;

use redis_model::Server;

use crate::protocol::Notice;
use crate::simulation::host::{millis, sleep};
use crate::simulation::plan::{DEAD_WAITERS, Shape, chance, pick};
use crate::simulation::replication::tell_replicas;
use crate::simulation::rules::holds::at_least;
use crate::simulation::rules::replies;
use crate::simulation::stored::{self, Owner};
use crate::simulation::view::RANGES;
use crate::simulation::world::World;

/// The longest from a change until each client that can reach the servers has acted on it.
pub(super) const NOTICE: Duration = millis(3500);

/// Disturbs everybody for `length`, for the grace after that, and until stale leases have ended.
pub(super) fn disturb(world: &World, length: Duration) {
    let until = world.now() + length + world.grace_and_notice() + world.recovery();
    let mut excuses = world.excuses.borrow_mut();
    excuses.disturb_all(until);
    excuses.may_strand_keys = true;
}

/// The same for the only copy's loss, which leaves no lease to wait for.
fn disturb_briefly(world: &World, length: Duration) {
    if world.plan.shape != Shape::Single {
        return disturb(world, length);
    }
    let effects = world.grace_and_notice() + 2 * world.plan.timeout + DEAD_WAITERS;
    let mut excuses = world.excuses.borrow_mut();
    excuses.disturb_all(world.now() + length + effects);
    excuses.may_strand_keys = true;
}

/// Tells the rules that `server` may have forgotten the locks in these ranges of hash slots.
pub(super) fn close(world: &World, server: usize, ranges: impl IntoIterator<Item = usize>) {
    let node = &mut world.site.borrow_mut().nodes[server];
    for range in ranges {
        node.closed_until[range] = world.now() + at_least(world.plan.grace);
    }
    world.excuses.borrow_mut().forget(world.now());
}

/// Whether anything but the memory of `server` has a lease of `owner`.
pub(super) fn has_second_copy(world: &World, server: usize, owner: Owner) -> bool {
    let site = &mut *world.site.borrow_mut();
    let has_it = |other: usize| {
        let leases = stored::leases(&mut site.nodes[other].data);
        leases.iter().any(|lease| lease.owner == owner)
    };
    let others = world.plan.shape.beside(server);
    world.plan.has_append_only_file || others.into_iter().any(has_it)
}

/// Changes the data of `server`, and so of its copies. Returns whose leases that cuts short.
pub(super) fn destroy(
    world: &World,
    server: usize,
    change: impl FnOnce(&mut Server),
) -> Vec<Owner> {
    let victims = {
        let node = &mut world.site.borrow_mut().nodes[server];
        let mut before = node.at(world.now()).clone();
        change(&mut node.data);
        node.offset += 1;
        stored::cut_short(&mut before, node.at(world.now()))
    };
    let copied = |owner: &Owner| has_second_copy(world, server, *owner);
    let copied = Vec::from_iter(victims.iter().copied().filter(copied));
    let mut excuses = world.excuses.borrow_mut();
    excuses.destroy_copies(copied);
    excuses.lose_writes(world.now());
    tell_replicas(world, &world.site.borrow(), server);
    victims
}

pub(super) fn flush(world: &World, server: usize) {
    let victims = destroy(world, server, |data| *data = Server::default());
    world.excuses.borrow_mut().flush(server, victims);
    world.site.borrow_mut().nodes[server].was_flushed = true;
    close(world, server, 0..RANGES);
    disturb_briefly(world, Duration::ZERO);
}

/// The address now leads to another server, which has run for long. The old one is gone.
pub(super) fn replace(world: &World, server: usize) {
    flush(world, server);
    let site = &mut *world.site.borrow_mut();
    let id = site.new_id();
    let node = &mut site.nodes[server];
    (node.run_id, node.history, node.former_history) = (id, id, None);
    (node.session, node.started, node.evictions) = (node.session + 1, None, 0);
}

/// Evicts another program's key, and some of ours: those with an expiry, or any.
pub(super) fn evict(world: &World, server: usize, spares_the_counter: bool) {
    let (mut count, percent) = (1, world.draw(|dice| pick(dice, &[10, 50])));
    destroy(world, server, |data| {
        for key in data.keys() {
            let is_spared = spares_the_counter && stored::is_counter(&key);
            if world.draw(|dice| chance(dice, percent)) && !is_spared {
                world.note(|| format!("FAULT s{server} evicts {}", key.escape_ascii()));
                data.remove(key);
                count += 1;
            }
        }
    });
    world.site.borrow_mut().nodes[server].evictions += count;
    close(world, server, 0..RANGES);
    disturb(world, Duration::ZERO);
}

pub(super) fn jump_clock(world: &World, server: usize, length: Duration, is_forward: bool) {
    world.jumps.update(|jumps| jumps + length);
    let now = world.now();
    let victims = {
        let node = &mut world.site.borrow_mut().nodes[server];
        let mut before = node.at(now).clone();
        if is_forward {
            node.clock.jump_forward(length);
        } else {
            node.clock.jump_back(length);
        }
        stored::cut_short(&mut before, node.at(now))
    };
    world.excuses.borrow_mut().betray(victims);
    world.excuses.borrow_mut().lose_writes(now);
    disturb(world, Duration::ZERO);
}

/// What a server has when it comes back.
pub(crate) enum Remains {
    Everything,
    /// Its append-only file, which lacks no more than the last two seconds.
    File(Server),
    Snapshot(Server),
    Nothing,
}

pub(super) fn stop(world: &World, server: usize) {
    let site = &mut *world.site.borrow_mut();
    let node = &mut site.nodes[server];
    (node.is_down, node.session) = (true, node.session + 1);
    node.replicas.clear();
    for other in world.plan.shape.beside(server) {
        site.nodes[other].replicas.remove(&server);
    }
}

pub(crate) fn start(world: &World, server: usize, remains: Remains) {
    let was_saved = match remains {
        Remains::Everything => !world.plan.has_append_only_file,
        // Replicas follow it back in time.
        Remains::File(data) if world.plan.shape.copies() > 1 => {
            destroy(world, server, |present| *present = data);
            false
        }
        Remains::File(data) => {
            world.site.borrow_mut().nodes[server].data = data;
            false
        }
        Remains::Snapshot(data) => {
            destroy(world, server, |present| *present = data);
            true
        }
        Remains::Nothing => {
            destroy(world, server, |present| *present = Server::default());
            false
        }
    };
    let site = &mut *world.site.borrow_mut();
    let id = site.new_id();
    let node = &mut site.nodes[server];
    (node.is_down, node.session) = (false, node.session + 1);
    (node.run_id, node.started, node.evictions) = (id, Some(world.now()), 0);
    node.was_flushed = false;
    node.has_backlog = was_saved && node.has_backlog;
    if node.follows.is_none() {
        node.former_history = node.has_backlog.then_some(node.history);
        node.history = id;
    }
    tell_replicas(world, site, server);
}

/// Takes a primary down for `length`.
pub(crate) async fn restart(world: &World, server: usize, length: Duration, remains: Remains) {
    if matches!(remains, Remains::Nothing) {
        disturb_briefly(world, length);
    } else {
        disturb(world, length);
    }
    // A client that an address misleads has nobody to learn better from.
    if !world.site.borrow().misled.is_empty() {
        (world.excuses.borrow_mut()).cut_off(None, world.now() + length);
    }
    stop(world, server);
    sleep(length).await;
    let has_forgotten = !matches!(remains, Remains::Everything);
    start(world, server, remains);
    if has_forgotten {
        close(world, server, 0..RANGES);
        replies::check_deadlines(world);
    }
    reconnect(world);
}

pub(super) fn reconnect(world: &World) {
    let processes = world.processes.borrow();
    (processes.iter()).for_each(|process| process.notify(Notice::Reconnected));
}

/// One name of a quorum leads to the server of another for `length`. Open connections may stay.
pub(super) async fn give_two_names(world: &World, name: usize, length: Duration) {
    disturb(world, length);
    let other = (name + 1) % world.plan.shape.shards();
    for server in [other, name] {
        world.site.borrow_mut().names[name] = server;
        for process in world.processes.borrow().iter() {
            if server == name || world.draw(|dice| dice.bool()) {
                process.lines[name].disconnect();
            }
        }
        sleep(length * u32::from(server == other)).await;
    }
}
