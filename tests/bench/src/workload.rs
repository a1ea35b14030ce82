//! The workloads on which the contenders are compared.

use crate::Part;
use crate::contender::Contender;
use crate::protocol::Mode;

pub const BUYERS: u32 = 2_000;
/// The most that a Go `int` is sure to hold. The job's time limit comes first.
const ENDLESS: u32 = i32::MAX as u32;

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Single,
    Parallel,
    Sale,
    Hot,
    Proxy,
    Clients(u32),
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub processes: u32,
    /// Per process.
    pub clients: u32,
    /// Per client.
    pub tasks: u32,
    /// Per task.
    pub cycles: u32,
}

impl Workload {
    pub const RACES: [Self; 5] = [
        Self::Single,
        Self::Parallel,
        Self::Sale,
        Self::Hot,
        Self::Proxy,
    ];
    pub const SWEEP: [Self; 4] = [
        Self::Clients(1),
        Self::Clients(4),
        Self::Clients(16),
        Self::Clients(64),
    ];

    pub fn part(self) -> Part {
        match self {
            Self::Single => Part::Single,
            Self::Parallel => Part::Parallel,
            Self::Sale => Part::Sale,
            Self::Hot => Part::Hot,
            Self::Proxy => Part::Proxy,
            Self::Clients(_) => Part::Clients,
        }
    }

    pub fn title(self) -> String {
        match self {
            Self::Single => "One task, a new key each cycle, on one core".into(),
            Self::Parallel => "256 tasks on their own keys".into(),
            Self::Sale => "Flash sale: 2,000 buyers in 4 processes".into(),
            Self::Hot => "One hot key: 4 processes of 500 tasks".into(),
            Self::Proxy => "The hot key through a proxy that adds 1 ms".into(),
            Self::Clients(1) => "1 client".into(),
            Self::Clients(count) => format!("{count} clients"),
        }
    }

    pub fn unit(self) -> &'static str {
        match self.mode() {
            Mode::Fresh | Mode::Own => "cycles/s",
            Mode::Sale => "sales/s",
            Mode::Hot => "holds/s",
        }
    }

    pub fn mode(self) -> Mode {
        match self {
            Self::Single => Mode::Fresh,
            Self::Parallel => Mode::Own,
            Self::Sale => Mode::Sale,
            Self::Hot | Self::Proxy | Self::Clients(_) => Mode::Hot,
        }
    }

    pub fn shape(self, contender: Contender) -> Shape {
        let (processes, clients, tasks, cycles) = match self {
            Self::Single => (1, 1, 1, ENDLESS),
            Self::Parallel => (1, 1, 256, ENDLESS),
            Self::Sale if contender == Contender::NoLock => (1, 1, 1, BUYERS),
            Self::Sale => (4, 1, BUYERS / 4, 1),
            Self::Hot | Self::Proxy => (4, 1, 500, ENDLESS),
            // One task each, so that no hand-over stays inside a client.
            Self::Clients(count) => (count.min(4), count.div_ceil(4), 1, ENDLESS),
        };
        Shape {
            processes,
            clients,
            tasks,
            cycles,
        }
    }
}
