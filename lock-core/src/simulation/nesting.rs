//! Callers that take locks inside each other, in any order, on keys of their own.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::caller::await_calm;
use super::faults::messages;
use super::host::{millis, sleep};
use super::job::name_of;
use super::link::Link;
use super::plan::{Shape, chance, pick, up_to};
use super::rules::cycles::{Cycles, Mode, Use};
use super::tasks::Role;
use super::themes::Theme;
use super::world::World;
use crate::model::Error;

struct Caller {
    link: Link,
    number: usize,
    cycles: Rc<RefCell<Cycles>>,
}

pub(super) fn start(world: &Rc<World>) {
    let cycles = Rc::<RefCell<Cycles>>::default();
    for number in 0..world.plan.nesting_callers {
        let process = world.draw(|dice| pick(dice, &world.processes.borrow()));
        let (world, cycles) = (world.clone(), cycles.clone());
        Link { world, process }.spawn(Role::Caller, async move |link| {
            let caller = Caller {
                link,
                number,
                cycles,
            };
            caller.nest(&caller.draw_uses(), true).await;
            caller.nest(&caller.draw_uses(), true).await;
            // Only in a calm must a cycle be broken in time.
            sleep(await_calm(&caller.link.world).await - caller.link.world.now()).await;
            caller.nest(&caller.draw_uses(), false).await;
        });
    }
}

impl Caller {
    fn draw_uses(&self) -> Vec<Use> {
        let (world, plan) = (&self.link.world, &self.link.world.plan);
        world.draw(|dice| {
            let mut keys = Vec::from_iter((plan.keys..).take(plan.nested_keys));
            let mut modes = vec![Mode::Write; 6];
            if plan.theme == Theme::Ring {
                keys.rotate_left(self.number);
                keys.truncate(2);
            } else {
                dice.shuffle(&mut keys);
                keys.truncate(dice.usize(2..=3));
                modes.extend([Mode::Read; 4].into_iter().chain([Mode::Timed]));
                modes.extend((!matches!(plan.shape, Shape::Quorum(_))).then_some(Mode::Permit));
            }
            let draw = |key| Use {
                number: world.started_jobs.replace(world.started_jobs.get() + 1),
                caller: self.number,
                key,
                mode: pick(dice, &modes),
            };
            keys.into_iter().map(draw).collect()
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Cycles) -> T) -> T {
        let (world, cycles) = (&self.link.world, &mut *self.cycles.borrow_mut());
        let (now, calm_from) = (world.now(), world.excuses.borrow().all_calm_from());
        cycles.check(now, calm_from);
        let output = change(cycles);
        cycles.check(now, calm_from);
        output
    }

    fn nest<'a>(&'a self, uses: &'a [Use], has_faults: bool) -> LocalBoxFuture<'a, ()> {
        async move {
            let (world, Some((&first, inner))) = (&self.link.world, uses.split_first()) else {
                return;
            };
            let (wait, work) = world.draw(|dice| match world.plan.theme {
                Theme::Ring => (15_000, 300),
                _ => (
                    pick(dice, &[1300, 1700, 15_000, 15_000, 15_000]),
                    pick(dice, &[20, 20, 20, 1500, 2000]),
                ),
            });
            let lock = self.link.process.client.lock(name_of(first.key));
            let lock = match first.mode {
                Mode::Write => lock,
                Mode::Timed => lock.max_hold(millis(6000)),
                Mode::Read => lock.shared(),
                Mode::Permit => lock.permits(1),
            };
            let entry = Entry(self, first);
            world.note(|| format!("p{} asks for {first:?}", self.link.process.host.id));
            self.change(|cycles| cycles.begin_wait(first));
            let body = async |_| {
                world.note(|| format!("{first:?} holds"));
                self.change(|cycles| cycles.begin_hold(first));
                let _entry = Entry(self, first);
                sleep(millis(work)).await;
                self.nest(inner, has_faults).await;
            };
            let result = lock.wait(millis(wait)).run(body).await;
            world.note(|| format!("{first:?} ends with {result:?}"));
            drop(entry);
            match &result {
                Err(error @ Error::Busy { deadlock, .. }) if !deadlock.is_empty() => {
                    world.count("deadlocks broken");
                    let is_explained = self.change(|cycles| cycles.explain(first));
                    assert!(is_explained, "deadlock: {first:?} need not end: {error}");
                }
                Err(Error::Busy { .. }) if has_faults => self.leave_stale_cards().await,
                _ => {}
            }
        }
        .boxed_local()
    }

    /// Goes on holding, while its cards may still show the wait that has ended.
    async fn leave_stale_cards(&self) {
        let Link { world, process } = &self.link;
        if world.plan.theme == Theme::Nesting && world.draw(|dice| chance(dice, 50)) {
            let length = world.draw(|dice| up_to(dice, millis(4000)));
            messages::cut_off(world, process.host.id, length);
            sleep(length).await;
        }
    }
}

/// Dropping it ends a wait or a hold, however that comes about.
struct Entry<'a>(&'a Caller, Use);

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.change(|cycles| cycles.end(self.1));
        }
    }
}
