//! Which faults a random run has, and when.

use std::rc::Rc;
use std::time::Duration;

use redis_model::Server;

use super::{messages, processes, servers};
use crate::simulation::caller;
use crate::simulation::host::{millis, sleep};
use crate::simulation::link::Link;
use crate::simulation::network::Harm;
use crate::simulation::plan::{Plan, Shape, chance, pick, up_to};
use crate::simulation::site::Replica;
use crate::simulation::tasks::Role;
use crate::simulation::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Lose,
    Delay,
    Repeat,
    Refuse,
    UnknownErrors,
    ForgeGrant,
    Partition,
    Crash,
    Close,
    Stall,
    Pause,
    PauseServer,
    RestartWithData,
    RestartEmptyKeptOut,
    Lag,
    Suspend,
    RestartEmpty,
    RestartFromSnapshot,
    FailOver,
    SplitPrimaries,
    Evict,
    ForceRelease,
    ClockForward,
    ClockBack,
}

/// Those under which exclusion holds.
const HARMLESS: [Fault; 15] = {
    use Fault::*;
    [
        Lose,
        Delay,
        Repeat,
        Refuse,
        UnknownErrors,
        ForgeGrant,
        Partition,
        Crash,
        Close,
        Stall,
        Pause,
        PauseServer,
        RestartWithData,
        RestartEmptyKeptOut,
        Lag,
    ]
};

const HARMFUL: [Fault; 9] = {
    use Fault::*;
    [
        Suspend,
        RestartEmpty,
        RestartFromSnapshot,
        FailOver,
        SplitPrimaries,
        Evict,
        ForceRelease,
        ClockForward,
        ClockBack,
    ]
};

impl Fault {
    fn fits(self, shape: Shape) -> bool {
        use Fault::*;
        let has_replica = matches!(shape, Shape::Replicated { .. });
        match self {
            Lag | FailOver | SplitPrimaries => has_replica,
            RestartEmptyKeptOut | RestartEmpty | RestartFromSnapshot => !has_replica,
            _ => true,
        }
    }
}

/// Draws a few kinds of fault, or none, and starts them around the plan's first waves.
pub(crate) fn start(world: &Rc<World>) {
    let (plan, dice) = (&world.plan, &mut *world.dice.borrow_mut());
    let harmful = if dice.bool() { &HARMFUL[..] } else { &[] };
    let fitting = HARMLESS
        .iter()
        .chain(harmful)
        .filter(|fault| fault.fits(plan.shape));
    let count = pick(dice, &[0, 1, 2, 3, 5, 8]);
    let mut kinds = dice.choose_multiple(fitting.copied(), count);
    if Fault::Lag.fits(plan.shape) && count > 0 {
        kinds.push(pick(dice, &[Fault::FailOver, Fault::SplitPrimaries]));
    }
    for _ in 0..if count == 0 { 0 } else { dice.u8(4..32) } {
        let wave = pick(dice, &plan.waves[..Plan::STORMY_WAVES]);
        let scales = [10 * plan.latency, plan.timeout, plan.longest_fault()];
        let (after, lasting) = (pick(dice, &[scales[0], plan.waves[1]]), pick(dice, &scales));
        let (start, length) = (wave + up_to(dice, after), up_to(dice, lasting));
        let (fault, owner) = (pick(dice, &kinds), world.clone());
        world
            .tasks
            .spawn(&world.backstage, Role::Errand, async move {
                sleep(start).await;
                if cause(&owner, fault, length).await.is_some() {
                    owner.count("faults");
                }
            });
    }
}

/// Returns `None` if the fault's victim is out of reach, because of another fault.
async fn cause(world: &Rc<World>, fault: Fault, length: Duration) -> Option<()> {
    let process = world.draw(|dice| dice.choice(world.processes.borrow().iter()).cloned())?;
    let server = world.draw(|dice| dice.usize(world.site.borrow().primaries()));
    let is_up = || (!world.site.borrow().nodes[server].is_down).then_some(());
    let lateness = world.draw(|dice| {
        pick(
            dice,
            &[
                4 * world.plan.latency,
                world.plan.timeout,
                world.plan.longest_fault(),
            ],
        )
    });
    // A restart takes longer than a counter can be ahead of its clock.
    let downtime = length + millis(5);
    world.note(|| format!("FAULT {fault:?}, {length:?} (s{server}, if it takes a server)"));
    match fault {
        Fault::Lose => messages::harm_some(world, Harm::Lose, length).await,
        Fault::Delay => messages::harm_some(world, Harm::Delay(lateness), length).await,
        Fault::Repeat => messages::harm_some(world, Harm::Repeat(lateness), length).await,
        Fault::Refuse => messages::harm_some(world, Harm::Refuse, length).await,
        Fault::UnknownErrors => messages::harm_some(world, Harm::UnknownError, length).await,
        Fault::ForgeGrant => messages::forge_grant(world, process.host.id, server),
        Fault::Partition => messages::partition(world, length).await,
        Fault::PauseServer => messages::pause_server(world, server, length).await,

        Fault::Crash => {
            processes::crash(world, &process);
            caller::start_process(world);
        }
        Fault::Close if process.host.is_closing.get() => return None,
        Fault::Close => {
            caller::start_process(world);
            let world = world.clone();
            processes::close(Link { world, process }, length).await;
        }
        Fault::Stall => processes::stall(world, &process, length),
        Fault::Pause => processes::pause(world, &process, length),
        Fault::Suspend if world.now() < process.host.paused_until.get() => return None,
        Fault::Suspend => processes::suspend(world, &process, length),

        Fault::RestartWithData => {
            is_up()?;
            servers::restart(world, server, downtime).await;
        }
        Fault::RestartEmptyKeptOut => {
            is_up()?;
            servers::restart_empty_kept_out(world, server).await;
        }
        Fault::RestartEmpty | Fault::RestartFromSnapshot => {
            let mut data = Server::default();
            if fault == Fault::RestartFromSnapshot {
                data = world.site.borrow().nodes[server].data.clone();
                sleep(lateness).await;
            }
            is_up()?;
            world.note(|| format!("FAULT s{server} loses data"));
            servers::tamper(world, server, |node| node.data = data);
            servers::restart(world, server, downtime).await;
        }
        Fault::Lag => servers::lag(world, length),
        Fault::FailOver | Fault::SplitPrimaries => {
            if world.draw(|dice| dice.bool()) {
                servers::lag(world, lateness);
                sleep(lateness / 2).await;
            }
            (world.site.borrow().replica == Replica::Following).then_some(())?;
            let mut left_behind = Vec::from_iter(0..world.started_processes.get());
            left_behind
                .retain(|_| fault == Fault::SplitPrimaries && world.draw(|dice| dice.bool()));
            world.note(|| format!("FAULT the replica is promoted; {left_behind:?} stay behind"));
            servers::fail_over(world, left_behind, length).await;
        }
        Fault::Evict => servers::evict(world, server, world.draw(|dice| chance(dice, 70))),
        Fault::ForceRelease => {
            servers::force_release(world, world.draw(|dice| dice.usize(..world.plan.keys)))
        }
        Fault::ClockForward => servers::jump_clock(world, server, length, true),
        Fault::ClockBack => servers::jump_clock(world, server, length, false),
    }
    Some(())
}
