//! Two engines that share a store over a network that delays and loses, on a made-up clock.

use std::sync::Arc;
use std::time::Duration;

use proptest::sample::Index;

use crate::engine::{Config, Effect, Engine, Grant, Patience, Reply, Taker, Wish};
use crate::moment::Moment;
use crate::name::Name;
use crate::status::{Interest, Status};
use crate::store::{Batch, Fault, Id, Memory, Outcome, Shard, all_failed};
use crate::terms::{Kind, Terms};

const TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub(super) enum Step {
    Acquire {
        client: usize,
        key: &'static str,
        terms: Terms,
        wait: Duration,
    },
    Cancel(Index),
    Reenter(Index),
    Release(Index),
    /// A request in flight reaches the store.
    Run(Index),
    /// The client hears the reply to a request in flight, or gives up on it.
    Answer(Index),
    /// Everything in flight is run and answered.
    Flow,
    Sleep(Duration),
}

pub(super) struct Wait {
    pub(super) client: usize,
    pub(super) name: Name,
    pub(super) id: Id,
    wish: Wish,
    arrived: Moment,
    reply: Reply<crate::Result<Grant>>,
}

#[derive(Clone)]
pub(super) struct Guard {
    client: usize,
    id: Id,
    kind: Kind,
    status: Arc<Status>,
}

pub(super) struct Flight {
    client: usize,
    pub(super) batch: Batch,
    outcomes: Option<Vec<Outcome>>,
    /// The client gave up on it, but it has yet to reach the store.
    abandoned: bool,
}

pub(super) struct World {
    pub(super) now: Moment,
    pub(super) engines: [Engine; 2],
    pub(super) store: Memory,
    pub(super) flights: Vec<Flight>,
    pub(super) waits: Vec<Wait>,
    pub(super) guards: Vec<Guard>,
    /// Every hold that was delivered while it stood, in order.
    pub(super) history: Vec<Guard>,
}

impl World {
    pub(super) fn new(confirm_grants: bool) -> Self {
        let config = Config {
            timeout: TIMEOUT,
            warn_wait: Duration::MAX,
            warn_hold: Duration::MAX,
            confirm_grants,
            redisson: false,
        };
        Self {
            now: Moment::START,
            engines: [Engine::new(config), Engine::new(config)],
            store: Memory::default(),
            flights: Vec::new(),
            waits: Vec::new(),
            guards: Vec::new(),
            history: Vec::new(),
        }
    }

    pub(super) fn apply(&mut self, step: Step) {
        match step {
            Step::Acquire {
                client,
                key,
                terms,
                wait,
            } => {
                let patience = if wait.is_zero() {
                    Patience::OneAttempt
                } else {
                    Patience::Until(self.now + wait)
                };
                let wish = Wish {
                    hold_id: Default::default(),
                    terms,
                    label: "",
                    patience,
                    taker: Taker::current(),
                    bare: false,
                };
                let name = Name::from(key);
                let (id, reply) = self.engines[client].acquire(&name, wish).unwrap();
                self.waits.push(Wait {
                    client,
                    name,
                    id,
                    wish,
                    arrived: self.now,
                    reply,
                });
                // So that a grant can be cancelled before its waiter has seen it.
                return self.pump();
            }
            Step::Cancel(which) if !self.waits.is_empty() => {
                let wait = self.waits.remove(which.index(self.waits.len()));
                self.engines[wait.client].cancel(&wait.name, wait.id);
            }
            Step::Reenter(which) if !self.guards.is_empty() => {
                let guard = which.get(&self.guards).clone();
                self.engines[guard.client].enter(&guard.status.name, guard.id);
                drop(self.engines[guard.client].store_count(&guard.status.name, guard.id));
                self.guards.push(guard);
            }
            Step::Release(which) if !self.guards.is_empty() => {
                self.release(which.index(self.guards.len()))
            }
            Step::Run(which) if !self.flights.is_empty() => {
                self.run(which.index(self.flights.len()))
            }
            Step::Answer(which) if !self.flights.is_empty() => {
                self.answer(which.index(self.flights.len()));
                return self.pump();
            }
            Step::Flow => self.flow(),
            Step::Sleep(time) => self.sleep(time),
            _ => {}
        }
        self.pump();
        self.collect();
    }

    pub(super) fn release(&mut self, index: usize) {
        let guard = self.guards.remove(index);
        self.engines[guard.client].exit(&guard.status.name, guard.id, || None);
    }

    pub(super) fn run(&mut self, index: usize) {
        let flight = &mut self.flights[index];
        let mut requests = flight.batch.requests.clone();
        for request in &mut requests {
            request.owner = Id(request.owner.0 * 2 + flight.client as u64);
        }
        let outcomes = self.store.execute_at(self.now, &requests);
        flight.outcomes.get_or_insert(outcomes);
        if flight.abandoned {
            self.flights.remove(index);
        }
    }

    pub(super) fn answer(&mut self, index: usize) {
        let flight = &mut self.flights[index];
        if std::mem::replace(&mut flight.abandoned, true) {
            return;
        }
        let lost = all_failed(&flight.batch.requests, Fault::timeout(TIMEOUT));
        self.engines[flight.client]
            .on_replies(&flight.batch, flight.outcomes.clone().unwrap_or(lost));
        if flight.outcomes.is_some() {
            self.flights.remove(index);
        }
    }

    fn flow(&mut self) {
        self.pump();
        for _ in 0..1000 {
            let Some(index) = self.flights.iter().position(|flight| !flight.abandoned) else {
                return;
            };
            self.run(index);
            self.answer(index);
            self.pump();
        }
        panic!("the engines talk to the store without pause");
    }

    /// Lets time pass. A request times out after `TIMEOUT`, and runs by then if it ever does.
    pub(super) fn sleep(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            let timers = self.engines.iter().map(Engine::next_timer);
            let timeouts = self
                .flights
                .iter()
                .map(|flight| flight.batch.sent + TIMEOUT);
            self.now = timers.chain(timeouts).fold(end, Moment::min).max(self.now);
            self.engines
                .iter_mut()
                .for_each(|engine| engine.set_time(self.now));
            while let Some(index) = self
                .flights
                .iter()
                .position(|flight| flight.batch.sent + TIMEOUT <= self.now)
            {
                self.flights[index].outcomes = None;
                self.answer(index);
                self.run(index);
            }
            self.engines.iter_mut().for_each(Engine::fire_timers);
            self.pump();
            self.collect();
        }
    }

    /// Does what the hub does after each change.
    pub(super) fn pump(&mut self) {
        for (client, engine) in self.engines.iter_mut().enumerate() {
            for batch in engine.take_batches(|_| Shard::default()) {
                self.flights.push(Flight {
                    client,
                    batch,
                    outcomes: None,
                    abandoned: false,
                });
            }
            assert!(
                !engine.has_requests(),
                "a key has work that yields no request"
            );
            for effect in engine.effects().drain(..) {
                if let Effect::Acquired(answer, result) = effect {
                    let _ = answer.send(result);
                }
            }
        }
    }

    /// Has each waiter look at its reply, and checks what must hold at every moment.
    pub(super) fn collect(&mut self) {
        self.engines.iter_mut().for_each(Engine::fire_timers);
        self.pump();
        for mut wait in std::mem::take(&mut self.waits) {
            match wait.reply.try_recv() {
                Ok(Ok(grant)) => self.admit(&wait, grant.status),
                Ok(Err(error)) => {
                    let mismatch = matches!(error, crate::Error::Invalid { .. });
                    assert!(
                        mismatch || self.now >= wait.wish.patience.deadline(),
                        "a wait ended early: {error}"
                    );
                }
                Err(_) => {
                    let limit = wait.wish.patience.deadline().max(wait.arrived + TIMEOUT);
                    assert!(self.now < limit, "a wait did not end on time");
                    self.waits.push(wait);
                }
            }
        }
    }

    fn admit(&mut self, wait: &Wait, status: Arc<Status>) {
        let guard = Guard {
            client: wait.client,
            id: wait.id,
            kind: wait.wish.terms.kind,
            status,
        };
        self.guards.push(guard.clone());
        if guard.status.collect(self.now, Interest::Lasting).is_err() {
            return;
        }
        let earlier = || {
            self.history
                .iter()
                .filter(|other| other.status.name == wait.name)
        };
        let holders: Vec<_> = earlier()
            .filter(|other| other.status.end(self.now).is_none())
            .collect();
        assert!(
            holders.iter().all(|other| !other.kind.excludes(guard.kind)),
            "two holders exclude each other"
        );
        if let Kind::Permits(limit) = guard.kind {
            assert!(holders.len() < limit as usize, "too many permits");
        }
        for other in earlier().filter(|other| other.kind.excludes(guard.kind)) {
            assert!(
                other.status.token < guard.status.token,
                "a token did not grow"
            );
        }
        let queues = |wait: &Wait| wait.wish.patience != Patience::OneAttempt;
        let overtaken = self.waits.iter().any(|ahead| {
            (ahead.client, &ahead.name) == (wait.client, &wait.name)
                && queues(ahead)
                && ahead.wish.terms.kind.excludes(guard.kind)
        });
        assert!(
            !(queues(wait) && overtaken),
            "a waiter was overtaken in its own process"
        );
        self.history.push(guard);
    }

    /// Heals the network, and has every holder release at once, until nothing is left.
    pub(super) fn drain(&mut self) {
        for _ in 0..5000 {
            self.flow();
            self.collect();
            if self.guards.is_empty() {
                if self.flights.is_empty() && self.engines.iter().all(Engine::is_empty) {
                    return;
                }
                self.sleep(Duration::from_millis(20));
            }
            while !self.guards.is_empty() {
                self.release(0);
            }
        }
        panic!(
            "{} waiters were never served, or an engine kept a key",
            self.waits.len()
        );
    }
}
