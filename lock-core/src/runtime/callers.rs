//! The tasks that await an answer from the engine, which knows them only by number.

use slab::Slab;
use tokio::sync::oneshot;

use crate::engine::Caller;

pub(super) struct Callers<T>(Slab<oneshot::Sender<T>>);

impl<T> Callers<T> {
    pub(super) fn new() -> Self {
        Self(Slab::new())
    }

    /// The number of the next one to be added.
    pub(super) fn next(&self) -> Caller {
        Caller(self.0.vacant_key())
    }

    pub(super) fn add(&mut self) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        self.0.insert(sender);
        receiver
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn remove(&mut self, caller: Caller) -> Option<oneshot::Sender<T>> {
        let sender = self.0.try_remove(caller.0);
        if self.0.is_empty() && self.0.capacity() > 1024 {
            self.0 = Slab::new();
        }
        sender
    }
}
