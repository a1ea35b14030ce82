//! Faults of the network. None of them excuses an overlap by itself.

use std::time::Duration;

use super::servers::NOTICE;
use crate::protocol::Notice;
use crate::simulation::host::{millis, sleep};
use crate::simulation::job::name_of;
use crate::simulation::message::{Body, Message};
use crate::simulation::network::{Harm, Lane, Trouble};
use crate::simulation::plan::{Shape, chance, pick};
use crate::simulation::world::World;

/// Harms some of the messages of some links.
pub(super) async fn harm_some(world: &World, harm: Harm, length: Duration) {
    let lanes = [
        None,
        Some(Lane::Requests),
        Some(Lane::Replies),
        Some(Lane::Notices),
    ];
    let (lane, percent) = world.draw(|dice| (pick(dice, &lanes), pick(dice, &[10, 40, 100])));
    let trouble = Trouble {
        lane,
        percent,
        ..on_some_links(world, harm, length)
    };
    last(world, &[trouble], length).await;
}

/// Cuts each process off from some of the servers.
pub(super) async fn partition(world: &World, length: Duration) {
    let (harm, mut cuts) = (draw_cut(world), Vec::new());
    for process in world.processes.borrow().iter() {
        let servers = (0..world.plan.shape.servers()).filter(|_| world.draw(|dice| dice.bool()));
        cuts.extend(servers.map(|server| Trouble {
            process: Some(process.host.id),
            server: Some(server),
            ..on_some_links(world, harm, length)
        }));
    }
    last(world, &cuts, length).await;
    let cut_off = cuts.iter().filter_map(|cut| world.process(cut.process?));
    cut_off.for_each(|process| process.notify(Notice::Reconnected));
}

/// A server that pauses finds its requests waiting.
pub(super) async fn pause_server(world: &World, server: usize, length: Duration) {
    let trouble = Trouble {
        process: None,
        server: Some(server),
        lane: Some(Lane::Requests),
        ..on_some_links(world, Harm::HoldBack, length)
    };
    last(world, &[trouble], length).await;
}

/// Somebody who can publish, but can't read the queue, claims that `process` has been granted a lock.
pub(super) fn forge_grant(world: &World, process: usize, server: usize) {
    let (key, secret) = world.draw(|dice| (dice.usize(..world.plan.keys), dice.u64(..1 << 53)));
    let (key, grant) = (format!("lock:{}", name_of(key)), format!("{secret} 1 1"));
    let body = Body::Notice([key.as_bytes(), b"\xff", grant.as_bytes()].concat());
    world.post(Message::new(process, server, body));
}

/// Cuts `process` off from every server.
pub(crate) fn cut_off(world: &World, process: usize, length: Duration) {
    let cut = Trouble {
        process: Some(process),
        server: None,
        ..on_some_links(world, draw_cut(world), length)
    };
    begin(world, &[cut]);
}

/// The requests of `process` run, but it doesn't learn that.
pub(crate) fn lose_replies(world: &World, process: usize, length: Duration) {
    let loss = Trouble {
        process: Some(process),
        server: None,
        lane: Some(Lane::Replies),
        ..on_some_links(world, Harm::Lose, length)
    };
    begin(world, &[loss]);
}

/// No process gets a notice, though all reach their servers.
pub(super) fn lose_notices(world: &World, length: Duration) {
    let loss = Trouble {
        process: None,
        server: None,
        lane: Some(Lane::Notices),
        ..on_some_links(world, Harm::Lose, length)
    };
    begin(world, &[loss]);
}

/// Parts `processes` and `servers` from all the others.
pub(super) fn split(world: &World, processes: &[usize], servers: &[usize], length: Duration) {
    let (harm, mut cuts) = (draw_cut(world), Vec::new());
    for process in 0..world.started_processes.get() {
        let is_across = |server: &usize| servers.contains(server) != processes.contains(&process);
        let across = (0..world.plan.shape.servers()).filter(is_across);
        cuts.extend(across.map(|server| Trouble {
            process: Some(process),
            server: Some(server),
            ..on_some_links(world, harm, length)
        }));
    }
    begin(world, &cuts);
}

/// Nothing gets through for three seconds, unless another fault is near.
pub(super) fn silence(world: &World) -> Option<()> {
    let (now, length) = (world.now(), millis(3000));
    let excuses = &mut *world.excuses.borrow_mut();
    (now >= excuses.all_calm_from()).then_some(())?;
    let trouble = Trouble {
        process: None,
        server: None,
        ..on_some_links(world, draw_cut(world), length)
    };
    excuses.silence(now..now + length + world.recovery());
    excuses.cut_off(None, now + length + NOTICE);
    excuses.may_strand_keys = true;
    world.network.borrow_mut().troubles.push(trouble);
    Some(())
}

/// Tells the rules that `process`, or any, may not reach a server `until` then.
pub(super) fn note_cut(world: &World, process: Option<usize>, until: Duration) {
    world.excuses.borrow_mut().cut_off(process, until + NOTICE);
}

fn draw_cut(world: &World) -> Harm {
    world.draw(|dice| pick(dice, &[Harm::Lose, Harm::Refuse, Harm::HoldBack]))
}

fn on_some_links(world: &World, harm: Harm, length: Duration) -> Trouble {
    let (processes, servers) = (world.started_processes.get(), world.plan.shape.servers());
    world.draw(|dice| Trouble {
        harm,
        percent: 100,
        process: chance(dice, 50).then(|| dice.usize(..processes)),
        server: chance(dice, 50).then(|| dice.usize(..servers)),
        lane: None,
        until: world.now() + length,
    })
}

async fn last(world: &World, troubles: &[Trouble], length: Duration) {
    begin(world, troubles);
    sleep(length).await;
}

fn begin(world: &World, troubles: &[Trouble]) {
    for trouble in troubles {
        world.note(|| format!("FAULT {trouble:?}"));
        let lateness = match trouble.harm {
            Harm::Delay(most) | Harm::Repeat(most) => Some(most),
            Harm::HoldBack => Some(Duration::ZERO),
            Harm::Lose | Harm::Refuse | Harm::UnknownError => None,
        };
        if trouble.lane != Some(Lane::Notices) && !matches!(trouble.harm, Harm::Repeat(_)) {
            note_cut(
                world,
                trouble.process,
                trouble.until + lateness.unwrap_or_default(),
            );
        }
        let mut excuses = world.excuses.borrow_mut();
        let until = trouble.until + lateness.unwrap_or_default() + world.recovery();
        if trouble.lane == Some(Lane::Notices) {
            // That makes waits longer, and nothing else.
            excuses.disturb_some(until);
        } else {
            excuses.disturb_all(until);
        }
        // An acquire can run after its last release, and a quorum is content with a majority.
        excuses.may_strand_keys |=
            lateness.is_some() || matches!(world.plan.shape, Shape::Quorum(_));
    }
    world.network.borrow_mut().troubles.extend(troubles);
}
