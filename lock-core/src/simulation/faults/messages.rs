//! Faults of the network. None of them excuses an overlap.

use std::time::Duration;

use crate::protocol::Notice;
use crate::simulation::host::sleep;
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
    let harm = world.draw(|dice| pick(dice, &[Harm::Lose, Harm::Refuse, Harm::HoldBack]));
    let mut cuts = Vec::new();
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
    world.post(Message {
        process,
        server,
        body,
    });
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
    for trouble in troubles {
        world.note(|| format!("FAULT {trouble:?}"));
        let lateness = match trouble.harm {
            Harm::Delay(most) | Harm::Repeat(most) => Some(most),
            Harm::HoldBack => Some(Duration::ZERO),
            Harm::Lose | Harm::Refuse | Harm::UnknownError => None,
        };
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
    sleep(length).await;
}
