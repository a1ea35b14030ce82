//! Redlock: every request goes to all servers at once, and a majority decides.

mod ballot;
pub(crate) mod holders;
mod lag;
mod missed;
mod reader_tokens;
mod tally;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout_at;

pub(crate) use self::ballot::Ballot;
use self::lag::{Load, OpenCall};
pub(crate) use self::missed::MissedReleases;
pub(crate) use self::tally::Progress;
use super::breaker::{Breaker, LONGEST_PAUSE};
use super::redis::inspect::SeenHolder;
use super::redis::{QueueClock, Redis};
use super::shed::Shed;
use crate::model::{Error, Name};
use crate::protocol::{
    CardUpdate, Displaced, HoldRecord, Outcome, Request, Severity, StoreError, TakenLock,
};
use crate::util::Timestamp;

/// How long a majority that disagrees waits for the other servers.
pub(crate) const SPLIT_WAIT: Duration = Duration::from_millis(100);

pub(crate) const RELEASE_RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Quorum {
    nodes: Vec<Arc<Redis>>,
    /// Per node: it failed or missed the last such wait, so nobody waits for it until it answers in time.
    lagging: Arc<[AtomicBool]>,
    loads: Vec<Arc<Load>>,
    missed: Vec<Arc<MissedReleases>>,
    /// Without a majority, the servers that are left would grant locks that all need undoing.
    breaker: Breaker,
}

impl Quorum {
    pub(super) fn new(nodes: Vec<Arc<Redis>>, timeout: Duration) -> Self {
        let lagging = nodes.iter().map(|_| AtomicBool::new(false)).collect();
        let loads = nodes.iter().map(|_| Arc::default()).collect();
        let missed = nodes.iter().map(|_| Arc::default()).collect();
        Self {
            nodes,
            lagging,
            loads,
            missed,
            breaker: Breaker::new(timeout),
        }
    }

    /// The URL names each server once, but the program's address map may not.
    pub(super) fn refuse_double_votes(nodes: &[Arc<Redis>]) -> Result<(), Error> {
        let mut addresses: Vec<_> = nodes.iter().filter_map(|node| node.address()).collect();
        addresses.sort();
        match addresses.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Error::invalid(format!(
                "`map_address` gives {} for two servers of the quorum, which would give it two votes",
                pair[0]
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn nodes(&self) -> &[Arc<Redis>] {
        &self.nodes
    }

    fn majority(&self) -> usize {
        tally::majority(self.nodes.len())
    }

    /// Asks every node, and gathers answers until `progress` is content. The other calls run on.
    async fn gather<T, F>(
        &self,
        ask: impl Fn(Arc<Redis>) -> F,
        progress: impl Fn(&[T]) -> Progress,
    ) -> Vec<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (sender, mut arrivals) = mpsc::unbounded_channel();
        for (index, node) in self.nodes.iter().enumerate() {
            let (call, sender, lagging) = (ask(node.clone()), sender.clone(), self.lagging.clone());
            let node = node.clone();
            tokio::spawn(async move {
                let start = Timestamp::now();
                let answer = call.await;
                let is_late = Timestamp::now() - start > SPLIT_WAIT;
                lagging[index].store(is_late || node.is_failing(), Relaxed);
                let _ = sender.send((index, answer));
            });
        }
        drop(sender);

        let mut missing: Vec<_> = (0..self.nodes.len()).collect();
        let (mut answers, mut wait_ends) = (Vec::new(), None);
        loop {
            let arrival = match progress(&answers) {
                Progress::Open => arrivals.recv().await,
                Progress::Split
                    if missing
                        .iter()
                        .any(|index| !self.lagging[*index].load(Relaxed)) =>
                {
                    let ends = *wait_ends.get_or_insert_with(|| Timestamp::now() + SPLIT_WAIT);
                    let arrival = timeout_at(ends.instant(), arrivals.recv()).await;
                    arrival.unwrap_or_else(|_| {
                        missing
                            .iter()
                            .for_each(|index| self.lagging[*index].store(true, Relaxed));
                        None
                    })
                }
                Progress::Split | Progress::Decided => None,
            };
            let Some((index, answer)) = arrival else {
                return answers;
            };
            missing.retain(|other| *other != index);
            answers.push(answer);
        }
    }

    /// Returns what a majority or more answered. A node's lasting refusal is never outvoted.
    async fn poll<T, F>(&self, ask: impl Fn(Arc<Redis>) -> F) -> Result<Vec<T>, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let enough =
            |answers: &[Result<T, StoreError>]| answers.iter().flatten().count() >= self.majority();
        let answers = self
            .gather(ask, |answers| {
                if enough(answers) {
                    Progress::Split
                } else {
                    Progress::Open
                }
            })
            .await;
        let errors = || answers.iter().filter_map(|answer| answer.as_ref().err());
        if !enough(&answers) || errors().any(|error| !error.is_retryable()) {
            return Err(tally::no_majority(self.nodes.len(), errors()));
        }
        Ok(answers.into_iter().flatten().collect())
    }

    pub(super) async fn check(&self) -> Result<(), StoreError> {
        self.poll(|node| async move { node.check().await }).await?;
        let mut servers = Vec::from_iter(
            self.nodes
                .iter()
                .filter_map(|node| node.run_id().zip(node.address())),
        );
        servers.sort();
        match servers.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some([(_, one), (_, other)]) => Err(StoreError::new(
                Severity::Invalid,
                format_args!(
                    "{one} and {other} are the same server; a quorum needs independent ones"
                ),
            )),
            _ => Ok(()),
        }
    }

    /// A majority is enough whatever the others say, as it is for a grant.
    pub(super) async fn check_health(&self) -> Result<(), StoreError> {
        let servers = self.nodes.len();
        let passed = |answers: &[Result<(), _>]| answers.iter().flatten().count();
        let progress = |answers: &[_]| {
            let failed = answers.len() - passed(answers);
            if passed(answers) >= self.majority() || failed > servers - self.majority() {
                Progress::Decided
            } else {
                Progress::Open
            }
        };
        let ask = |node: Arc<Redis>| async move { node.check_health().await };
        let answers = self.gather(ask, progress).await;
        if passed(&answers) >= self.majority() {
            return Ok(());
        }
        let errors = answers.iter().filter_map(|answer| answer.as_ref().err());
        Err(tally::no_majority(servers, errors))
    }

    pub(super) async fn inspect(
        &self,
        names: &[Name],
    ) -> Result<Vec<Option<TakenLock>>, StoreError> {
        let ask = |node: Arc<Redis>| {
            let names = names.to_vec();
            async move { node.inspect(&names).await }
        };
        let answers = self.poll(ask).await?;
        let decide = |index: usize| {
            let seen = Vec::from_iter(answers.iter().filter_map(|answer| answer[index].as_ref()));
            if answers.len() - seen.len() >= self.majority() {
                return None;
            }
            // A server that is one request behind must not decide the hold count.
            let rank = |one: &&&TakenLock| {
                let alike = seen.iter().filter(|other| other.holder == one.holder);
                let counts = alike.clone().map(|other| other.info.hold_count);
                let agree = counts.filter(|count| *count == one.info.hold_count).count();
                (alike.count(), agree, one.info.waiters)
            };
            let best = seen.iter().max_by_key(rank);
            best.copied().cloned()
        };
        Ok((0..names.len()).map(decide).collect())
    }

    pub(super) async fn holders(
        &self,
        names: &[Name],
        enough: u32,
    ) -> Result<Vec<Vec<HoldRecord>>, StoreError> {
        let ask = |node: Arc<Redis>| {
            let names = names.to_vec();
            async move { node.holders(&names, enough).await }
        };
        let answers = self.poll(ask).await?;
        let merge = |index: usize| {
            holders::merge(
                answers.iter().map(|answer| &*answer[index]),
                self.majority(),
            )
        };
        Ok((0..names.len()).map(merge).collect())
    }

    pub(super) async fn write_cards(&self, updates: &[CardUpdate]) -> Result<(), StoreError> {
        let write = |node: Arc<Redis>| {
            let updates = updates.to_vec();
            async move { node.write_cards(&updates).await }
        };
        self.poll(write).await.map(drop)
    }

    /// Any majority includes a server that knows of each lock.
    pub(super) async fn names(&self, pattern: &str) -> Result<Vec<Name>, StoreError> {
        let ask = |node: Arc<Redis>| {
            let pattern = pattern.to_owned();
            async move { node.names(&pattern).await }
        };
        Ok(self.poll(ask).await?.concat())
    }

    /// All servers remove what a majority showed first, so that a late one spares the next holder.
    pub(super) async fn force_release(&self, name: &Name) -> Result<Displaced, StoreError> {
        let look = |node: Arc<Redis>| {
            let name = name.clone();
            async move { node.latest_holder(&name).await }
        };
        let seen = Vec::from_iter(self.poll(look).await?.into_iter().flatten());
        self.remove_holders(name, &seen).await
    }

    pub(super) async fn remove_holders(
        &self,
        name: &Name,
        seen: &[SeenHolder],
    ) -> Result<Displaced, StoreError> {
        let remove = |node: Arc<Redis>| {
            let (name, seen) = (name.clone(), seen.to_vec());
            async move { node.remove_holders(&name, &seen).await }
        };
        Ok(self.poll(remove).await?.into_iter().flatten().max())
    }

    pub(super) async fn execute(&self, requests: &[Request]) -> Vec<Outcome> {
        if !requests.iter().any(|request| request.action.asks()) {
            return self.vote(requests).await;
        }
        match self.breaker.admit().await {
            Ok(()) => {
                self.breaker.pause(LONGEST_PAUSE).await;
                self.vote(requests).await
            }
            Err(error) => {
                let shed = Shed::keeping(requests, |request| !request.action.asks());
                shed.outcomes(self.vote(&shed.kept).await, &error)
            }
        }
    }

    async fn vote(&self, requests: &[Request]) -> Vec<Outcome> {
        if requests.is_empty() {
            return Vec::new();
        }
        let sent = Timestamp::now();
        let ballot = Ballot::new(requests, self.nodes.len());
        let clock = QueueClock::of_this_client();
        let limit = lag::limit(&self.loads);
        let ask = |node: Arc<Redis>| {
            let ballot = ballot.clone();
            let before = self
                .nodes
                .iter()
                .take_while(|other| !Arc::ptr_eq(other, &node));
            let server = before.count();
            let (call, shed) = self.loads[server].open_call(ballot.requests(), limit);
            let missed = self.missed[server].clone();
            async move {
                let sent = shed.as_ref().map_or(ballot.requests(), |shed| &shed.kept);
                let (mut outcomes, missed) = missed.follow(sent, node.execute(sent, clock)).await;
                retry_releases(node, call, missed, clock);
                if let Some(shed) = shed {
                    let error = StoreError::transient("one server is too far behind the others");
                    outcomes = shed.outcomes(outcomes, &error);
                }
                ballot.votes_of(server, outcomes)
            }
        };
        let answers = self.gather(ask, |answers| ballot.progress(answers)).await;
        let outcomes = ballot.outcomes(&answers);
        self.breaker
            .record(sent, &outcomes, StoreError::is_retryable);
        outcomes
    }
}

fn retry_releases(node: Arc<Redis>, call: OpenCall, missed: Vec<Request>, clock: QueueClock) {
    if !missed.is_empty() {
        tokio::spawn(async move {
            tokio::time::sleep(RELEASE_RETRY).await;
            node.execute(&missed, clock).await;
            drop(call);
        });
    }
}
