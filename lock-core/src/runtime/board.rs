//! Who waits for news of which locks, or of which latches.
//!
//! One reading of a name serves all who wait for it, and wakes only those for whom it is news.

use std::ops::Range;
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
    /// How many of them have had a reading. The rest are newcomers.
    informed: usize,
    due_for: Option<Audience>,
    /// While it is being read, the listeners that this is for. None came after it began.
    read_for: Option<Range<usize>>,
}

/// Whom a reading is for. A crowd that gathers on one name must not be judged anew for each newcomer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Audience {
    Newcomers,
    Everybody,
}

impl<T> Topic<T> {
    fn make_due(&mut self, name: &Name, audience: Audience, due: &mut Vec<Name>) {
        if self.due_for.is_none() && self.read_for.is_none() {
            due.push(name.clone());
        }
        self.due_for = self.due_for.max(Some(audience));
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
            informed: 0,
            due_for: None,
            read_for: None,
        });
        topic.listeners.push((judge, sender));
        (news, !std::mem::replace(&mut state.has_poller, true))
    }

    /// Has `name` read now, or with `None` every name, if anybody listens.
    pub(crate) fn hurry(&self, name: Option<&Name>) {
        self.make_due(name, Audience::Everybody);
    }

    /// Has `name` read now, for those who have had no reading yet.
    pub(crate) fn greet(&self, name: &Name) {
        self.make_due(Some(name), Audience::Newcomers);
    }

    fn make_due(&self, name: Option<&Name>, audience: Audience) {
        {
            let State { topics, due, .. } = &mut *locked(&self.state);
            match name {
                Some(name) => {
                    _ = topics
                        .get_mut(name)
                        .map(|topic| topic.make_due(name, audience, due))
                }
                None => (topics.iter_mut())
                    .for_each(|(name, topic)| topic.make_due(name, audience, due)),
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
            if topic.due_for.take() == Some(Audience::Everybody) {
                topic.listeners.retain(|(_, sender)| !sender.is_closed());
                topic.informed = 0;
            }
            topic.read_for = Some(topic.informed..topic.listeners.len());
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
        let audience = topic.read_for.take().unwrap_or_default();
        let told = topic
            .listeners
            .extract_if(audience.clone(), |(judge, _)| judge(reading, now));
        let told = Vec::from_iter(told);
        topic.informed = audience.end - told.len();
        if topic.listeners.is_empty() {
            topics.remove(name);
        } else if topic.due_for.is_some() {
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
