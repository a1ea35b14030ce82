//! Property tests: two engines share a store over a network that delays, loses and repeats, on a
//! made-up clock.

use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{Config, Effect, Engine, Patience, Reply, Taker, Wish};
use crate::moment::Moment;
use crate::name::Name;
use crate::status::Status;
use crate::store::{Batch, Fault, Id, Memory, Outcome, Shard, all_failed};
use crate::terms::{Kind, Terms};

const TIMEOUT: Duration = Duration::from_millis(200);
const KEYS: [&str; 2] = ["x", "y"];

#[derive(Clone, Debug)]
enum Step {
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

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let millis = |choices: &[u64]| select(choices.to_vec()).prop_map(Duration::from_millis);
    let kinds = prop_oneof![5 => Just(Kind::Exclusive), 2 => Just(Kind::Shared), 1 => Just(Kind::Permits(2))];
    let rarely = || prop::bool::weighted(0.15);
    let terms = (kinds, rarely(), rarely(), millis(&[90, 3000, 3000, 3000])).prop_map(
        |(kind, fair, fixed, lease)| Terms {
            kind,
            fair,
            renew: !fixed,
            ..Terms::new(lease)
        },
    );
    let acquire = (
        0..2usize,
        select(&KEYS[..]),
        terms,
        millis(&[0, 20, 500, u64::MAX, u64::MAX]),
    )
        .prop_map(|(client, key, terms, wait)| Step::Acquire {
            client,
            key,
            terms,
            wait,
        });
    let step = prop_oneof![
        6 => acquire,
        1 => any::<Index>().prop_map(Step::Cancel),
        1 => any::<Index>().prop_map(Step::Reenter),
        5 => any::<Index>().prop_map(Step::Release),
        2 => any::<Index>().prop_map(Step::Run),
        2 => any::<Index>().prop_map(Step::Answer),
        3 => Just(Step::Flow),
        3 => millis(&[1, 1, 4, 30, 100, 1100]).prop_map(Step::Sleep),
    ];
    prop::collection::vec(step, 1..150)
}

struct Wait {
    client: usize,
    name: Name,
    id: Id,
    wish: Wish,
    arrived: Moment,
    reply: Reply<Arc<Status>>,
}

#[derive(Clone)]
struct Guard {
    client: usize,
    id: Id,
    kind: Kind,
    status: Arc<Status>,
}

struct Flight {
    client: usize,
    batch: Batch,
    outcomes: Option<Vec<Outcome>>,
    /// The client gave up on it, but it has yet to reach the store.
    abandoned: bool,
}

struct World {
    now: Moment,
    engines: [Engine; 2],
    store: Memory,
    flights: Vec<Flight>,
    waits: Vec<Wait>,
    guards: Vec<Guard>,
    /// Every hold that was delivered while it stood, in order.
    history: Vec<Guard>,
}

impl World {
    fn new(confirm_grants: bool) -> Self {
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

    fn apply(&mut self, step: Step) {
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

    fn release(&mut self, index: usize) {
        let guard = self.guards.remove(index);
        self.engines[guard.client].exit(&guard.status.name, guard.id, &mut None);
    }

    fn run(&mut self, index: usize) {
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

    fn answer(&mut self, index: usize) {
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
    fn sleep(&mut self, time: Duration) {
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
    fn pump(&mut self) {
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
    fn collect(&mut self) {
        self.engines.iter_mut().for_each(Engine::fire_timers);
        self.pump();
        for mut wait in std::mem::take(&mut self.waits) {
            match wait.reply.try_recv() {
                Ok(Ok(status)) => self.admit(&wait, status),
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
        if guard.status.end(self.now).is_some() {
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
    fn drain(&mut self) {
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

proptest! {
    #![proptest_config(crate::seeded(800))]

    #[test]
    fn holds_exclude_waiters_are_served_in_turn_and_nothing_is_left(steps in steps(), confirm_grants in any::<bool>()) {
        let mut world = World::new(confirm_grants);
        for step in steps {
            world.apply(step);
        }
        world.drain();

        prop_assert!(world.waits.is_empty());
        prop_assert!(world.store.is_empty_at(world.now), "a key stayed in the store");
        for engine in &world.engines {
            prop_assert!(engine.is_flushed() && !engine.has_holds());
            prop_assert_eq!((engine.in_flight, engine.next_timer()), (0, Moment::NEVER));
        }
    }
}

#[test]
fn a_grant_serves_at_most_sixty_four_local_waiters_and_only_within_its_window() {
    let holds_without_the_store = |pause: Duration| {
        let mut world = World::new(false);
        let terms = Terms::new(Duration::from_secs(30));
        let acquire = Step::Acquire {
            client: 0,
            key: "x",
            terms,
            wait: Duration::MAX,
        };
        (0..100).for_each(|_| world.apply(acquire.clone()));
        // The first waiter asked alone, so its grant has one token. The second has a block.
        world.apply(Step::Flow);
        world.release(0);
        world.apply(Step::Flow);
        while !world.guards.is_empty() {
            world.sleep(pause);
            world.release(0);
            world.collect();
        }
        world.history.len() - 1
    };
    assert_eq!(holds_without_the_store(Duration::ZERO), 64);
    assert_eq!(holds_without_the_store(Duration::from_millis(2)), 3);
}

#[test]
fn a_waiter_behind_a_reader_can_inherit_a_grant_that_awaits_confirmation() {
    let mut world = World::new(true);
    let acquire = |world: &mut World, kind| {
        let terms = Terms {
            kind,
            ..Terms::new(Duration::from_secs(30))
        };
        world.apply(Step::Acquire {
            client: 0,
            key: "x",
            terms,
            wait: Duration::MAX,
        });
    };
    let serve = |world: &mut World, flight| {
        world.run(flight);
        world.answer(flight);
        world.pump();
    };
    acquire(&mut world, Kind::Exclusive);
    // From here on, flight 0 is the confirmation.
    serve(&mut world, 0);
    acquire(&mut world, Kind::Shared);
    acquire(&mut world, Kind::Exclusive);
    for leaver in [1, 0] {
        let wait = world.waits.remove(leaver);
        world.engines[0].cancel(&wait.name, wait.id);
    }
    while world.flights.len() > 1 {
        serve(&mut world, 1);
    }
    serve(&mut world, 0);
    world.collect();
    assert_eq!(world.guards.len(), 1);
}
