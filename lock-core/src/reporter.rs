//! The one way out for logs and metrics.
//!
//! The program's subscriber and recorder may block or panic. So they get the routine events of a
//! call on that caller's own thread, and all else on a thread that does nothing but report.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use crate::locked;
use crate::name::Name;
use crate::store::ClientEvent;
use crate::telemetry::{self, Counts, Event, Label};

/// Past this, events lose their log lines, and only their counts are kept.
const MAX_BACKLOG: usize = 4096;

#[derive(Default)]
pub(crate) struct Reporter {
    backlog: Mutex<Backlog>,
    #[cfg(feature = "metrics")]
    labels: std::sync::RwLock<std::collections::BTreeSet<Label>>,
}

#[derive(Default)]
struct Backlog {
    entries: VecDeque<Entry>,
    skipped: u64,
    skipped_counts: BTreeMap<Label, Counts>,
    /// A thread is at work. It ends when the backlog is empty.
    draining: bool,
}

enum Entry {
    Lock(Name, Label, Event),
    Client(ClientEvent),
    Skipped(u64, BTreeMap<Label, Counts>),
}

/// Runs code of the program's, whose panic must not end ours.
pub(crate) fn guarded(foreign_code: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(foreign_code));
}

impl Reporter {
    /// It is never called with the engine locked.
    pub(crate) fn lock_event(self: &Arc<Self>, name: &Name, label: Label, event: Event) {
        if !event.may_be_heard() {
        } else if event.is_part_of_a_call() {
            guarded(|| event.report(name, label));
        } else {
            self.enqueue(Entry::Lock(name.clone(), label, event));
        }
    }

    pub(crate) fn client_event(self: &Arc<Self>, event: ClientEvent) {
        self.enqueue(Entry::Client(event));
    }

    /// Starts the counters of a label at 0, so that their first rise shows as one.
    #[cfg(feature = "metrics")]
    pub(crate) fn introduce(&self, label: Label) {
        let is_known = self.labels.read().is_ok_and(|known| known.contains(label));
        if !is_known && (self.labels.write()).is_ok_and(|mut known| known.insert(label)) {
            guarded(|| telemetry::start_counters(label));
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        !locked(&self.backlog).draining
    }

    fn enqueue(self: &Arc<Self>, entry: Entry) {
        let mut backlog = locked(&self.backlog);
        if backlog.entries.len() < MAX_BACKLOG {
            backlog.entries.push_back(entry);
        } else {
            backlog.skipped += 1;
            if let Entry::Lock(_, label, event) = entry {
                *backlog.skipped_counts.entry(label).or_default() += event.counts();
            }
        }
        if !backlog.draining {
            let reporter = self.clone();
            let thread = std::thread::Builder::new().name("lock-core-log".into());
            backlog.draining = thread.spawn(move || reporter.drain()).is_ok();
        }
    }

    fn drain(&self) {
        while let Some(entry) = self.next_entry() {
            match entry {
                Entry::Lock(name, label, event) => guarded(|| event.report(&name, label)),
                Entry::Client(event) => guarded(|| telemetry::log_client_event(&event)),
                Entry::Skipped(events, counts) => {
                    guarded(|| telemetry::report_skipped(events, counts))
                }
            }
        }
    }

    fn next_entry(&self) -> Option<Entry> {
        let backlog = &mut *locked(&self.backlog);
        let entry = if backlog.skipped > 0 && backlog.entries.len() < MAX_BACKLOG / 2 {
            let counts = std::mem::take(&mut backlog.skipped_counts);
            Some(Entry::Skipped(std::mem::take(&mut backlog.skipped), counts))
        } else {
            backlog.entries.pop_front()
        };
        backlog.draining = entry.is_some();
        entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_logger_costs_lines_but_no_counts_and_no_unbounded_memory() {
        let reporter = Arc::new(Reporter::default());
        locked(&reporter.backlog).draining = true;
        for _ in 0..3 * MAX_BACKLOG {
            reporter.lock_event(&"key".into(), "label", Event::FoundLost);
        }
        assert_eq!(locked(&reporter.backlog).entries.len(), MAX_BACKLOG);
        let losses = std::iter::from_fn(|| reporter.next_entry()).map(|entry| match entry {
            Entry::Skipped(_, counts) => counts["label"].losses,
            _ => 1,
        });
        assert_eq!(losses.sum::<u64>(), 3 * MAX_BACKLOG as u64);
        assert!(reporter.is_idle());
    }
}
