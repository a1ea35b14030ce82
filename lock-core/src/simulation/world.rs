//! All the state of one run. Whoever runs it takes the messages from its outbox, and delivers them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tokio::runtime::Runtime;
use tokio::sync::Notify;

use super::host::{Host, millis};
use super::message::{Body, Message};
use super::network::Network;
use super::plan::{NESTED_KEYS, Plan};
use super::process::Process;
use super::rules::excuses::Excuses;
use super::rules::fence::Row;
use super::rules::holds::Holds;
use super::rules::leftovers;
use super::rules::waits::Waits;
use super::site::Site;
use super::tasks::Tasks;
use super::trace::Trace;
use crate::engine::Engine;
use crate::model::CARD_MARGIN;
use crate::protocol::{Action, Notice};
use crate::util::{Timestamp, panic_message};

/// What the rules know of one lock.
#[derive(Default)]
pub(super) struct Key {
    pub(super) waits: Waits,
    pub(super) holds: Holds,
    pub(super) row: Row,
}

/// How often things have happened, by their names in the summary.
pub(super) type Counts = BTreeMap<&'static str, u64>;

pub(super) struct World {
    pub(super) plan: Plan,
    pub(super) dice: RefCell<Rng>,
    pub(super) trace: Trace,
    pub(super) tasks: Tasks,
    /// Where faults and replication run, on the true time.
    pub(super) backstage: Rc<Host>,
    pub(super) site: RefCell<Site>,
    pub(super) network: RefCell<Network>,
    pub(super) outbox: RefCell<Vec<Message>>,
    /// What the engines have asked of the store, and when.
    pub(super) sent: RefCell<Vec<(Timestamp, Action)>>,
    /// For each replica, told when it may have something to copy.
    pub(super) written: Vec<Notify>,
    pub(super) acknowledged: Notify,
    /// Until when a replica may be missing, and until when sentinels may.
    pub(super) missing_until: Cell<[Duration; 2]>,
    pub(super) faults_left: Cell<usize>,
    /// Those that run.
    pub(super) processes: RefCell<Vec<Rc<Process>>>,
    pub(super) keys: RefCell<Vec<Key>>,
    pub(super) excuses: RefCell<Excuses>,
    /// The sum of all jumps of the servers' clocks. A lease may be that much too long.
    pub(super) jumps: Cell<Duration>,
    pub(super) started_processes: Cell<usize>,
    pub(super) started_jobs: Cell<u64>,
    pub(super) unused_runtime: Runtime,
    counts: RefCell<Counts>,
}

impl World {
    /// Its tasks keep it alive until they are aborted.
    pub(super) fn new(plan: Plan, mut dice: Rng, trace: &Trace) -> Rc<Self> {
        // The library draws its jitter from this thread's generator.
        fastrand::seed(dice.u64(..));
        Rc::new(Self {
            trace: trace.clone(),
            tasks: Tasks::default(),
            backstage: Rc::default(),
            site: Site::new(&plan, &mut dice).into(),
            network: RefCell::default(),
            outbox: RefCell::default(),
            sent: RefCell::default(),
            written: (0..plan.shape.servers()).map(|_| Notify::new()).collect(),
            acknowledged: Notify::new(),
            missing_until: Cell::default(),
            faults_left: Cell::new(0),
            processes: RefCell::default(),
            keys: Vec::from_iter((0..plan.keys + NESTED_KEYS).map(|_| Key::default())).into(),
            excuses: RefCell::default(),
            jumps: Cell::default(),
            started_processes: Cell::new(0),
            started_jobs: Cell::new(0),
            unused_runtime: tokio::runtime::Builder::new_current_thread()
                .build()
                .unwrap(),
            counts: RefCell::default(),
            dice: dice.into(),
            plan,
        })
    }

    /// Gives `script` a new world. Returns what happened there, or the rule that was broken.
    pub(super) fn run(
        plan: Plan,
        dice: Rng,
        trace: &Trace,
        script: impl FnOnce(&Rc<Self>),
    ) -> Result<Counts, String> {
        let world = Self::new(plan, dice, trace);
        let result = catch_unwind(AssertUnwindSafe(|| script(&world)));
        world.tasks.abort(|_, _| true);
        result
            .map(|()| world.counts.take())
            .map_err(|panic| panic_message(&*panic))
    }

    pub(super) fn now(&self) -> Duration {
        self.tasks.now()
    }

    pub(super) fn note(&self, line: impl FnOnce() -> String) {
        self.trace.note(self.now(), line);
    }

    pub(super) fn count(&self, what: &'static str) {
        *self.counts.borrow_mut().entry(what).or_default() += 1;
    }

    pub(super) fn draw<T>(&self, draw: impl FnOnce(&mut Rng) -> T) -> T {
        draw(&mut self.dice.borrow_mut())
    }

    pub(super) fn post(&self, message: Message) {
        self.outbox.borrow_mut().push(message);
    }

    pub(super) fn process(&self, id: usize) -> Option<Rc<Process>> {
        let processes = self.processes.borrow();
        processes
            .iter()
            .find(|process| process.host.id == id)
            .cloned()
    }

    pub(super) fn deliver(self: &Rc<Self>, message: Message) {
        self.note(|| message.to_string());
        match message.body {
            Body::Request { .. } => self.serve(message),
            Body::Reply(to, reply) => drop(to.send(reply)),
            Body::Turn(to) => drop(to.send(())),
            Body::Notice(text) => {
                if let Some(process) = self.process(message.process) {
                    let notice = process.wire.notice(&text).expect("a readable notice");
                    if matches!(notice, Notice::Granted(..)) {
                        self.count("notices with a grant");
                    }
                    process.notify(notice);
                }
            }
        }
    }

    /// Lets the tasks react, and checks the invariants of each engine that may have changed.
    pub(super) fn settle(&self) {
        self.tasks.run_ready();
        for process in self.processes.borrow().iter() {
            if process.host.has_run.take() {
                process.driver().check_invariants();
            }
        }
    }

    /// Settles, and delivers the chosen messages at once, until none of them is left.
    pub(super) fn settle_delivering(self: &Rc<Self>, is_chosen: fn(&mut Message) -> bool) {
        loop {
            self.settle();
            let chosen = Vec::from_iter(self.outbox.borrow_mut().extract_if(.., is_chosen));
            if chosen.is_empty() {
                return;
            }
            chosen.into_iter().for_each(|message| self.deliver(message));
        }
    }

    /// How long a fault that ends now may have effects.
    pub(super) fn recovery(&self) -> Duration {
        self.plan.recovery() + self.clock_error()
    }

    /// The longest from when a server could grant again, but for its grace, until its clients ask.
    pub(super) fn grace_and_notice(&self) -> Duration {
        self.plan.grace + millis(1500) * u32::from(!self.plan.grace.is_zero())
    }

    /// By how much the servers' clocks may have made an expiry too late.
    pub(super) fn clock_error(&self) -> Duration {
        let (now, site) = (self.now(), self.site.borrow());
        let readings = || site.nodes.iter().map(|node| node.clock.read(now));
        let apart = readings().max().unwrap() - readings().min().unwrap();
        self.jumps.get() + apart
    }

    /// Whether all callers and faults are done, and no client has anything more to send.
    pub(super) fn is_at_rest(&self) -> bool {
        let is_idle = |process: &Rc<Process>| process.driver().read(Engine::is_empty);
        self.tasks.are_finished() && self.processes.borrow().iter().all(is_idle)
    }

    pub(super) fn check_leftovers(&self) {
        for process in self.processes.borrow().iter() {
            let pending = |engine: &Engine| (engine.requests_in_flight(), engine.next_timer());
            let is_idle = process.driver().read(pending) == (0, None);
            assert!(
                is_idle,
                "leftovers: an idle engine counts requests or timers"
            );
        }
        let (now, recovery) = (self.now(), self.recovery());
        let site = &mut *self.site.borrow_mut();
        for server in site.primaries() {
            if !self.excuses.borrow().may_strand_keys {
                leftovers::check_released(site.nodes[server].at(now), &self.excuses.borrow());
            }
            leftovers::check_expired(site.nodes[server].at(now + recovery));
            leftovers::check_cards_expired(site.nodes[server].at(now + recovery + CARD_MARGIN));
        }
    }
}
