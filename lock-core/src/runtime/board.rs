//! Who waits for news of which locks, or of which latches.
//!
//! One reading of a name serves all who wait for it, and wakes only those for whom it is news.

use std::sync::Mutex;

use tokio::sync::{Notify, oneshot};

use crate::model::{Name, NameMap};
use crate::protocol::StoreError;
use crate::util::{Timestamp, guarded, locked};

/// `None` if the store has nothing under that name.
pub(crate) type Reading<T> = Result<Option<T>, StoreError>;

/// Told of each reading that began after it was posted, and when that came. Says whether it is news.
pub(super) type Judge<T> = Box<dyn FnMut(&Reading<T>, Timestamp) -> bool + Send>;

pub(crate) struct Board<T> {
    state: Mutex<State<T>>,
    /// Told when a name becomes due.
    pub(super) has_work: Notify,
}

struct State<T> {
    topics: NameMap<Topic<T>>,
    /// Those that are due, and not being read.
    due: Vec<Name>,
    has_poller: bool,
}

struct Topic<T> {
    listeners: Vec<(Judge<T>, oneshot::Sender<Reading<T>>)>,
    is_due: bool,
    /// While it is being read, how many of the listeners came before that began.
    read_for: Option<usize>,
}

impl<T> Topic<T> {
    fn make_due(&mut self, name: &Name, due: &mut Vec<Name>) {
        if !std::mem::replace(&mut self.is_due, true) && self.read_for.is_none() {
            due.push(name.clone());
        }
    }
}

impl<T> Default for State<T> {
    fn default() -> Self {
        Self {
            topics: NameMap::default(),
            due: Vec::new(),
            has_poller: false,
        }
    }
}

impl<T: Clone> Board<T> {
    pub(super) fn new() -> Self {
        Self {
            state: Mutex::default(),
            has_work: Notify::new(),
        }
    }

    /// Adds a listener. Also returns whether a poller must be started.
    pub(super) fn post(
        &self,
        name: &Name,
        judge: Judge<T>,
    ) -> (oneshot::Receiver<Reading<T>>, bool) {
        let ((sender, news), mut state) = (oneshot::channel(), locked(&self.state));
        let topic = state.topics.entry(name.clone()).or_insert(Topic {
            listeners: Vec::with_capacity(1),
            is_due: false,
            read_for: None,
        });
        topic.listeners.push((judge, sender));
        (news, !std::mem::replace(&mut state.has_poller, true))
    }

    /// Has `name` read now, or with `None` every name, if anybody listens.
    pub(crate) fn hurry(&self, name: Option<&Name>) {
        {
            let State { topics, due, .. } = &mut *locked(&self.state);
            match name {
                Some(name) => _ = topics.get_mut(name).map(|topic| topic.make_due(name, due)),
                None => (topics.iter_mut()).for_each(|(name, topic)| topic.make_due(name, due)),
            }
        }
        self.has_work.notify_one();
    }

    /// The names to read now. `None` if nobody listens any more, and the poller must end.
    pub(super) fn take_due(&self) -> Option<Vec<Name>> {
        let mut state = locked(&self.state);
        let mut due = std::mem::take(&mut state.due);
        due.retain(|name| {
            let Some(topic) = state.topics.get_mut(name) else {
                return false;
            };
            topic.listeners.retain(|(_, sender)| !sender.is_closed());
            (topic.is_due, topic.read_for) = (false, Some(topic.listeners.len()));
            !topic.listeners.is_empty() || state.topics.remove(name).is_none()
        });
        if state.topics.is_empty() {
            *state = State::default();
            return None;
        }
        Some(due)
    }

    pub(super) fn report(&self, name: &Name, reading: &Reading<T>, now: Timestamp) {
        let mut state = locked(&self.state);
        let State { topics, due, .. } = &mut *state;
        let Some(topic) = topics.get_mut(name) else {
            return;
        };
        let earlier = ..topic.read_for.take().unwrap_or(0);
        let told = topic
            .listeners
            .extract_if(earlier, |(judge, _)| judge(reading, now));
        let told = Vec::from_iter(told);
        if topic.listeners.is_empty() {
            topics.remove(name);
        } else if topic.is_due {
            due.push(name.clone());
            self.has_work.notify_one();
        }
        // Waking a task can run any code.
        drop(state);
        for (_, sender) in told {
            guarded(|| drop(sender.send(reading.clone())));
        }
    }

    /// Ends every wait with no news, as the poller stops.
    pub(super) fn clear(&self) {
        let state = std::mem::take(&mut *locked(&self.state));
        guarded(|| drop(state));
    }
}
