//! The program: it uses the public API, and shows the rules what it sees.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::oneshot;

use super::host::{millis, sleep};
use super::job::{Extra, Job, Sequel, Work, name_of};
use super::link::Link;
use super::message::{Body, Message};
use super::plan::{chance, pick, up_to};
use super::record::Record;
use super::rules::holds::Term;
use super::rules::visit::Visit;
use super::sequel::{self, Parcel};
use super::tasks::Role;
use super::world::World;
use crate::api::{Guard, Held};
use crate::model::Kind;

/// Starts a process with the callers of the plan.
pub(super) fn start_process(world: &Rc<World>) {
    let link = Link::start(world);
    for _ in 0..world.plan.callers_each {
        link.spawn(Role::Caller, follow_waves);
    }
}

async fn follow_waves(link: Link) {
    let (world, plan) = (&link.world, &link.world.plan);
    for wave in &plan.waves {
        join_wave(&link, *wave).await;
    }
    for _ in 0..plan.calm_waves {
        join_wave(&link, await_calm(world).await).await;
    }
}

/// Waits until the faults have no more effects. Gives the next whole second, when callers can meet.
pub(super) async fn await_calm(world: &World) -> Duration {
    let calm_from = || world.excuses.borrow().all_calm_from();
    while world.faults_left.get() > 0 || world.now() < calm_from() {
        sleep(calm_from().saturating_sub(world.now()).max(millis(500))).await;
    }
    Duration::from_secs(world.now().as_secs() + 1)
}

async fn join_wave(link: &Link, wave: Duration) {
    let (world, plan) = (&link.world, &link.world.plan);
    let Some(rest) = wave.checked_sub(world.now()) else {
        return;
    };
    // Callers that start at the same moment share a batch.
    let delay = world.draw(|dice| up_to(dice, 4 * plan.latency) * u32::from(dice.bool()));
    sleep(rest + delay).await;
    for _ in 0..world.draw(|dice| dice.usize(1..=plan.jobs_per_wave)) {
        let job = perform(link, world.draw(|dice| plan.draw_job(dice)));
        maybe_cancel(link, job).await;
    }
}

/// May drop `job` after some time, or when it is woken and before it has seen why.
async fn maybe_cancel(link: &Link, job: impl Future<Output = ()>) {
    let (world, mut job) = (&link.world, pin!(job));
    if !world.draw(|dice| chance(dice, world.plan.cancels)) {
        return job.await;
    }
    let longest = world.draw(|dice| pick(dice, &[2, 10, 2000])) * world.plan.latency;
    let (limit, mut polls) = world.draw(|dice| (up_to(dice, longest), 0..dice.u8(1..6)));
    let job = poll_fn(|cx| {
        polls
            .next()
            .map_or(Poll::Ready(()), |_| job.as_mut().poll(cx))
    });
    link.within(Some(limit), job).await;
}

pub(super) async fn perform(link: &Link, job: Job) {
    let lock = job.lock(&link.process.client);
    let mut record = Record::begin(link, job);
    let guard = match lock.acquire().await {
        Ok(guard) => guard,
        Err(error) => return record.end_wait(Some(&error)),
    };
    record.end_wait(None);
    record.begin_hold(&guard);
    hold(&record, guard).await;
}

/// All that a job does between its grant and its release.
async fn hold(record: &Record<'_>, mut guard: Guard) {
    let (link, world, visit) = (record.link, &record.link.world, record.visit.clone());
    let mut term = Term::new(world.now(), &visit, &world.excuses.borrow());

    // It never asks whether it still holds: only the check of its token protects the rows.
    let mut reads = Vec::new();
    for &key in visit
        .job
        .keys
        .iter()
        .filter(|_| visit.job.options.claim.kind == Kind::Exclusive)
    {
        let name = name_of(key);
        let (token, id) = guard.token_for(&name).zip(guard.id_for(&name)).unwrap();
        let balance = world.keys.borrow_mut()[key].row.read(token, &id);
        reads.extend(balance.map(|balance| (key, token, id, balance)));
    }
    let second_guard = match visit.job.extra {
        Some(extra) => Box::pin(do_extra(link, &visit, extra, &guard, &mut term)).await,
        None => None,
    };
    work(link, visit.job.work).await;
    for (key, token, id, balance) in reads {
        if !world.keys.borrow_mut()[key].row.write(token, &id, balance) {
            world.count("late writes refused");
        }
    }

    let check = |is_held| term.check(world.now(), &visit, is_held, &world.excuses.borrow());
    check(guard.is_held());
    if !guard.is_held() {
        term.check_loss(world.now(), &visit, &world.excuses.borrow());
    }
    let held = Held::clone(&guard);
    match visit.job.sequel {
        None => {}
        Some(Sequel::Downgrade) => {
            let Ok(reader) = Box::pin(sequel::downgrade(record, guard)).await else {
                return check(false);
            };
            guard = reader;
            work(link, visit.job.work).await;
            check(guard.is_held());
        }
        Some(Sequel::PassOn(takers)) => {
            let Ok(parcel) = Box::pin(sequel::detach(record, guard)).await else {
                return check(false);
            };
            assert!(!held.is_held(), "{visit} holds what it has detached");
            return deliver(world, Rc::new(parcel), takers, visit.job.options.lease);
        }
    }
    for &key in &visit.job.keys {
        world.keys.borrow_mut()[key].holds.let_go(&visit);
    }
    for guard in [Some(guard), second_guard].into_iter().flatten() {
        if visit.job.drops_guard {
            drop(guard);
        } else if guard.release().await.is_err() {
            check(false);
        }
    }
    assert!(!held.is_held(), "{visit} still holds after its release");
}

/// Has callers in any processes try the ticket: most at once, and some too late.
fn deliver(world: &Rc<World>, parcel: Rc<Parcel>, takers: u8, lease: Duration) {
    for _ in 0..takers {
        let (process, delay) = world.draw(|dice| {
            let longest = if chance(dice, 10) {
                lease
            } else {
                world.plan.latency
            };
            (
                pick(dice, &world.processes.borrow()),
                up_to(dice, 2 * longest),
            )
        });
        let (world, parcel) = (world.clone(), parcel.clone());
        Link { world, process }.spawn(Role::Caller, async move |link| {
            sleep(delay).await;
            let job = async {
                if let Some((record, guard)) = sequel::resume(&link, &parcel).await {
                    hold(&record, guard).await;
                }
            };
            maybe_cancel(&link, job).await;
        });
    }
}

async fn work(link: &Link, work: Work) {
    match work {
        Work::Lasting(length) => sleep(length).await,
        Work::UntilItsTurn => {
            let (sender, turn) = oneshot::channel();
            let (process, body) = (link.process.host.id, Body::Turn(sender));
            link.world.post(Message::new(process, 0, body));
            _ = turn.await;
        }
    }
}

/// Returns the second guard, if that gives one.
async fn do_extra(
    link: &Link,
    visit: &Visit,
    extra: Extra,
    guard: &Guard,
    term: &mut Term,
) -> Option<Guard> {
    let (world, called) = (&link.world, link.world.now());
    let lock = visit.job.lock(&link.process.client);
    let is_same = |inner: &Held| {
        let is_same = (inner.token(), inner.id()) == (guard.token(), guard.id());
        assert!(is_same, "{visit} has re-entered with another token or id");
    };
    let result = match extra {
        Extra::Reenter => guard.reenter().await.map(Some),
        Extra::Retain => guard.retain().map(Some),
        Extra::Nest => guard
            .scope(lock.run(async |inner| is_same(&inner)))
            .await
            .map(|()| None),
        Extra::Extend(length) => {
            let result = guard.extend(length).await;
            term.extend(visit, (called, world.now()), length, result.is_ok());
            result.map(|()| None)
        }
    };
    if result.is_err() {
        term.check(world.now(), visit, false, &world.excuses.borrow());
    }
    result.ok().flatten().inspect(|second| is_same(second))
}
