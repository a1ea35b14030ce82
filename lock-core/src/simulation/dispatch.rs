//! What a client's thread does: batches go out as script calls, and outcomes come back.

use std::rc::Rc;
use std::time::SystemTime;

use tokio::sync::mpsc;

use super::host::sleep;
use super::link::Link;
use super::plan::Shape;
use super::primary::{Endpoint, Passage};
use super::process::Process;
use super::rules::replies;
use super::tasks::Role;
use super::world::World;
use super::{cards, discovery};
use crate::protocol::{Batch, Notice, Outcome, Request};
use crate::store::gate::{self, Primary};
use crate::store::quorum::{Ballot, Progress, RELEASE_RETRY, SPLIT_WAIT};
use crate::store::redis::QueueClock;
use crate::util::Timestamp;

impl Link {
    /// Starts a new process, with no callers yet.
    pub(super) fn start(world: &Rc<World>) -> Self {
        let id = world
            .started_processes
            .replace(world.started_processes.get() + 1);
        let (sender, mut notices) = mpsc::unbounded_channel();
        let setting = (&world.plan, world.site.borrow().truth);
        let new = |dice: &mut _| Process::new(id, setting, dice, sender, &world.unused_runtime);
        let (world, process) = (world.clone(), Rc::new(world.draw(new)));
        world.processes.borrow_mut().push(process.clone());
        let link = Self { world, process };
        link.spawn(Role::Daemon, async |link| {
            link.process
                .driver()
                .drive_here(|batch| link.dispatch(batch))
                .await;
        });
        link.spawn(Role::Daemon, async move |link| {
            while let Some(notice) = notices.recv().await {
                let notice = link.vet(notice);
                link.process
                    .driver()
                    .change(|engine| engine.handle_notice(&notice));
            }
        });
        discovery::start(&link);
        cards::start(&link);
        link
    }

    /// As `Store::vet` does.
    fn vet(&self, notice: Notice) -> Notice {
        let Notice::Granted(name, grant, _) = notice else {
            return notice;
        };
        let primary = Endpoint::new(self, self.line_for(&name));
        let (connection, slot) = (primary.connection(), primary.slot_of(&name));
        match (primary.line.gate).trust_at_once(Timestamp::now(), connection, slot) {
            Some(trust) => Notice::Granted(name, grant, trust),
            None => Notice::Free(name),
        }
    }

    fn dispatch(&self, batch: Batch) {
        self.process.rounds.borrow_mut().send(&batch);
        let sent = batch.requests.iter().map(|one| (batch.sent, one.action));
        self.world.sent.borrow_mut().extend(sent);
        replies::check_sent(&self.world, &self.process, &batch.requests);
        self.spawn(Role::Errand, async move |link| {
            let outcomes = link.execute(&batch.requests).await;
            link.process.rounds.borrow_mut().answer(&batch);
            link.process
                .driver()
                .change(|engine| engine.handle_replies(&batch, outcomes.clone()));
            replies::check(&link.world, &link.process, &batch.requests, &outcomes);
        });
    }

    async fn execute(&self, requests: &[Request]) -> Vec<Outcome> {
        match self.world.plan.shape {
            Shape::Quorum(servers) => Box::pin(self.vote(requests, servers)).await,
            _ => self.call(None, requests, QueueClock::Server).await,
        }
    }

    /// Takes requests through the gate of a quorum's `line`, or of their own primary.
    async fn call(
        &self,
        line: Option<usize>,
        requests: &[Request],
        clock: QueueClock,
    ) -> Vec<Outcome> {
        let too_soon = Default::default();
        let passage = Passage { clock, too_soon };
        let locate = || {
            let line = line.unwrap_or_else(|| self.line_for(&requests[0].name));
            let mut primary = Endpoint::new(self, line);
            primary.batch = Some(&passage);
            Ok((primary.line.gate.clone(), primary))
        };
        let outcomes = gate::execute(locate, requests).await;
        replies::check_grace(requests, &outcomes, &passage.too_soon.take());
        outcomes
    }

    async fn vote(&self, requests: &[Request], servers: usize) -> Vec<Outcome> {
        let ballot = Ballot::new(requests, servers);
        let wall = SystemTime::UNIX_EPOCH + self.process.wall_clock.read(self.world.now());
        let (clock, sent) = (
            QueueClock::Client {
                wall,
                at: Timestamp::now(),
            },
            Timestamp::now(),
        );
        let (sender, mut arrivals) = mpsc::unbounded_channel();
        for server in 0..servers {
            let (ballot, sender) = (ballot.clone(), sender.clone());
            self.spawn(Role::Errand, async move |link| {
                let line = &link.process.lines[server];
                let call = link.call(Some(server), ballot.requests(), clock);
                let (outcomes, missed) = line.missed.follow(ballot.requests(), call).await;
                let lags = Timestamp::now() - sent > SPLIT_WAIT || outcomes[0].error().is_some();
                line.is_lagging.set(lags);
                _ = sender.send((server, ballot.votes_of(server, outcomes)));
                if !missed.is_empty() {
                    sleep(RELEASE_RETRY).await;
                    link.call(Some(server), &missed, clock).await;
                }
            });
        }
        let (mut missing, mut answers, mut grace_ends) =
            (Vec::from_iter(0..servers), Vec::new(), None);
        while !missing.is_empty() {
            let deadline = match ballot.progress(&answers) {
                Progress::Open => None,
                Progress::Split
                    if missing
                        .iter()
                        .any(|server| !self.process.lines[*server].is_lagging.get()) =>
                {
                    Some(*grace_ends.get_or_insert(Timestamp::now() + SPLIT_WAIT))
                }
                Progress::Split | Progress::Decided => break,
            };
            let arrival = self
                .process
                .driver()
                .before(deadline, arrivals.recv())
                .await;
            let Some((server, votes)) = arrival.flatten() else {
                break;
            };
            missing.retain(|other| *other != server);
            answers.push(votes);
        }
        ballot.outcomes(&answers)
    }
}
