//! The state of all waiters and holders of one client. It does no I/O and reads no clock: callers
//! and the driver feed it events, and take requests and effects out of it.

mod attempts;
mod backlog;
mod context;
mod hold;
mod holding;
mod key;
mod line;
mod packer;
mod release;
#[cfg(test)]
mod simulation;
mod spares;
mod table;
mod turn;
mod waiter;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use self::backlog::Backlog;
use self::context::Context;
pub(crate) use self::context::{Answer, Config, Confirmation, Effect, Grant, Unconfirmed};
pub(crate) use self::holding::Exit;
use self::key::Key;
use self::packer::Packer;
pub(crate) use self::waiter::{Patience, Taker, Wish};
use crate::error::{Error, Result};
use crate::moment::Moment;
use crate::name::{Name, NameMap};
use crate::status::{End, Status};
use crate::store::{Batch, Id, Notice, Outcome, Request, Shard};
use crate::terms::Terms;

/// Timers fired per turn, so that callers never wait long for the engine.
const MAX_TIMERS: usize = 1024;

pub(crate) type Reply<T> = oneshot::Receiver<T>;

#[derive(Debug)]
pub(crate) struct Engine {
    keys: NameMap<Box<Key>>,
    backlog: Backlog,
    /// What new waits get, once the client is closed.
    refusal: Option<Error>,
    cx: Context,
}

/// What callers ask for.
impl Engine {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            keys: NameMap::default(),
            backlog: Backlog::default(),
            refusal: None,
            cx: Context::new(config),
        }
    }

    /// Starts a wait. Its id also names the hold that it leads to.
    pub(crate) fn acquire(
        &mut self,
        name: &Name,
        wish: Wish,
    ) -> Result<(Id, Reply<Result<Grant>>)> {
        self.check_open()?;
        let (answer, reply) = oneshot::channel();
        let key = self
            .keys
            .entry(name.clone())
            .or_insert_with(|| self.cx.spare_keys.boxed(Key::new(name.clone())));
        let id = key.arrive(&mut self.cx, wish, answer);
        if settle(key, &mut self.cx, &mut self.backlog) {
            self.forget(name);
        }
        Ok((id, reply))
    }

    /// Ends a wait whose future was dropped, and any grant that it has not seen.
    pub(crate) fn cancel(&mut self, name: &Name, id: Id) {
        self.with_key(name, |key, cx| {
            key.leave(cx, id, None);
            key.exit(cx, id, || None);
        });
    }

    pub(crate) fn enter(&mut self, name: &Name, id: Id) {
        self.with_key(name, |key, _| key.enter(id));
    }

    /// Ends one guard. If the store must be told, `answer` gives whom to report the result to.
    pub(crate) fn exit(
        &mut self,
        name: &Name,
        id: Id,
        answer: impl FnOnce() -> Option<Answer<Confirmation>>,
    ) -> Exit {
        self.with_key(name, |key, cx| key.exit(cx, id, answer))
            .unwrap_or(Exit::Lost)
    }

    /// Makes one attempt to store the hold count. The reply is dropped if the hold has ended.
    pub(crate) fn store_count(&mut self, name: &Name, id: Id) -> Reply<Confirmation> {
        let (answer, reply) = oneshot::channel();
        self.with_key(name, |key, cx| key.store_count(cx, id, Some(answer)));
        reply
    }

    /// Makes one attempt to leave the key `ttl`. The reply is dropped if the hold has ended.
    pub(crate) fn extend(&mut self, name: &Name, id: Id, ttl: Duration) -> Reply<Confirmation> {
        let (answer, reply) = oneshot::channel();
        self.with_key(name, |key, cx| key.extend(cx, id, ttl, answer));
        reply
    }

    pub(crate) fn start_terms(&mut self, name: &Name, id: Id, terms: Terms) {
        self.with_key(name, |key, cx| key.start_terms(cx, id, terms));
    }

    /// Makes `follower` end when the hold `id` is lost.
    pub(crate) fn bind(&mut self, name: &Name, id: Id, follower: (Id, Arc<Status>)) {
        self.with_key(name, |key, cx| {
            if let Some(hold) = key.holds.get_mut(id) {
                hold.followers
                    .retain(|(_, status)| status.end(cx.now).is_none());
                hold.followers.push(follower);
            }
        });
    }

    /// Tells the local holders of `name` that the store has dropped them.
    pub(crate) fn displace(&mut self, name: &Name, up_to_token: u64) {
        self.with_key(name, |key, cx| {
            let displaced = key
                .holds
                .values()
                .filter(|hold| hold.granted_token <= up_to_token);
            for id in displaced.map(|hold| hold.id).collect::<Vec<_>>() {
                key.lose(cx, id, End::Removed);
            }
            if let Some(line) = &mut key.line {
                line.nudge(cx);
            }
        });
    }

    /// How many local tasks wait for `name`, and the current token of the local hold that the store
    /// knows by `granted_token`.
    pub(crate) fn describe(&self, name: &Name, granted_token: Option<u64>) -> (usize, Option<u64>) {
        let Some(key) = self.keys.get(name) else {
            return (0, None);
        };
        let hold = key
            .holds
            .first()
            .filter(|hold| Some(hold.granted_token) == granted_token);
        (
            key.line.as_ref().map_or(0, |line| line.waiters.len()),
            hold.map(|hold| hold.status.token),
        )
    }

    /// Refuses new waits, and ends the present ones.
    pub(crate) fn close(&mut self) {
        self.refusal.get_or_insert(Error::Closed {});
        self.with_each_key(|key, cx| {
            while let Some(id) = key
                .tries
                .first_id()
                .or_else(|| key.line.as_ref()?.waiters.first_id())
            {
                key.leave(cx, id, Some(Error::Closed {}));
            }
        });
    }

    pub(crate) fn lose_all(&mut self) {
        self.with_each_key(|key, cx| {
            while let Some(id) = key.holds.first_id() {
                key.lose(cx, id, End::Closed);
            }
        });
    }

    /// Gives up all state, which a panic may have left in any shape, and refuses new waits with
    /// `error`. Every hold ends, and its key is left to expire. Dropping the result ends every wait.
    pub(crate) fn abort(&mut self, error: Error) -> Self {
        let mut wreck = std::mem::replace(self, Self::new(self.cx.config));
        self.refusal = Some(error);
        self.cx.effects = std::mem::take(&mut wreck.cx.effects);
        for hold in wreck.keys.values().flat_map(|key| key.holds.values()) {
            hold.status.finish(wreck.cx.now, End::Defect);
            self.cx.effects.push(Effect::Ended(hold.status.clone()));
        }
        wreck
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.refusal.is_some()
    }

    pub(crate) fn has_holds(&self) -> bool {
        self.cx.holds > 0
    }

    /// Whether the store has answered every release at least once.
    pub(crate) fn is_flushed(&self) -> bool {
        self.cx.unflushed == 0
    }

    /// Like `is_flushed`, for the releases that began no later than `moment`.
    pub(crate) fn is_flushed_up_to(&self, moment: Moment) -> bool {
        let mut releases = self.keys.values().flat_map(|key| key.releases.values());
        self.is_flushed() || !releases.any(|release| release.is_pending_since(moment))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}

/// What the driver feeds in and takes out.
impl Engine {
    pub(crate) fn set_time(&mut self, now: Moment) {
        self.cx.now = self.cx.now.max(now);
    }

    pub(crate) fn now(&self) -> Moment {
        self.cx.now
    }

    pub(crate) fn effects(&mut self) -> &mut Vec<Effect> {
        &mut self.cx.effects
    }

    pub(crate) fn take_watches(&mut self) -> Vec<(Name, bool)> {
        std::mem::take(&mut self.cx.watches)
    }

    pub(crate) fn next_timer(&self) -> Moment {
        self.cx
            .timers
            .first_key_value()
            .map_or(Moment::NEVER, |((at, _), _)| *at)
    }

    pub(crate) fn fire_timers(&mut self) {
        for _ in 0..MAX_TIMERS {
            let Some(due) = self
                .cx
                .timers
                .first_entry()
                .filter(|entry| entry.key().0 <= self.cx.now)
            else {
                return;
            };
            let ((_, timer), name) = due.remove_entry();
            self.with_key(&name, |key, cx| key.on_timer(cx, timer));
        }
    }

    pub(crate) fn has_requests(&self) -> bool {
        !self.cx.renewals.is_empty() || self.backlog.has_work()
    }

    /// Whether `name` has work, and nothing else is going on.
    pub(crate) fn has_lone_round(&self, name: &Name) -> bool {
        self.backlog.has_only(name)
    }

    pub(crate) fn take_lone_round(&mut self) -> Option<Batch> {
        let mut requests = Vec::with_capacity(2);
        self.take_round(&mut requests);
        (!requests.is_empty()).then_some(Batch {
            requests,
            sent: self.cx.now,
        })
    }

    /// Takes what is ready to send.
    pub(crate) fn take_batches(&mut self, shard_of: impl Fn(&str) -> Shard) -> Vec<Batch> {
        let (mut packer, mut round) = (Packer::default(), Vec::new());
        for renewal in std::mem::take(&mut self.cx.renewals) {
            self.backlog.count_sent(&renewal);
            round.push(renewal);
            packer.add(&shard_of, &mut round);
        }
        while self.backlog.has_work() {
            self.take_round(&mut round);
            packer.add(&shard_of, &mut round);
        }
        let sent = self.cx.now;
        packer
            .finish()
            .map(|requests| Batch { requests, sent })
            .collect()
    }

    fn take_round(&mut self, round: &mut Vec<Request>) {
        let Some(name) = self.backlog.pop() else {
            return;
        };
        self.with_key(&name, |key, cx| {
            key.listed = None;
            if key.work(cx.now).is_some() {
                key.take_round(cx, round);
            }
        });
        round
            .iter()
            .for_each(|request| self.backlog.count_sent(request));
    }

    /// Takes one outcome for each request of `batch`.
    pub(crate) fn on_replies(&mut self, batch: &Batch, outcomes: Vec<Outcome>) {
        self.cx.effects.reserve(outcomes.len());
        for (request, outcome) in batch.requests.iter().zip(outcomes) {
            self.backlog.count_answered(request);
            self.with_key(&request.name, |key, cx| {
                key.on_reply(cx, request, batch.sent, outcome)
            });
        }
    }

    pub(crate) fn on_notice(&mut self, notice: &Notice) {
        let nudge = |key: &mut Key, cx: &mut Context| {
            if let Some(line) = &mut key.line {
                line.nudge(cx);
            }
        };
        match notice {
            Notice::Free(name) => drop(self.with_key(name, nudge)),
            Notice::Reconnected => self.with_each_key(|key, cx| {
                nudge(key, cx);
                key.line.iter_mut().for_each(|line| line.join_again());
                key.verify_holds(cx);
            }),
        }
    }
}

impl Engine {
    /// Runs `change` on a key that is in use, and then whatever follows from it.
    fn with_key<T>(
        &mut self,
        name: &Name,
        change: impl FnOnce(&mut Key, &mut Context) -> T,
    ) -> Option<T> {
        let result = self.change_key(name, change);
        while let Some((id, status)) = self.cx.doomed.pop() {
            self.change_key(&status.name, |key, cx| key.lose(cx, id, End::OtherKeyLost));
        }
        result
    }

    fn change_key<T>(
        &mut self,
        name: &Name,
        change: impl FnOnce(&mut Key, &mut Context) -> T,
    ) -> Option<T> {
        let key = self.keys.get_mut(name)?;
        let result = change(key, &mut self.cx);
        if settle(key, &mut self.cx, &mut self.backlog) {
            self.forget(name);
        }
        Some(result)
    }

    fn with_each_key(&mut self, change: impl Fn(&mut Key, &mut Context)) {
        for name in self.keys.keys().cloned().collect::<Vec<_>>() {
            self.with_key(&name, &change);
        }
    }

    fn forget(&mut self, name: &Name) {
        self.cx.spare_keys.keep(self.keys.remove(name));
        if self.keys.capacity() > 1024 && self.keys.len() < self.keys.capacity() / 8 {
            self.keys.shrink_to(self.keys.len() * 2);
            self.backlog.shrink_to(self.keys.len());
        }
    }
}

/// Lists a key that has work. Returns whether it can be forgotten.
fn settle(key: &mut Key, cx: &mut Context, backlog: &mut Backlog) -> bool {
    key.settle(cx);
    let unused = key.is_unused();
    if let Some(priority) = key
        .work(cx.now)
        .filter(|priority| !unused && Some(*priority) > key.listed)
    {
        key.listed = Some(priority);
        backlog.push(key.name.clone(), priority);
    }
    unused
}
