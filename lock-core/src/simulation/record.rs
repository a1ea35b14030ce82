//! What a caller shows the rules: when it asks, how its wait ends, and what it holds.

use std::rc::Rc;

use super::job::{Job, name_of};
use super::link::Link;
use super::rules::holds::Hold;
use super::rules::visit::Visit;
use super::rules::{pushes, readings, replies, waits};
use super::stored::Owner;
use crate::api::{Guard, Held};
use crate::model::Error;

/// A job's entry with the rules. Dropping it ends that, however the job ends.
pub(super) struct Record<'a> {
    pub(super) link: &'a Link,
    pub(super) visit: Rc<Visit>,
    /// For each key, the highest token when it asked.
    pub(super) floors: Vec<u64>,
    is_holding: bool,
}

impl<'a> Record<'a> {
    pub(super) fn begin(link: &'a Link, job: Job) -> Self {
        let (world, host) = (&link.world, link.process.host.clone());
        let visit = Rc::new(Visit {
            number: world.started_jobs.replace(world.started_jobs.get() + 1),
            asked: world.now(),
            asked_by_its_clock: host.read(world.now()),
            host,
            job,
        });
        world.note(|| {
            let Job {
                keys,
                options,
                wait,
                extra,
                sequel,
                ..
            } = &visit.job;
            let options = world.plan.palette.iter().position(|other| other == options);
            let wait = (*wait != std::time::Duration::MAX).then_some(wait);
            format!(
                "{visit} asks for {keys:?}: palette {options:?}, wait {wait:?}, extra {extra:?}, sequel {sequel:?}"
            )
        });
        let keys = &mut world.keys.borrow_mut();
        let floors = Vec::from_iter(visit.job.keys.iter().map(|&key| {
            keys[key].waits.begin(&visit);
            keys[key].holds.highest_token()
        }));
        Self {
            link,
            visit,
            floors,
            is_holding: false,
        }
    }

    pub(super) fn end_wait(&self, error: Option<&Error>) {
        let (world, visit) = (&self.link.world, &self.visit);
        let (now, keys, excuses) = (world.now(), world.keys.borrow(), world.excuses.borrow());
        if let Some(error) = error {
            world.note(|| format!("{visit} fails: {error}"));
        }
        waits::check_end(now, visit, error, &world.plan, &excuses);
        let free = visit
            .job
            .keys
            .iter()
            .map(|&key| keys[key].waits.free_for(now, visit));
        waits::check_served(now, visit, free.min().unwrap(), &world.plan, &excuses);
    }

    pub(super) fn begin_hold(&mut self, guard: &Guard) {
        let (world, visit) = (&self.link.world, &self.visit);
        let (now, mut keys, excuses) =
            (world.now(), world.keys.borrow_mut(), world.excuses.borrow());
        let held = Rc::new(Held::clone(guard));
        for (&key, &floor) in visit.job.keys.iter().zip(&self.floors) {
            let name = name_of(key).as_str().into();
            let token = guard.token_for(&name_of(key)).unwrap();
            let owner = self
                .link
                .process
                .driver()
                .read(|engine| engine.owner_of(&name, token));
            let owner = Owner(visit.host.id, owner.expect("the engine knows a new hold"));
            world.note(|| format!("{visit} holds {name:?} with token {token} as {owner:?}"));
            replies::check_deadline(&self.link.world, &self.link.process, &name, owner.1);
            pushes::check_grace(&world.site.borrow(), now, token);
            if world.plan.has_notes_or_weights() && excuses.is_calm_for(visit) {
                readings::check(visit, token, self.link.look_at(&name));
            }
            let key = &mut keys[key];
            if !visit.job.resumes {
                key.waits.check_order(now, visit, &world.plan, &excuses);
            }
            key.holds.check_id(guard.id_for(&name).unwrap());
            let state = replies::state_of(&self.link.process, &name, owner.1);
            let (visit, held) = (visit.clone(), held.clone());
            let hold = Hold::new(visit, held, (owner, state.unwrap()), token);
            let beginning = key.holds.begin(now, hold, floor, &excuses);
            world.count(if beginning.is_hand_over {
                "hand-overs"
            } else {
                "grants by a script"
            });
            if beginning.has_excused_overlap {
                world.count("overlaps left to the token check");
            }
        }
        for &key in &visit.job.keys {
            keys[key].waits.end(now, visit);
            keys[key].waits.begin_hold();
        }
        self.is_holding = true;
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let (world, visit) = (&self.link.world, &self.visit);
        if !std::thread::panicking() {
            world.note(|| format!("{visit} ends"));
        }
        for &key in &visit.job.keys {
            let key = &mut world.keys.borrow_mut()[key];
            if self.is_holding {
                key.waits.end_hold(world.now(), visit);
                key.holds.end(visit);
            } else {
                key.waits.end(world.now(), visit);
            }
        }
    }
}
