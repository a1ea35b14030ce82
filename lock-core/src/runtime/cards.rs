//! Getting cards to the store, and holders back from it. None of this goes through the engine's rounds,
//! so it delays no lock request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use tokio::sync::oneshot;

use super::by_node::by_node;
use super::errands::{Done, Errand, Holders};
use super::shared::Shared;
use crate::model::Name;
use crate::protocol::{CardUpdate, HoldRecord, StoreError};
use crate::store::MAX_BATCH;
use crate::util::locked;

/// Short enough that a site shows within 2 s even if its first write fails.
const RETRY: Duration = Duration::from_millis(250);
/// How many calls with cards one node gets at once. More would keep renewals waiting behind them.
const IN_FLIGHT: usize = 8;

impl Shared {
    /// Has a card written in the background.
    pub(crate) fn publish_card(&self, update: CardUpdate) {
        self.queue_card(update);
        self.errands.has_work.notify_one();
    }

    /// Memory answers on the spot, which keeps users' tests deterministic.
    fn send(&self, errand: Errand) {
        match (self.store.memory(), errand) {
            (Some(memory), Errand::Write(updates, done)) => {
                done(memory.check_health().map(|()| memory.write_cards(&updates)));
            }
            (Some(memory), Errand::Read(names, _, done)) => {
                done(memory.holders(self.now(), &names))
            }
            // The receiver lives as long as the sender.
            (None, errand) => drop(self.errands.outbox.send(errand)),
        }
    }

    async fn ask<T: Send + 'static>(
        &self,
        errand: impl FnOnce(Done<T>) -> Errand,
    ) -> Result<T, StoreError> {
        let (sender, answer) = oneshot::channel();
        self.send(errand(Box::new(move |result| drop(sender.send(result)))));
        let unanswered = |_| StoreError::transient("the client has stopped");
        answer.await.map_err(unanswered)?
    }

    /// Makes one attempt. If that fails for now, the cards are written later, while their holds stand.
    pub(crate) async fn write_cards(&self, updates: Vec<CardUpdate>) -> Result<(), StoreError> {
        let written = self.ask(|done| Errand::Write(updates.clone(), done)).await;
        if written.as_ref().is_err_and(StoreError::is_retryable) {
            self.write_again(updates);
        }
        written
    }

    /// The holders of each of `names`, or `enough` of them, oldest first. They must be able to share a batch.
    pub(crate) async fn read_holders(
        &self,
        names: Vec<Name>,
        enough: u32,
    ) -> Result<Vec<Vec<HoldRecord>>, StoreError> {
        self.ask(|done| Errand::Read(names, enough, done)).await
    }

    /// The same for one lock, by a reading that may have begun before: a crowd that is refused shares it.
    pub(crate) fn look_up(
        self: &Arc<Self>,
        name: &Name,
        enough: u32,
    ) -> oneshot::Receiver<Arc<Holders>> {
        let (sender, answer) = oneshot::channel();
        let is_first = {
            let mut lookups = locked(&self.errands.lookups);
            let waiting = lookups.entry(name.clone()).or_default();
            waiting.push(sender);
            waiting.len() == 1
        };
        if is_first {
            let (shared, key) = (Arc::downgrade(self), name.clone());
            let done = move |found: Result<Vec<_>, _>| {
                let found = Arc::new(found.map(|mut found| found.pop().unwrap_or_default()));
                let waiting = (shared.upgrade())
                    .and_then(|shared| locked(&shared.errands.lookups).remove(&key));
                (waiting.into_iter().flatten()).for_each(|sender| drop(sender.send(found.clone())));
            };
            self.send(Errand::Read(vec![name.clone()], enough, Box::new(done)));
        }
        answer
    }

    /// Writes the cards that were queued. Runs until it is dropped.
    pub(crate) async fn keep_publishing(&self) {
        let mut writes = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = writes.next() => continue,
                () = self.errands.has_work.notified() => {}
            }
            let mut cards = BTreeMap::<Name, Vec<_>>::new();
            for ((name, _), update) in std::mem::take(&mut *locked(&self.errands.unwritten)) {
                cards.entry(name).or_default().push(update);
            }
            for groups in by_node(&self.store, cards.keys().cloned()) {
                let mut calls = Vec::new();
                for names in groups {
                    let updates = names.iter().filter_map(|name| cards.remove(name));
                    let updates = Vec::from_iter(updates.flatten());
                    calls.extend(updates.chunks(MAX_BATCH).map(<[_]>::to_vec));
                }
                writes.push(self.write_to_node(calls));
            }
        }
    }

    fn write_to_node(&self, calls: Vec<Vec<CardUpdate>>) -> BoxFuture<'_, ()> {
        let write = move |updates: Vec<CardUpdate>| async move {
            let retry_at = self.now() + RETRY;
            let removals = updates.iter().filter(|one| one.card.is_none()).count();
            let written = self.ask(|done| Errand::Write(updates.clone(), done)).await;
            self.errands.removals.fetch_sub(removals, Relaxed);
            self.closing.notify_waiters();
            if written.is_err_and(|error| error.is_retryable()) {
                self.sleep_until(retry_at).await;
                self.write_again(updates);
            }
        };
        Box::pin(stream::iter(calls).for_each_concurrent(IN_FLIGHT, write))
    }

    /// A card whose hold has ended is left to expire, and one that has changed since is on its way.
    fn write_again(&self, updates: Vec<CardUpdate>) {
        for update in updates {
            if self.read(|engine| engine.is_latest_card(&update)) {
                self.publish_card(update);
            }
        }
    }

    /// Runs the errands on the store. Runs until it is dropped.
    pub(super) async fn run_errands(self: Arc<Self>) {
        let mut inbox = self.errands.inbox.lock().await;
        while let Some(errand) = inbox.recv().await {
            let shared = self.clone();
            self.runtime.spawn(async move {
                let (store, contact) = (&shared.store, shared.check_contact().await);
                match (errand, contact) {
                    (Errand::Write(updates, done), Ok(())) => {
                        done(store.write_cards(&updates).await)
                    }
                    (Errand::Read(names, enough, done), Ok(())) => {
                        done(store.holders(shared.now(), &names, enough).await)
                    }
                    (Errand::Write(_, done), Err(error)) => done(Err(error)),
                    (Errand::Read(.., done), Err(error)) => done(Err(error)),
                }
            });
        }
    }
}
