//! Two clients in the simulation's world, under its rules, which a test moves step by step.
//!
//! A request waits until the test answers or refuses it. Its reply then arrives at once. No notice
//! arrives unless the test takes it from the outbox.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{AbortHandle, Abortable};

use crate::api::{Guard, Held};
use crate::engine::Engine;
use crate::model::{Error, HoldState, LockOptions};
use crate::protocol::StoreError;
use crate::simulation::host::{micros, millis};
use crate::simulation::job::{Job, Work};
use crate::simulation::link::Link;
use crate::simulation::message::{Body, Message};
use crate::simulation::plan::Plan;
use crate::simulation::record::Record;
use crate::simulation::replication;
use crate::simulation::tasks::Role;
use crate::simulation::trace::Trace;
use crate::simulation::world::World;
use crate::util::Timestamp;

pub(super) const LEASE: Duration = millis(3072);
pub(super) const TIMEOUT: Duration = millis(200);

/// Checking an engine's invariants takes time for each waiter, so with this many it is done less often.
const CROWD: u64 = 200;

/// One server, one key and no grace.
pub(super) fn plan() -> Plan {
    Plan {
        grace: Duration::ZERO,
        timeout: TIMEOUT,
        ..Plan::small(2, vec![LockOptions::new(LEASE)])
    }
}

/// It waits for the first key with no deadline, and holds that until the test releases it.
pub(super) fn job(options: LockOptions) -> Job {
    Job {
        keys: vec![0],
        options,
        // `MAX` itself would also outlast `outage_wait`.
        wait: Duration::MAX / 2,
        resumes: false,
        work: Work::UntilItsTurn,
        extra: None,
        sequel: None,
        drops_guard: false,
    }
}

pub(super) fn writer() -> Job {
    job(LockOptions::new(LEASE))
}

pub(super) struct Scene {
    pub(super) world: Rc<World>,
    clients: [Link; 2],
    results: Rc<Results>,
}

/// How the waits have ended.
#[derive(Default)]
struct Results {
    /// Those not yet released, oldest first, each with its client.
    guards: RefCell<Vec<(Link, Guard)>>,
    holds_so_far: Cell<u64>,
    failures: RefCell<Vec<(Duration, Error)>>,
}

/// What the callers do.
impl Scene {
    pub(super) fn new(plan: Plan) -> Self {
        let world = World::new(plan, Rng::with_seed(0), &Trace::default());
        replication::start(&world);
        Self {
            clients: [Link::start(&world), Link::start(&world)],
            results: Rc::default(),
            world,
        }
    }

    /// One in which client 0 holds the key.
    pub(super) fn holding(job: Job) -> Self {
        let scene = Self::new(plan());
        scene.ask(0, job);
        scene.answer_all();
        scene
    }

    /// Starts a wait. The result is for [`cancel`](Self::cancel).
    pub(super) fn ask(&self, client: usize, job: Job) -> AbortHandle {
        let ((wait, cancelled), results) = (AbortHandle::new_pair(), self.results.clone());
        self.clients[client].spawn(Role::Caller, async move |link| {
            _ = Abortable::new(results.acquire(link, job), cancelled).await;
        });
        self.settle();
        wait
    }

    pub(super) fn cancel(&self, wait: AbortHandle) {
        wait.abort();
        self.settle();
    }

    /// Gives the oldest hold a second guard.
    pub(super) fn retain(&self) {
        let second = self.with_guard(|link, guard| (link.clone(), guard.retain().unwrap()));
        self.results.guards.borrow_mut().push(second);
    }

    /// Guards are numbered from the oldest that is left.
    pub(super) fn release(&self, guard: usize) {
        let (link, guard) = self.results.guards.borrow_mut().remove(guard);
        link.spawn(Role::Caller, async |_| drop(guard.release().await));
        self.settle();
    }

    /// Uses the oldest guard, and lets its client react.
    pub(super) fn with_guard<T>(&self, work: impl FnOnce(&Link, &Guard) -> T) -> T {
        let result = {
            let (link, guard) = &self.results.guards.borrow()[0];
            link.process.host.at(self.world.now(), || work(link, guard))
        };
        self.settle();
        result
    }

    /// Uses an engine directly, and lets its client react.
    pub(super) fn with_engine<T>(&self, client: usize, work: impl FnOnce(&mut Engine) -> T) -> T {
        let process = &self.clients[client].process;
        let result = (process.host).at(self.world.now(), || process.driver().change(work));
        process.host.has_run.set(true);
        self.settle();
        result
    }
}

/// What the server does, and how time passes.
impl Scene {
    pub(super) fn take_requests(&self) -> Vec<Message> {
        let mut outbox = self.world.outbox.borrow_mut();
        outbox.extract_if(.., |one| is_request(one)).collect()
    }

    pub(super) fn answer(&self, requests: Vec<Message>) {
        for request in requests {
            // A script takes time, and a grant has spare tokens only once the clock has passed the last.
            let site = &self.world.site;
            site.borrow_mut().nodes[0].clock.jump_forward(micros(100));
            self.world.deliver(request);
            self.settle();
        }
    }

    /// Also answers the requests that the replies lead to.
    pub(super) fn answer_all(&self) {
        let has_ended = (0..1000).any(|_| {
            self.answer(self.take_requests());
            !self.has_requests()
        });
        assert!(has_ended, "clients talk to the server without end");
    }

    /// Fails the waiting requests, which then never run.
    pub(super) fn refuse(&self, error: &StoreError) {
        for request in self.take_requests() {
            self.excuse_an_outage();
            self.world.post(request.answer(Err(error.clone())).unwrap());
        }
        self.settle();
    }

    /// Lets time pass while the server answers at once.
    pub(super) fn serve(&self, time: Duration) {
        self.pass(time, Self::answer_all);
    }

    /// Lets time pass while the server refuses every connection.
    pub(super) fn fail(&self, time: Duration) {
        self.pass(time, |scene| scene.refuse(&connection_refused()));
    }

    /// Lets time pass while the server is silent.
    pub(super) fn sleep(&self, time: Duration) {
        self.pass(time, |scene| {
            if scene.has_requests() {
                scene.excuse_an_outage();
            }
        });
    }

    fn pass(&self, time: Duration, at_each_alarm: impl Fn(&Self)) {
        let (tasks, end) = (&self.world.tasks, self.world.now() + time);
        at_each_alarm(self);
        while tasks.now() < end {
            tasks.advance_to(tasks.next_alarm().map_or(end, |alarm| alarm.min(end)));
            self.settle();
            at_each_alarm(self);
        }
    }

    /// Tells the rules that waits may be slow from here on, or end as unavailable.
    pub(super) fn excuse_an_outage(&self) {
        let until = self.world.now() + self.world.recovery();
        self.world.excuses.borrow_mut().disturb_all(until);
    }

    fn settle(&self) {
        if self.world.started_jobs.get() - self.holds_so_far() >= CROWD {
            self.world.tasks.run_ready();
            for client in &self.clients {
                client.process.host.has_run.set(false);
            }
        }
        let is_prompt = |one: &mut Message| one.is_upkeep || matches!(one.body, Body::Reply(..));
        self.world.settle_delivering(is_prompt);
    }
}

/// What a test can see.
impl Scene {
    pub(super) fn now(&self) -> Timestamp {
        Timestamp::START + self.world.now()
    }

    pub(super) fn has_requests(&self) -> bool {
        self.world.outbox.borrow().iter().any(is_request)
    }

    pub(super) fn guards(&self) -> usize {
        self.results.guards.borrow().len()
    }

    pub(super) fn holds_so_far(&self) -> u64 {
        self.results.holds_so_far.get()
    }

    /// The hold of the oldest guard, which must still stand.
    pub(super) fn hold(&self) -> Arc<HoldState> {
        let state = self.with_guard(|link, guard| {
            let name = guard.key().into();
            let find =
                |engine: &Engine| engine.state_of(&name, engine.owner_of(&name, guard.token())?);
            link.process.driver().read(find)
        });
        state.expect("the hold has ended")
    }

    /// Every wait that has failed, and when.
    pub(super) fn failures(&self) -> Vec<(Duration, Error)> {
        self.results.failures.borrow().clone()
    }

    /// When each request with this `Action` was sent, in ms.
    pub(super) fn times_of(&self, action: &str) -> Vec<u128> {
        let sent = self.world.sent.borrow();
        (sent.iter())
            .filter(|(_, sent)| format!("{sent:?}").starts_with(action))
            .map(|(at, _)| (*at - Timestamp::START).as_micros().div_ceil(1000))
            .collect()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        for (link, guard) in self.results.guards.take() {
            link.process.host.at(self.world.now(), || drop(guard));
        }
        self.world.tasks.abort(|_, _| true);
    }
}

impl Results {
    /// Shows the rules the wait, and then the hold for as long as it lasts.
    async fn acquire(&self, link: Link, job: Job) {
        let lock = job.lock(&link.process.client);
        let mut record = Record::begin(&link, job);
        let result = lock.acquire().await;
        record.end_wait(result.as_ref().err());
        match result {
            Ok(guard) => {
                record.begin_hold(&guard);
                let held = Held::clone(&guard);
                self.guards.borrow_mut().push((link.clone(), guard));
                self.holds_so_far.update(|count| count + 1);
                held.lost().await;
            }
            Err(error) => self.failures.borrow_mut().push((link.world.now(), error)),
        }
    }
}

pub(super) fn connection_refused() -> StoreError {
    StoreError::transient("connection refused")
}

fn is_request(message: &Message) -> bool {
    matches!(message.body, Body::Request { .. })
}
