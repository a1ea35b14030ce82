//! Which faults a random run has, and when.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;

use super::failovers::{self, Fate};
use super::servers::{self, Remains};
use super::{forced, messages, processes, slots, witnesses};
use crate::simulation::host::{millis, sleep};
use crate::simulation::job::name_of;
use crate::simulation::link::Link;
use crate::simulation::network::Harm;
use crate::simulation::plan::{Plan, Shape, chance, pick, up_to};
use crate::simulation::rules::holds::at_least;
use crate::simulation::tasks::Role;
use crate::simulation::themes::Theme;
use crate::simulation::view::{RANGES, range_of};
use crate::simulation::world::World;
use crate::simulation::{caller, stored};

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
    Suspend,
    PauseServer,
    RestartWithData,

    Silence,
    Lag,
    DeadReplica,
    DeadSentinels,

    RestartEmpty,
    RestartFromFile,
    RestartFromSnapshot,
    RestartEach,
    EmptyReplica,
    Flush,
    Replace,
    Evict,
    ForceRelease,
    FailOver(Fate),
    TwoNames,
    TakeOver,
    Migrate,
    MigrateAndFlush,

    ClockForward,
    ClockBack,
}

use Fault::*;

/// Those under which exclusion holds with no grace.
const HARMLESS: &[Fault] = &[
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
    Suspend,
    PauseServer,
    RestartWithData,
];

/// Those that must end no hold.
const RIDDEN_OUT: &[Fault] = &[Silence, Lag, DeadReplica, DeadSentinels];

/// Those that make a primary forget.
const FORGETTING: &[Fault] = &[
    RestartEmpty,
    RestartFromFile,
    RestartFromSnapshot,
    RestartEach,
    EmptyReplica,
    Flush,
    Replace,
    Evict,
    ForceRelease,
    FailOver(Fate::Dies),
    FailOver(Fate::Stays),
    FailOver(Fate::Partitioned),
    FailOver(Fate::Misleads),
    TwoNames,
    TakeOver,
    Migrate,
    MigrateAndFlush,
];

/// Those after which a queue is still there, for a release to pass the lock on.
const SPARING_QUEUES: &[Fault] = &[RestartFromSnapshot, ForceRelease, FailOver(Fate::Stays)];

/// A jump also cuts a grace short, so it would excuse all of the above. No run has both.
const JUMPS: &[Fault] = &[ClockForward, ClockBack];

impl Fault {
    fn fits(self, plan: &Plan) -> bool {
        let (shape, has_replicas) = (plan.shape, plan.shape.copies() > 1);
        match self {
            ClockForward | ClockBack => !plan.has_new_servers || plan.grace.is_zero(),
            Silence | Replace => shape == Shape::Single,
            FailOver(Fate::Misleads) => {
                matches!(shape, Shape::Replicated { .. }) && !shape.has_sentinels()
            }
            Lag | DeadReplica | EmptyReplica | FailOver(_) => has_replicas,
            DeadSentinels => shape.has_sentinels(),
            RestartFromFile => plan.has_append_only_file,
            Evict => plan.can_evict,
            RestartEach | TwoNames => matches!(shape, Shape::Quorum(_)),
            TakeOver | Migrate | MigrateAndFlush => shape == Shape::Cluster,
            _ => true,
        }
    }
}

/// The families of a run's faults, each with the most kinds that it gives.
fn families(plan: &Plan, roll: u8) -> &'static [(&'static [Fault], usize)] {
    match (plan.theme, roll) {
        (Theme::Crowd | Theme::Weights | Theme::Tickets | Theme::Ring, 0..12) => &[],
        (Theme::Nesting | Theme::Pushes, 0..6) => &[],
        (Theme::Crowd | Theme::Nesting | Theme::Ring, ..17) => &[(HARMLESS, 3)],
        (Theme::Pushes, ..17) if plan.can_evict => &[(&[Evict], 1)],
        (Theme::Pushes, ..17) => &[(SPARING_QUEUES, 3)],
        (Theme::Chains, _) => &[],
        (Theme::Syncing, _) => &[(&[RestartFromFile], 1)],
        (Theme::Resharding, ..10) => &[(&[Migrate], 1)],
        (Theme::Resharding, ..17) => &[(&[MigrateAndFlush], 1)],
        _ if plan.grace.is_zero() => &[(HARMLESS, 5), (JUMPS, 1)],
        (_, 0) => &[],
        (_, 1..3) => &[(RIDDEN_OUT, 2)],
        (Theme::Any, 3..6) => &[(HARMLESS, 5), (RIDDEN_OUT, 1)],
        (Theme::Any, 6..8) => &[(HARMLESS, 3), (JUMPS, 2)],
        (_, 3..13) => &[(FORGETTING, 3)],
        _ => &[(FORGETTING, 4), (HARMLESS, 3), (RIDDEN_OUT, 1)],
    }
}

/// Draws a few kinds of fault, or none, and starts them around the plan's waves.
pub(crate) fn start(world: &Rc<World>) {
    let (plan, dice) = (&world.plan, &mut *world.dice.borrow_mut());
    let mut kinds = Vec::new();
    for &(family, most) in families(plan, dice.u8(..20)) {
        let fitting = family.iter().copied().filter(|fault| fault.fits(plan));
        let count = dice.usize(1..=most);
        kinds.extend(dice.choose_multiple(fitting, count));
    }
    let most = match plan.theme {
        Theme::Any => 3 * plan.waves.len(),
        Theme::Resharding => 3,
        _ => 6,
    };
    for _ in 0..dice.usize(1..=most) * usize::from(!kinds.is_empty()) {
        let scales = [10 * plan.latency, plan.timeout, plan.longest_fault()];
        let (mut after, mut lasting) = (pick(dice, &[scales[0], plan.period]), pick(dice, &scales));
        if plan.is_slow() {
            (after, lasting) = (plan.period, pick(dice, &[lasting, scales[2]]));
        }
        let start = pick(dice, &plan.waves) + up_to(dice, after);
        let (fault, length, owner) = (pick(dice, &kinds), up_to(dice, lasting), world.clone());
        world.faults_left.update(|left| left + 1);
        let task = async move {
            sleep(start).await;
            if cause(&owner, fault, length).await.is_some() {
                owner.count("faults");
            }
            owner.faults_left.update(|left| left - 1);
        };
        world.tasks.spawn(&world.backstage, Role::Errand, task);
    }
}

/// Returns `None` if the fault's victim is out of reach, because of another fault.
async fn cause(world: &Rc<World>, fault: Fault, length: Duration) -> Option<()> {
    let plan = &world.plan;
    let process = world.draw(|dice| dice.choice(world.processes.borrow().iter()).cloned())?;
    let key = world.draw(|dice| dice.usize(..plan.keys));
    let server = world.draw(|dice| pick(dice, &world.site.borrow().homes(&name_of(key))));
    let if_up = |server: usize| (!world.site.borrow().nodes[server].is_down).then_some(server);
    let replica = world.draw(|dice| dice.choice(plan.shape.beside(server)));
    let if_following = |replica: usize| {
        world.site.borrow().nodes[replica]
            .follows
            .and(Some(replica))
    };
    let lateness = [4 * plan.latency, plan.timeout, plan.longest_fault()];
    let lateness = world.draw(|dice| pick(dice, &lateness));
    let coin = || world.draw(|dice| dice.bool());
    let link = Link {
        world: world.clone(),
        process: process.clone(),
    };
    world.note(|| format!("FAULT {fault:?}, {length:?} (s{server} and k{key}, if it takes those)"));
    // A holder that reaches the server soon learns what has happened.
    let cut_holder_off = || {
        if plan.is_slow() && coin() {
            let holder = world.keys.borrow()[key]
                .holds
                .owners()
                .first()
                .map(|owner| owner.0);
            let length = world.draw(|dice| up_to(dice, plan.longest_fault()));
            messages::cut_off(world, holder.unwrap_or(process.host.id), length);
        }
    };
    if FORGETTING.contains(&fault) && fault != RestartFromFile {
        cut_holder_off();
    }
    match fault {
        Lose => messages::harm_some(world, Harm::Lose, length).await,
        Delay => messages::harm_some(world, Harm::Delay(lateness), length).await,
        Repeat => messages::harm_some(world, Harm::Repeat(lateness), length).await,
        Refuse => messages::harm_some(world, Harm::Refuse, length).await,
        UnknownErrors => messages::harm_some(world, Harm::UnknownError, length).await,
        ForgeGrant => messages::forge_grant(world, process.host.id, server),
        Partition => messages::partition(world, length).await,
        PauseServer => messages::pause_server(world, server, length).await,
        Silence => messages::silence(world)?,

        Crash => {
            processes::crash(world, &process);
            caller::start_process(world);
        }
        Close if process.host.is_closing.get() => return None,
        Close => {
            caller::start_process(world);
            processes::close(link, length).await;
        }
        Stall => processes::stall(world, &process, length),
        Pause => processes::pause(world, &process, length),
        Suspend => processes::suspend(world, &process, length),

        Lag => witnesses::lag(world, if_following(replica?)?, length),
        DeadReplica | EmptyReplica => {
            let remains = match fault {
                DeadReplica => Remains::Everything,
                _ => Remains::Nothing,
            };
            witnesses::kill_replica(world, if_up(if_following(replica?)?)?, length, remains).await;
        }
        DeadSentinels => witnesses::kill_sentinels(world, length).await,

        RestartWithData => {
            servers::restart(world, if_up(server)?, length, Remains::Everything).await
        }
        RestartEmpty => servers::restart(world, if_up(server)?, length, Remains::Nothing).await,
        RestartFromFile | RestartFromSnapshot => {
            let state = || {
                let node = &world.site.borrow().nodes[server];
                (node.session, node.follows)
            };
            let (before, data) = (state(), world.site.borrow().nodes[server].data.clone());
            let (age, remains) = match fault {
                RestartFromFile => {
                    let unsynced = at_least(millis(2000));
                    let age = if coin() { unsynced } else { lateness };
                    (age.min(unsynced), Remains::File(data))
                }
                _ => (lateness, Remains::Snapshot(data)),
            };
            sleep(age).await;
            (state() == before).then_some(())?;
            if fault == RestartFromFile {
                cut_holder_off();
            }
            world.note(|| format!("FAULT s{server} stops, and loses the last {age:?}"));
            servers::restart(world, if_up(server)?, length, remains).await;
        }
        RestartEach => {
            for server in (0..plan.shape.shards()).filter_map(if_up) {
                world.note(|| format!("FAULT s{server} restarts empty"));
                servers::restart(world, server, millis(5), Remains::Nothing).await;
                sleep(length / 2).await;
            }
        }
        Flush => servers::flush(world, if_up(server)?),
        Replace => servers::replace(world, if_up(server)?),
        Evict => servers::evict(world, if_up(server)?, world.draw(|dice| chance(dice, 70))),
        ForceRelease => {
            // The holder must then learn of it by a beat.
            if plan.is_slow() && coin() {
                messages::lose_notices(world, 10 * plan.latency);
            }
            link.spawn(Role::Errand, async move |link| {
                forced::force_release(link, key).await;
            });
        }
        FailOver(fate) => {
            if coin() {
                witnesses::lag(world, if_following(replica?)?, lateness);
                sleep(lateness / 2).await;
            }
            let is_primary = world.site.borrow().truth.owners.contains(&server);
            failovers::fail_over(world, is_primary.then_some(server)?, fate, length).await?;
        }
        TwoNames => servers::give_two_names(world, server, length).await,
        TakeOver => slots::take_over(world, server).await?,
        Migrate => {
            if coin() {
                let data = world.site.borrow().nodes[server].data.clone();
                servers::restart(
                    world,
                    if_up(server)?,
                    Duration::ZERO,
                    Remains::Snapshot(data),
                )
                .await;
                sleep(length / 3).await;
            }
            slots::migrate(world, range_of(plan.shape, &stored::key(&name_of(key)))).await?;
        }
        MigrateAndFlush => {
            // In either order, and mostly between two beats.
            let span = millis(if coin() { 50 } else { 700 });
            let soon = || sleep(world.draw(|dice| up_to(dice, span)));
            let migrate = async {
                soon().await;
                let mut ranges = world.site.borrow().truth.ranges_of(server);
                ranges.extend((0..RANGES).filter(|_| coin() && coin()));
                slots::migrate(world, world.draw(|dice| dice.choice(ranges))?).await
            };
            let flush = async {
                soon().await;
                let home = world.site.borrow().homes(&name_of(key))[0];
                if_up(if coin() { home } else { server }).map(|one| servers::flush(world, one))
            };
            join(migrate, flush).await.0?;
        }
        ClockForward | ClockBack => {
            servers::jump_clock(world, server, length, fault == ClockForward)
        }
    }
    Some(())
}
