//! Every order of events of a small case. Each schedule is replayed from the start.
//!
//! A step delivers any message that is on its way, or spends one fault. Time passes only while none
//! is. The gate's own calls are answered at once. Of the orders that differ only in steps that can't affect each other, one is walked.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::caller;
use super::faults::processes;
use super::faults::servers::{self, Remains};
use super::host::{NEVER, micros, millis, sleep};
use super::job::{Job, Work};
use super::link::Link;
use super::message::{Body, Message};
use super::plan::Plan;
use super::setting::setting;
use super::stored;
use super::tasks::Role;
use super::trace::Trace;
use super::world::World;
use crate::model::{Kind, LockOptions};

const LEASE: Duration = millis(600);

/// A message goes by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Serve(usize),
    /// A reply or a notice reaches this process.
    Tell(usize, usize),
    EndWork(usize),
    PassTime,
    Lose(usize),
    /// It is on its way again when its sender times out.
    Delay(usize),
    Repeat(usize),
    Cancel(usize),
    Crash(usize),
    /// For longer than a lease.
    Pause(usize),
    RestartEmpty,
}

impl Step {
    fn is_fault(self) -> bool {
        !matches!(
            self,
            Self::Serve(_) | Self::Tell(..) | Self::EndWork(_) | Self::PassTime
        )
    }

    fn message(self) -> Option<usize> {
        use Step::*;
        match self {
            Serve(id) | Tell(id, _) | EndWork(id) | Lose(id) | Delay(id) | Repeat(id) => Some(id),
            _ => None,
        }
    }

    /// Whether both orders lead to the same state, and show the rules the same overlaps.
    fn commutes_with(self, other: Self) -> bool {
        use Step::*;
        match (self, other) {
            (PassTime, _) | (_, PassTime) => false,
            _ if self.message().is_some() && self.message() == other.message() => false,
            (Lose(_) | Delay(_) | Repeat(_), _) | (_, Lose(_) | Delay(_) | Repeat(_)) => true,
            (RestartEmpty, _) | (_, RestartEmpty) | (Serve(_), Serve(_)) => false,
            (Serve(_), _) | (_, Serve(_)) => true,
            (Tell(_, one), Tell(_, another)) => one != another,
            _ => false,
        }
    }
}

/// One schedule in the making.
struct Replay<'a> {
    world: &'a Rc<World>,
    /// By number. Those that are gone leave a gap.
    messages: Vec<Option<Message>>,
    /// The processes whose caller has yet to finish. Each has a share in its entry.
    callers: Vec<Rc<()>>,
    faults_left: usize,
}

impl<'a> Replay<'a> {
    fn start(world: &'a Rc<World>, jobs: &[Job], faults_left: usize) -> Self {
        let start = |job: &Job| {
            let (job, running) = (job.clone(), Rc::new(()));
            let share = running.clone();
            Link::start(world).spawn(Role::Caller, async move |link| {
                caller::perform(&link, job).await;
                drop(share);
            });
            running
        };
        // Making the counter would double the steps. After a restart the clients make it.
        let counter: [&[u8]; 3] = [b"SET", b"lock:\xfftoken", b"1"];
        stored::execute(&mut world.site.borrow_mut().nodes[0].data, &counter);
        let callers = jobs.iter().map(start).collect();
        Self {
            world,
            messages: Vec::new(),
            callers,
            faults_left,
        }
    }

    /// The steps that can come next: none at the end.
    fn steps(&mut self) -> Vec<Step> {
        self.settle();
        self.messages
            .extend(self.world.outbox.take().into_iter().map(Some));
        let mut steps = Vec::new();
        for (id, message) in self.messages.iter().enumerate() {
            let Some(message) = message else { continue };
            match message.body {
                Body::Request { .. } => steps.extend([Step::Serve(id), Step::Repeat(id)]),
                Body::Turn(_) => steps.push(Step::EndWork(id)),
                _ => steps.push(Step::Tell(id, message.process)),
            }
            if !matches!(message.body, Body::Turn(_)) {
                steps.extend([Step::Lose(id), Step::Delay(id)]);
            }
        }
        if steps.is_empty() {
            if self.world.is_at_rest() {
                return steps;
            }
            steps.push(Step::PassTime);
        }
        for (id, _) in self
            .callers
            .iter()
            .enumerate()
            .filter(|(_, running)| Rc::strong_count(running) > 1)
        {
            steps.extend([Step::Cancel(id), Step::Crash(id), Step::Pause(id)]);
        }
        steps.push(Step::RestartEmpty);
        steps.retain(|step| self.faults_left > 0 || !step.is_fault());
        steps
    }

    fn take(&mut self, step: Step) {
        let (world, timeout) = (self.world, self.world.plan.timeout);
        let message = step.message().and_then(|id| self.messages[id].take());
        if step.is_fault() {
            self.faults_left -= 1;
            world.note(|| {
                format!(
                    "FAULT {step:?} {}",
                    message
                        .as_ref()
                        .map_or_else(String::new, Message::to_string)
                )
            });
        }
        if step.is_fault() && message.is_some() {
            let mut excuses = world.excuses.borrow_mut();
            excuses.disturb_all(world.now() + timeout + world.recovery());
            excuses.may_strand_keys |= !matches!(step, Step::Lose(_));
        }
        match (step, message) {
            (Step::Serve(_), Some(request)) => {
                // A script takes time, so no two see the same microsecond.
                world.site.borrow_mut().nodes[0]
                    .clock
                    .jump_forward(micros(5));
                world.deliver(request);
            }
            (Step::Lose(_), _) => {}
            (Step::Delay(_), Some(message)) => {
                let owner = world.clone();
                world
                    .tasks
                    .spawn(&world.backstage, Role::Errand, async move {
                        sleep(timeout).await;
                        owner.post(message);
                    });
            }
            (Step::Repeat(id), Some(request)) => {
                self.messages.push(request.repeat());
                self.messages[id] = Some(request);
            }
            (_, Some(message)) => world.deliver(message),
            (Step::Cancel(id), _) => world
                .tasks
                .abort(|host, role| host.id == id && role == Role::Caller),
            (Step::Crash(id), _) => processes::crash(world, &world.process(id).unwrap()),
            (Step::Pause(id), _) => processes::pause(world, &world.process(id).unwrap(), 2 * LEASE),
            (Step::RestartEmpty, _) => {
                let owner = world.clone();
                let restart = async move {
                    servers::restart(&owner, 0, Duration::ZERO, Remains::Nothing).await;
                };
                world.tasks.spawn(&world.backstage, Role::Errand, restart);
            }
            _ => self.pass_time(),
        }
    }

    /// Goes on until a message is sent, or nothing is left to do.
    fn pass_time(&self) {
        let world = self.world;
        while world.outbox.borrow().is_empty() && !world.is_at_rest() {
            let next = world.tasks.next_alarm().filter(|next| *next < NEVER / 100);
            world
                .tasks
                .advance_to(next.expect("progress: a wait or a release never ends"));
            self.settle();
        }
    }

    fn settle(&self) {
        self.world.settle_delivering(|message| message.is_upkeep);
    }
}

/// A point on the present schedule.
struct Fork {
    /// The steps to try from here. The last is being tried.
    untried: Vec<Step>,
    /// Steps whose every continuation from here has been walked in another order.
    covered: Vec<Step>,
}

/// Follows `path`, and extends it as far as it goes. Returns whether that was to the end of a
/// schedule, and not into orders that are covered.
fn replay(
    jobs: &[Job],
    faults: usize,
    path: &mut Vec<Fork>,
    trace: &Trace,
) -> Result<bool, String> {
    let plan = Plan::small(
        jobs.len(),
        jobs.iter().map(|job| job.options.clone()).collect(),
    );
    let mut is_complete = false;
    World::run(plan, Rng::with_seed(0), trace, |world| {
        let mut replay = Replay::start(world, jobs, faults);
        for depth in 0.. {
            assert!(
                depth < 500,
                "progress: clients talk to the server without end"
            );
            let mut untried = replay.steps();
            if untried.is_empty() {
                is_complete = true;
                return world.check_leftovers();
            }
            if depth == path.len() {
                let covered = path.last().map_or_else(Vec::new, |fork| {
                    let taken = *fork.untried.last().unwrap();
                    let covered = fork.covered.iter().copied();
                    covered.filter(|step| step.commutes_with(taken)).collect()
                });
                untried.retain(|step| !covered.contains(step));
                if untried.is_empty() {
                    return;
                }
                // Faults come last, so that a failure has no more of them than it needs.
                untried.sort_by_key(|step| !step.is_fault());
                path.push(Fork { untried, covered });
            }
            replay.take(*path[depth].untried.last().unwrap());
        }
    })?;
    Ok(is_complete)
}

/// Returns the number of schedules, and the most steps that one has.
fn walk(jobs: &[Job], faults: usize) -> (u64, usize) {
    let (mut path, mut schedules, mut longest) = (Vec::new(), 0, 0);
    loop {
        let is_complete =
            replay(jobs, faults, &mut path, &Trace::default()).unwrap_or_else(|broken| {
                let trace = Trace::on();
                _ = replay(jobs, faults, &mut path, &trace);
                panic!("{jobs:?}\n{}\n{broken}", trace.ending(200));
            });
        schedules += u64::from(is_complete);
        longest = longest.max(path.len());
        loop {
            let Some(fork) = path.last_mut() else {
                return (schedules, longest);
            };
            fork.covered.extend(fork.untried.pop());
            if !fork.untried.is_empty() {
                break;
            }
            path.pop();
        }
    }
}

/// One client for each word. A `pushed` one is a writer whose lease is long enough for pushed grants.
fn case(words: &str) -> Vec<Job> {
    let job = |word| Job {
        keys: vec![0],
        options: LockOptions {
            claim: crate::model::Claim::plain(match word {
                "reader" => Kind::Shared,
                "permit" => Kind::Permits(2),
                "writer" | "pushed" | "fair" | "try" => Kind::Exclusive,
                _ => panic!("{word:?} is not writer, pushed, fair, try, reader or permit"),
            }),
            fair: word == "fair",
            ..LockOptions::new(if word == "pushed" { 5 * LEASE } else { LEASE })
        },
        wait: if word == "try" {
            Duration::ZERO
        } else {
            Duration::MAX
        },
        work: Work::UntilItsTurn,
        extra: None,
        sequel: None,
        resumes: false,
        drops_guard: false,
    };
    words.split(' ').map(job).collect()
}

#[test]
fn every_order_of_two_clients_and_one_fault_keeps_the_rules() {
    let schedules = |faults| walk(&case("try try"), faults).0;
    assert!(1 < schedules(0) && schedules(0) < schedules(1));
}

#[test]
#[ignore = "`make walk` runs it"]
fn small_cases() {
    let faults = setting("FAULTS", 2);
    let pairs = "writer writer,pushed pushed,writer try,writer reader,fair fair";
    for words in setting("CASES", pairs.to_owned()).split(',') {
        let started = Instant::now();
        let (schedules, longest) = walk(&case(words), faults);
        let time = started.elapsed();
        println!(
            "{words}; up to {faults} faults: {schedules} schedules of up to {longest} steps, in {time:.0?}"
        );
    }
}
