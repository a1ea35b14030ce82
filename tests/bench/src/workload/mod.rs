//! What the contenders are compared on: a shape, a pattern of keys, a body and a deployment.

mod catalogue;

use std::iter;
use std::time::Duration;

use crate::Part;
use crate::deployment::Deployment;
use crate::protocol::{Body, Keys};
pub use catalogue::{catalogue, one_task_per_client};

/// A workload with a fixed number of cycles that is not over by then counts with its rate so far.
pub const TIME_LIMIT: Duration = Duration::from_secs(3);
/// How many keys a process draws before it starts over.
const DRAWS: usize = 8_192;

#[derive(Clone)]
pub struct Workload {
    pub part: Part,
    /// In words, without the deployment.
    pub work: String,
    pub shape: Shape,
    pub pattern: Pattern,
    pub body: Body,
    pub deployment: Deployment,
    pub length: Length,
    pub rounds: Rounds,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub processes: u32,
    /// Per process.
    pub clients: u32,
    /// Per client.
    pub tasks: u32,
    /// Whether the clients and the servers share one core.
    pub pinned: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    /// A new key each cycle.
    Fresh,
    /// A key per task.
    Own,
    /// This many keys for all tasks. The nth is chosen 1/n as often as the first.
    Zipf(u32),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    /// `--duration`.
    Whole,
    Half,
    /// Many times the longest pause between attempts, so that a client that starves is seen to.
    Long,
    /// Until each task has done this many.
    Cycles(u32),
}

#[derive(Clone, Copy)]
pub enum Rounds {
    /// For long runs, each of which evens out more of the machine's drift.
    Fewer,
    Usual,
    /// For short runs whose rates vary much.
    More,
}

impl Workload {
    pub fn title(&self) -> String {
        let place = match self.deployment {
            Deployment::Loopback => "Loopback",
            Deployment::Proxy => "1 ms proxy",
            Deployment::Cluster => "Cluster",
            Deployment::Tls => "TLS",
            Deployment::Sentinel => "Sentinel",
        };
        format!("{place}: {}", self.work)
    }

    pub fn unit(&self) -> &'static str {
        match self.pattern {
            Pattern::Fresh | Pattern::Own => "cycles/s",
            Pattern::Zipf(_) if self.is_sale() => "sales/s",
            Pattern::Zipf(_) => "holds/s",
        }
    }

    /// A fixed number of purchases, which one task could also make with no lock.
    pub fn is_sale(&self) -> bool {
        self.body == Body::Buy && matches!(self.length, Length::Cycles(_))
    }

    pub fn shares_keys(&self) -> bool {
        matches!(self.pattern, Pattern::Zipf(_))
    }

    /// How many tasks compete for the same keys.
    pub fn competitors(&self) -> u32 {
        if self.shares_keys() {
            self.shape.all_tasks()
        } else {
            1
        }
    }

    /// The cycles of all tasks together, if their number is fixed.
    pub fn all_cycles(&self) -> Option<u32> {
        match self.length {
            Length::Cycles(cycles) => Some(cycles * self.shape.all_tasks()),
            _ => None,
        }
    }

    pub fn run_length(&self, duration: Duration) -> Duration {
        match self.length {
            Length::Whole => duration,
            Length::Half => duration / 2,
            Length::Long => duration * 5 / 2,
            Length::Cycles(_) => TIME_LIMIT,
        }
    }

    /// The length of a run that only chooses a setting.
    pub fn trial_length(&self, duration: Duration) -> Duration {
        match self.length {
            Length::Long => duration * 2 / 5,
            _ => self.run_length(duration) / 2,
        }
    }

    /// The same work, done by a single task.
    pub fn in_sequence(&self) -> Self {
        Self {
            shape: Shape::tasks(1),
            length: self.all_cycles().map_or(self.length, Length::Cycles),
            ..self.clone()
        }
    }
}

impl Shape {
    /// One process with one client.
    pub fn tasks(tasks: u32) -> Self {
        Self::processes(1, tasks)
    }

    /// One client in each.
    fn processes(processes: u32, tasks: u32) -> Self {
        Self {
            processes,
            clients: 1,
            tasks,
            pinned: false,
        }
    }

    pub fn all_clients(self) -> u32 {
        self.processes * self.clients
    }

    fn all_tasks(self) -> u32 {
        self.all_clients() * self.tasks
    }
}

impl Pattern {
    pub const ONE_KEY: Self = Self::Zipf(1);

    /// The keys for one process. They are the same in every run, and so for every contender.
    pub fn keys(self, process: u32) -> Keys {
        match self {
            Self::Fresh => Keys::Fresh,
            Self::Own => Keys::Own,
            Self::ONE_KEY => Keys::Listed(vec![0]),
            Self::Zipf(count) => {
                let mut total = 0.0;
                let add_weight = |rank| {
                    total += 1.0 / f64::from(rank);
                    total
                };
                let bounds: Vec<f64> = (1..=count).map(add_weight).collect();
                let mut random = fastrand::Rng::with_seed(process.into());
                let draw = || {
                    let point = random.f64() * total;
                    bounds.partition_point(|&bound| bound < point) as u32
                };
                Keys::Listed(iter::repeat_with(draw).take(DRAWS).collect())
            }
        }
    }
}
