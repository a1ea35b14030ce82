//! A job from the outside, as the rules see it.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use crate::simulation::host::Host;
use crate::simulation::job::Job;

pub(crate) struct Visit {
    pub(crate) number: u64,
    pub(crate) host: Rc<Host>,
    pub(crate) job: Job,
    pub(crate) asked: Duration,
    /// What its host's clock showed then.
    pub(crate) asked_by_its_clock: Duration,
}

impl Visit {
    /// The time since it asked, by its host's clock.
    pub(super) fn age(&self, now: Duration) -> Duration {
        self.host.read(now) - self.asked_by_its_clock
    }

    pub(super) fn queues(&self) -> bool {
        !self.job.wait.is_zero()
    }

    pub(super) fn has_one_key(&self) -> bool {
        self.job.keys.len() == 1
    }
}

impl fmt::Display for Visit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "job {} of p{}", self.number, self.host.id)
    }
}
