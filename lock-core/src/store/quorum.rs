//! Redlock: every request goes to all servers at once, and a majority decides.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::breaker::Breaker;
use super::lag::{self, Load, OpenCall};
use super::redis::{Order, Redis};
use super::shed::Shed;
use super::{Action, Busy, Displaced, Fault, Outcome, Request, reader_tokens};
use crate::info::LockInfo;
use crate::moment::Moment;
use crate::name::Name;

/// How long a majority that disagrees waits for the other servers.
const GRACE: Duration = Duration::from_millis(100);

const RELEASE_RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Quorum {
    nodes: Vec<Arc<Redis>>,
    /// Per node: it failed or missed the last grace, so nobody waits for it until it answers in time.
    lagging: Arc<[AtomicBool]>,
    loads: Vec<Arc<Load>>,
    /// Without a majority, the servers that are left would grant locks that all need undoing.
    breaker: Breaker,
}

/// What to do with the answers so far.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    /// Wait for more.
    Open,
    /// More would help, but don't wait long.
    Split,
    Decided,
}

impl Quorum {
    pub(super) fn new(mut nodes: Vec<Arc<Redis>>, timeout: Duration) -> Self {
        // All clients must number them alike, for the readers' tokens.
        nodes.sort_by_key(|node| node.address());
        let lagging = nodes.iter().map(|_| AtomicBool::new(false)).collect();
        let loads = nodes.iter().map(|_| Arc::default()).collect();
        Self {
            nodes,
            lagging,
            loads,
            breaker: Breaker::new(timeout),
        }
    }

    pub(super) fn nodes(&self) -> &[Arc<Redis>] {
        &self.nodes
    }

    fn majority(&self) -> usize {
        self.nodes.len() / 2 + 1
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
                let start = Instant::now();
                let answer = call.await;
                lagging[index].store(start.elapsed() > GRACE || node.is_failing(), Relaxed);
                let _ = sender.send((index, answer));
            });
        }
        drop(sender);

        let mut missing: Vec<_> = (0..self.nodes.len()).collect();
        let (mut answers, mut grace_ends) = (Vec::new(), None);
        loop {
            let arrival = match progress(&answers) {
                Progress::Open => arrivals.recv().await,
                Progress::Split
                    if missing
                        .iter()
                        .any(|index| !self.lagging[*index].load(Relaxed)) =>
                {
                    let ends = *grace_ends.get_or_insert_with(|| Instant::now() + GRACE);
                    timeout_at(ends, arrivals.recv()).await.unwrap_or_else(|_| {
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
    async fn poll<T, F>(&self, ask: impl Fn(Arc<Redis>) -> F) -> Result<Vec<T>, Fault>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Fault>> + Send + 'static,
    {
        let enough =
            |answers: &[Result<T, Fault>]| answers.iter().flatten().count() >= self.majority();
        let answers = self
            .gather(ask, |answers| {
                if enough(answers) {
                    Progress::Split
                } else {
                    Progress::Open
                }
            })
            .await;
        let faults = || answers.iter().filter_map(|answer| answer.as_ref().err());
        if !enough(&answers) || faults().any(|fault| !fault.is_passing()) {
            return Err(self.no_majority(faults()));
        }
        Ok(answers.into_iter().flatten().collect())
    }

    fn no_majority<'a>(&self, faults: impl Iterator<Item = &'a Fault>) -> Fault {
        let nodes = self.nodes.len();
        match faults.max_by_key(|fault| fault.severity) {
            Some(fault) if !fault.is_passing() => fault.clone(),
            Some(fault) => Fault::new(
                fault.severity,
                format_args!("no majority of the {nodes} servers agreed: {fault}"),
            ),
            None => Fault::passing(format_args!(
                "no majority of the {nodes} servers agreed in time"
            )),
        }
        .after_sending()
    }

    pub(super) async fn check(&self) -> Result<(), Fault> {
        self.poll(|node| async move { node.check().await })
            .await
            .map(drop)
    }

    pub(super) async fn inspect(&self, name: &Name) -> Result<Option<LockInfo>, Fault> {
        let ask = |node: Arc<Redis>| {
            let name = name.clone();
            async move { node.inspect(&name).await }
        };
        let views = self.poll(ask).await?;
        if views.iter().filter(|view| view.is_none()).count() >= self.majority() {
            return Ok(None);
        }
        let votes = |info: &LockInfo| {
            views
                .iter()
                .flatten()
                .filter(|other| other.token == info.token)
                .count()
        };
        Ok(views
            .iter()
            .flatten()
            .max_by_key(|info| (votes(info), info.waiters))
            .cloned())
    }

    /// All servers remove what a majority showed first, so that a late one spares the next holder.
    pub(super) async fn force_release(&self, name: &Name) -> Result<Displaced, Fault> {
        let look = |node: Arc<Redis>| {
            let name = name.clone();
            async move { node.latest_holder(&name).await }
        };
        let seen = Vec::from_iter(self.poll(look).await?.into_iter().flatten());
        let remove = |node: Arc<Redis>| {
            let (name, seen) = (name.clone(), seen.clone());
            async move { node.remove_holders(&name, &seen).await }
        };
        Ok(self.poll(remove).await?.into_iter().flatten().max())
    }

    pub(super) async fn execute(&self, requests: &[Request]) -> Vec<Outcome> {
        if !requests.iter().any(|request| request.action.asks()) {
            return self.vote(requests).await;
        }
        match self.breaker.admit().await {
            Ok(_probe) => {
                self.breaker.pause().await;
                self.vote(requests).await
            }
            Err(fault) => {
                let shed = Shed::keeping(requests, |request| !request.action.asks());
                shed.outcomes(self.vote(&shed.kept).await, &fault)
            }
        }
    }

    async fn vote(&self, requests: &[Request]) -> Vec<Outcome> {
        if requests.is_empty() {
            return Vec::new();
        }
        let sent = Moment::now();
        let servers = self.nodes.len();
        let reserve = |request| reader_tokens::reserve(request, servers);
        let shared: Arc<[Request]> = requests.iter().map(reserve).collect();
        let order = Order::by_this_clock();
        let limit = lag::limit(&self.loads);
        let ask = |node: Arc<Redis>| {
            let requests = shared.clone();
            let before = self
                .nodes
                .iter()
                .take_while(|other| !Arc::ptr_eq(other, &node));
            let server = before.count();
            let (call, shed) = self.loads[server].open_call(&requests, limit);
            async move {
                let sent = shed.as_ref().map_or(&*requests, |shed| &shed.kept);
                let mut outcomes = node.execute(sent, order).await;
                retry_releases(node, call, sent, &outcomes, order);
                if let Some(shed) = shed {
                    let fault = Fault::passing("one server is too far behind the others");
                    outcomes = shed.outcomes(outcomes, &fault);
                }
                reader_tokens::pick(&requests, &mut outcomes, server, servers);
                outcomes
            }
        };
        let tallies = |answers: &[Vec<Outcome>]| -> Vec<(Progress, Outcome)> {
            let votes = |index: usize| {
                answers
                    .iter()
                    .filter_map(|outcomes| outcomes.get(index))
                    .collect::<Vec<_>>()
            };
            requests
                .iter()
                .enumerate()
                .map(|(index, request)| self.tally(request.action, &votes(index)))
                .collect()
        };
        let progress = |answers: &[Vec<Outcome>]| {
            if answers.len() < self.majority() {
                return Progress::Open;
            }
            tallies(answers)
                .into_iter()
                .map(|(progress, _)| progress)
                .min()
                .unwrap_or(Progress::Decided)
        };
        let answers = self.gather(ask, progress).await;
        let outcomes = Vec::from_iter(tallies(&answers).into_iter().map(|(_, outcome)| outcome));
        self.breaker.record(sent, &outcomes, Fault::is_passing);
        outcomes
    }

    /// The outcome of one request if no more votes come, and whether to wait for more.
    fn tally(&self, action: Action, votes: &[&Outcome]) -> (Progress, Outcome) {
        let (nodes, majority) = (self.nodes.len(), self.majority());
        let count = |counts: fn(&Outcome) -> bool| votes.iter().filter(|vote| counts(vote)).count();
        let yes = count(|vote| matches!(vote, Outcome::Granted(_) | Outcome::Done));
        let no = count(|vote| matches!(vote, Outcome::Busy(_) | Outcome::Gone));
        if yes >= majority {
            let offers = votes.iter().filter_map(|vote| match vote {
                Outcome::Granted(tokens) => Some(*tokens),
                _ => None,
            });
            return (
                Progress::Decided,
                offers
                    .max_by_key(|tokens| tokens.first)
                    .map_or(Outcome::Done, Outcome::Granted),
            );
        }

        let outvoted = no > nodes - majority;
        let failed = votes.len() - yes - no;
        let answered = yes + no >= majority;
        let progress = match action {
            _ if failed > nodes - majority => Progress::Decided,
            // A refusal that every node shares needs no undoing, so it is worth a short wait.
            Action::Acquire { .. } if answered => Progress::Split,
            _ if outvoted => Progress::Decided,
            // A renewal is a hold's only way to go on, so it waits for every vote that could help.
            Action::Renew { .. } => Progress::Open,
            _ if answered => Progress::Split,
            _ => Progress::Open,
        };
        let faults = votes.iter().filter_map(|vote| match vote {
            Outcome::Failed(fault) => Some(fault),
            _ => None,
        });
        let outcome = match action {
            Action::Acquire { .. } if answered => Outcome::Busy(busy(votes, nodes, outvoted)),
            // If no server can have run it, it needs no undoing.
            Action::Acquire { .. }
                if failed == nodes && faults.clone().all(|fault| !fault.may_have_run) =>
            {
                Outcome::Failed(self.no_majority(faults).before_sending())
            }
            Action::Acquire { .. } => Outcome::Failed(self.no_majority(faults)),
            _ if outvoted => Outcome::Gone,
            Action::Release { .. } if answered => Outcome::Done,
            _ => Outcome::Failed(self.no_majority(faults)),
        };
        (progress, outcome)
    }
}

/// The engine is content with a majority. A node that missed a release gets a second chance, or it
/// would refuse everybody for the rest of the lease.
fn retry_releases(
    node: Arc<Redis>,
    call: OpenCall,
    requests: &[Request],
    outcomes: &[Outcome],
    order: Order,
) {
    let missed = requests.iter().zip(outcomes).filter(|(request, outcome)| {
        matches!(request.action, Action::Release { .. })
            && matches!(outcome, Outcome::Failed(fault) if fault.is_passing())
    });
    let missed: Vec<_> = missed.map(|(request, _)| request.clone()).collect();
    if !missed.is_empty() {
        tokio::spawn(async move {
            tokio::time::sleep(RELEASE_RETRY).await;
            node.execute(&missed, order).await;
            drop(call);
        });
    }
}

fn busy(votes: &[&Outcome], nodes: usize, outvoted: bool) -> Busy {
    let hints = votes.iter().filter_map(|vote| match vote {
        Outcome::Busy(busy) => busy.free_in,
        _ => None,
    });
    let refused = |vote: &&&Outcome| {
        matches!(
            vote,
            Outcome::Busy(_)
                | Outcome::Failed(Fault {
                    may_have_run: false,
                    ..
                })
        )
    };
    // A split vote may have no winner, so try again soon, and not in step with the others.
    let jitter = Duration::from_millis(fastrand::u64(2..20));
    Busy {
        free_in: if outvoted { hints.min() } else { Some(jitter) },
        partly_granted: votes.iter().filter(refused).count() < nodes,
    }
}
