//! The task that reads the names on a [`Board`]: all of them once a second, and any that is hurried.
//! It runs only while somebody listens.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{self, StreamExt};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use super::board::{Board, Reading};
use super::by_node::{Groups, by_node};
use super::shared::Shared;
use crate::engine::Engine;
use crate::model::Name;
use crate::protocol::{LatchState, Severity, StoreError, TakenLock};
use crate::util::Timestamp;

const PERIOD: Duration = Duration::from_secs(1);
/// How many names are read at once from one node. More would keep renewals waiting behind them.
const IN_FLIGHT: usize = 256;

type Readings<'a, T> = BoxFuture<'a, Result<Vec<Option<T>>, StoreError>>;

/// What can be read by name.
pub(crate) trait Polled: Clone + Send + Sync + 'static {
    fn board(shared: &Shared) -> &Board<Self>;
    fn read<'a>(shared: &'a Shared, names: &'a [Name]) -> Readings<'a, Self>;
}

impl Polled for TakenLock {
    fn board(shared: &Shared) -> &Board<Self> {
        &shared.watches
    }

    fn read<'a>(shared: &'a Shared, names: &'a [Name]) -> Readings<'a, Self> {
        Box::pin(shared.store.inspect(shared.now(), names))
    }
}

impl Polled for LatchState {
    fn board(shared: &Shared) -> &Board<Self> {
        &shared.latch_waits
    }

    fn read<'a>(shared: &'a Shared, names: &'a [Name]) -> Readings<'a, Self> {
        Box::pin(shared.store.read_latches(shared.now(), names))
    }
}

impl Shared {
    /// Gives the first later reading of `name` that `is_news`, or nothing if the client closes.
    pub(crate) fn listen<T: Polled>(
        self: &Arc<Self>,
        name: &Name,
        is_news: impl FnMut(&Reading<T>, Timestamp) -> bool + Send + 'static,
    ) -> oneshot::Receiver<Reading<T>> {
        let (news, needs_poller) = T::board(self).post(name, Box::new(is_news));
        if needs_poller {
            let poller = Poller::<T> {
                shared: self.clone(),
                board: Some(T::board),
            };
            self.runtime.spawn(poller.run(self.now() + PERIOD));
        }
        news
    }
}

struct Poller<T: Polled> {
    shared: Arc<Shared>,
    /// Until nobody listens. Any other end, such as its runtime's, must not leave them waiting.
    board: Option<fn(&Shared) -> &Board<T>>,
}

impl<T: Polled> Poller<T> {
    async fn run(mut self, mut next_round: Timestamp) {
        let (shared, mut reads) = (self.shared.clone(), JoinSet::new());
        let board = T::board(&shared);
        while let Some(names) = board.take_due() {
            for groups in by_node(&shared.store, names) {
                reads.spawn(read_node::<T>(shared.clone(), groups));
            }
            tokio::select! {
                biased;
                () = shared.once(Engine::has_stopped) => return,
                () = shared.sleep_until(next_round) => {
                    next_round = shared.now() + PERIOD;
                    board.hurry(None);
                }
                Some(ended) = reads.join_next() => if ended.is_err() {
                    return;
                },
                () = board.has_work.notified() => {}
            }
        }
        self.board = None;
    }
}

impl<T: Polled> Drop for Poller<T> {
    fn drop(&mut self) {
        if let Some(board) = self.board {
            board(&self.shared).clear();
        }
    }
}

async fn read_node<T: Polled>(shared: Arc<Shared>, groups: Groups) {
    let (shared, room) = (&*shared, &Semaphore::new(IN_FLIGHT));
    let read_group = |names: Vec<Name>| async move {
        let _room = room.acquire_many(names.len() as u32).await;
        let readings = read::<T>(shared, &names).await;
        let now = shared.now();
        for (name, reading) in names.iter().zip(readings) {
            T::board(shared).report(name, &reading, now);
        }
    };
    let groups = stream::iter(groups);
    groups.for_each_concurrent(IN_FLIGHT, read_group).await;
}

async fn read<T: Polled>(shared: &Shared, names: &[Name]) -> Vec<Reading<T>> {
    if let Err(error) = shared.check_contact().await {
        return vec![Err(error); names.len()];
    }
    match T::read(shared, names).await {
        Ok(found) => found.into_iter().map(Ok).collect(),
        // One name that an ACL denies, or whose key is damaged, fails the call of all.
        Err(error) if error.severity != Severity::Transient && names.len() > 1 => {
            let alone = Vec::from_iter(names.chunks(1).map(|name| T::read(shared, name)));
            let only = |mut found: Vec<_>| found.pop().flatten();
            let readings = join_all(alone).await.into_iter();
            readings.map(|reading| reading.map(only)).collect()
        }
        Err(error) => vec![Err(error); names.len()],
    }
}
