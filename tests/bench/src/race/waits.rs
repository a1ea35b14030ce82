//! How long the tasks of a run went without their lock.
//!
//! A task asks again as soon as it has released. So its wait is the time between two of its holds,
//! which needs no further reading of the clock and means the same for every library.

use std::iter;
use std::ops::Range;
use std::time::Duration;

use crate::protocol::Outcome;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub length: Duration,
    /// It was still going on at the window's end.
    pub unfinished: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub longest: Wait,
    /// The sum of their squares. It tells two short runs apart, even if both starved a task throughout.
    pub burden: f64,
}

impl Waits {
    /// Counts, in its whole length so far, each wait that ends in `window` or outlasts it.
    pub fn of(outcomes: &[Outcome], tasks_per_process: u32, window: &Range<u64>) -> Self {
        let starts =
            |outcome: &Outcome| iter::repeat_n(outcome.started, tasks_per_process as usize);
        let mut waiting_since = Vec::from_iter(outcomes.iter().flat_map(starts));
        let mut waits = Self::default();
        let holds = outcomes.iter().flat_map(|outcome| &outcome.holds);
        for hold in holds.filter(|hold| hold.entered < window.end) {
            let since = &mut waiting_since[hold.task as usize];
            if window.contains(&hold.entered) {
                waits.add(*since..hold.entered, false);
            }
            *since = hold.left;
        }
        for since in waiting_since {
            waits.add(since..window.end, true);
        }
        waits
    }

    fn add(&mut self, span: Range<u64>, unfinished: bool) {
        let length = Duration::from_nanos(span.end.saturating_sub(span.start));
        self.longest = self.longest.max(Wait { length, unfinished });
        self.burden += length.as_secs_f64().powi(2);
    }
}
