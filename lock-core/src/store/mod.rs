//! Where locks are kept: one Redis deployment, a quorum of servers, or memory.

mod address;
mod batcher;
mod breaker;
pub(crate) mod gate;
mod memory;
pub(crate) mod quorum;
pub(crate) mod redis;
mod shed;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "cli")]
pub(crate) use self::address::Target;
pub(crate) use self::address::{Address, ClockSource, Remarks};
pub(crate) use self::batcher::{Batcher, MAX_BATCH, MAX_CHAIN, Shard};
pub(crate) use self::memory::Memory;
use self::quorum::Quorum;
use self::redis::connection::Logins;
pub(crate) use self::redis::direct::{DirectReply, Receipt, Route};
use self::redis::{Notices, QueueClock, Redis};
pub(crate) use self::redis::{pipeline::Pipeline, shortcut::Reply};
use crate::model::{Error, Kind, LatchInfo, LockOptions, Name, Result, Settings, Ticket};
use crate::protocol::{
    CardUpdate, CountDown, Displaced, HoldRecord, LatchState, Log, Notice, Outcome, Request,
    Router, Severity, StoreError, TakenLock,
};
use crate::util::{Timestamp, sleep_until};

pub(crate) enum Store {
    Redis(Arc<Redis>),
    Quorum(Quorum),
    Memory(Memory),
}

impl Store {
    /// Starts the servers' tasks on the current runtime. Use it only once [`probe`](Self::probe) has passed.
    pub(crate) fn start(
        address: Address,
        settings: &Settings,
        client: u64,
        notices: Notices,
        log: Log,
    ) -> Result<Self> {
        let logins = Logins::start(settings, &log)?;
        let start = |target| {
            Redis::start(
                target,
                settings,
                logins.as_ref(),
                client,
                notices.clone(),
                &log,
            )
        };
        Ok(match address {
            Address::Memory(_) => Self::Memory(Memory::with_clock_tokens()),
            Address::Redis(target) => Self::Redis(start(target)?),
            Address::Quorum(targets) => {
                settings.dialect.check_quorum()?;
                let nodes = targets.into_iter().map(start).collect::<Result<Vec<_>>>()?;
                Quorum::refuse_double_votes(&nodes)?;
                Self::Quorum(Quorum::new(nodes, settings.timeout))
            }
        })
    }

    /// Connects, and checks that the servers can keep locks.
    pub(crate) async fn probe(&self) -> Result<(), StoreError> {
        match self {
            Self::Redis(redis) => redis.check().await,
            Self::Quorum(quorum) => quorum.check().await,
            Self::Memory(_) => Ok(()),
        }
    }

    /// Sits out the grace of servers that have just started, so that a first attempt can succeed.
    pub(crate) async fn wait_for_new_servers(&self) {
        let mut ends = Vec::from_iter(self.nodes().iter().map(|redis| redis.new_until()));
        ends.sort_unstable();
        // A quorum's server that has not answered is no help.
        let silent = self.nodes().iter().filter(|redis| redis.run_id().is_none());
        let last_needed = (silent.count() + ends.len() / 2).min(ends.len().saturating_sub(1));
        if let Some(&Some(end)) = ends.get(last_needed) {
            sleep_until(end).await;
        }
    }

    pub(crate) fn grace(&self) -> Duration {
        (self.nodes().first()).map_or(Duration::ZERO, |redis| redis.rules.grace)
    }

    /// A pushed grant is only a hint, unless its primary's grants count now.
    pub(crate) fn vet(&self, notice: Notice) -> Notice {
        let (Self::Redis(redis), Notice::Granted(name, grant, _)) = (self, &notice) else {
            return notice;
        };
        match redis.trust_in_push(name) {
            Some(trust) => Notice::Granted(name.clone(), *grant, trust),
            None => Notice::Free(name.clone()),
        }
    }

    /// Whether a lock could be taken now.
    pub(crate) async fn check_health(&self) -> Result<(), StoreError> {
        match self {
            Self::Redis(redis) => redis.check_health().await,
            Self::Quorum(quorum) => quorum.check_health().await,
            Self::Memory(memory) => memory.check_health(),
        }
    }

    /// The Redis deployments behind this store.
    fn nodes(&self) -> &[Arc<Redis>] {
        match self {
            Self::Redis(redis) => std::slice::from_ref(redis),
            Self::Quorum(quorum) => quorum.nodes(),
            Self::Memory(_) => &[],
        }
    }

    /// The random part of the id under which this client's holds are stored.
    pub(crate) fn client(&self) -> u64 {
        match self {
            Self::Memory(memory) => memory.client,
            _ => self.nodes().first().map_or(0, |redis| redis.client),
        }
    }

    pub(crate) fn memory(&self) -> Option<&Memory> {
        match self {
            Self::Memory(memory) => Some(memory),
            _ => None,
        }
    }

    pub(crate) fn watch(&self, name: &Name, watched: bool) {
        self.nodes()
            .iter()
            .for_each(|redis| redis.watch(name, watched));
    }

    pub(crate) fn disconnect(&self) {
        self.nodes().iter().for_each(|redis| redis.disconnect());
    }

    /// Whether a grant counts only once a renewal has confirmed it.
    pub(crate) fn confirms_grants(&self) -> bool {
        match self {
            Self::Redis(redis) => redis.waits_for_replicas(),
            Self::Quorum(_) => true,
            Self::Memory(_) => false,
        }
    }

    /// Refuses options that this store cannot keep.
    pub(crate) fn check(&self, options: &LockOptions, settings: &Settings) -> Result<()> {
        settings.dialect.check_options(options)?;
        match (self, options.claim.kind) {
            (Self::Quorum(_), Kind::Permits(_)) => Err(Error::invalid(
                "`permits` is not safe on a quorum: different majorities can admit more holders than the limit",
            )),
            (Self::Quorum(_), _) if options.fair => Err(Error::invalid(
                "`fair` is not available on a quorum: its servers share no order of arrival",
            )),
            _ => Ok(()),
        }
    }

    /// Refuses `call`, which changes whose a hold is or of what kind, unless this store can do that.
    pub(crate) fn check_can_change(&self, call: &str, settings: &Settings) -> Result<()> {
        settings.dialect.check_can_change(call)?;
        match self {
            Self::Quorum(_) => Err(Error::invalid(not_on_a_quorum(call))),
            _ => Ok(()),
        }
    }

    pub(crate) fn batcher(&self) -> Batcher<impl Fn(&str) -> Shard> {
        let redis = self.nodes().first();
        Batcher::new(move |name: &str| {
            redis.map_or_else(Shard::default, |redis| redis.shard_of(name))
        })
        .one_lock_each(redis.is_some_and(|redis| redis.is_proxy()))
    }

    /// `None` if every lock is on the same servers.
    pub(crate) fn router(&self) -> Option<Router> {
        self.nodes().first()?.router()
    }

    /// The one deployment behind this store, to which a direct socket or a pipeline can lead.
    pub(crate) fn redis(&self) -> Option<&Redis> {
        match self {
            Self::Redis(redis) => Some(redis),
            Self::Quorum(_) | Self::Memory(_) => None,
        }
    }

    /// Runs the requests in order, and returns one outcome for each.
    pub(crate) async fn execute(&self, requests: &[Request]) -> Vec<Outcome> {
        match self {
            Self::Redis(redis) => redis.execute(requests, QueueClock::Server).await,
            Self::Quorum(quorum) => quorum.execute(requests).await,
            // A client on Tokio's clock never gets here: it has every request answered on the spot.
            Self::Memory(memory) => memory.execute_at(Timestamp::now(), requests),
        }
    }
}

/// What needs no engine. `now` is for memory, which has no clock of its own. Several `names` must be a
/// [group](Batcher::group), and each gets its answer.
impl Store {
    pub(crate) async fn inspect(
        &self,
        now: Timestamp,
        names: &[Name],
    ) -> Result<Vec<Option<TakenLock>>, StoreError> {
        match self {
            Self::Redis(redis) => redis.inspect(names).await,
            Self::Quorum(quorum) => quorum.inspect(names).await,
            Self::Memory(memory) => memory.inspect(now, names),
        }
    }

    pub(crate) async fn holders(
        &self,
        now: Timestamp,
        names: &[Name],
        enough: u32,
    ) -> Result<Vec<Vec<HoldRecord>>, StoreError> {
        match self {
            Self::Redis(redis) => redis.holders(names, enough).await,
            Self::Quorum(quorum) => quorum.holders(names, enough).await,
            Self::Memory(memory) => memory.holders(now, names),
        }
    }

    pub(crate) async fn write_cards(&self, updates: &[CardUpdate]) -> Result<(), StoreError> {
        match self {
            Self::Redis(redis) => redis.write_cards(updates).await,
            Self::Quorum(quorum) => quorum.write_cards(updates).await,
            Self::Memory(memory) => memory.check_health().map(|()| memory.write_cards(updates)),
        }
    }

    /// The names that match a glob, and may be locks.
    pub(crate) async fn names(
        &self,
        now: Timestamp,
        pattern: &str,
    ) -> Result<BTreeSet<Name>, StoreError> {
        let names = match self {
            Self::Redis(redis) => redis.names(pattern).await,
            Self::Quorum(quorum) => quorum.names(pattern).await,
            Self::Memory(memory) => memory.names(now, pattern),
        };
        names.map(BTreeSet::from_iter)
    }

    pub(crate) async fn count_down(
        &self,
        now: Timestamp,
        name: &Name,
        call: &CountDown,
    ) -> Result<LatchState, StoreError> {
        match self {
            Self::Redis(redis) => redis.count_down(name, call).await,
            Self::Quorum(_) => Err(StoreError::new(Severity::Invalid, not_on_a_quorum("latch"))),
            Self::Memory(memory) => memory.count_down(now, name, call),
        }
    }

    pub(crate) async fn read_latches(
        &self,
        now: Timestamp,
        names: &[Name],
    ) -> Result<Vec<Option<LatchState>>, StoreError> {
        match self {
            Self::Redis(redis) => redis.read_latches(names).await,
            Self::Quorum(_) => Err(StoreError::new(Severity::Invalid, not_on_a_quorum("latch"))),
            Self::Memory(memory) => memory.read_latches(now, names),
        }
    }

    pub(crate) async fn describe_latch(
        &self,
        now: Timestamp,
        name: &Name,
    ) -> Result<Option<LatchInfo>, StoreError> {
        match self {
            Self::Redis(redis) => redis.describe_latch(name).await,
            Self::Quorum(_) => Err(StoreError::new(Severity::Invalid, not_on_a_quorum("latch"))),
            Self::Memory(memory) => memory.describe_latch(now, name),
        }
    }

    pub(crate) async fn reset_latch(&self, now: Timestamp, name: &Name) -> Result<(), StoreError> {
        match self {
            Self::Redis(redis) => redis.reset_latch(name).await,
            Self::Quorum(_) => Err(StoreError::new(Severity::Invalid, not_on_a_quorum("latch"))),
            Self::Memory(memory) => memory.reset_latch(now, name),
        }
    }

    /// The latches that match a glob. A quorum has none, and those in memory are no other process's.
    #[cfg(feature = "cli")]
    pub(crate) async fn latch_names(&self, pattern: &str) -> Result<BTreeSet<Name>, StoreError> {
        let Self::Redis(redis) = self else {
            return Ok(BTreeSet::new());
        };
        let matches = |name: &Name| memory::glob::matches(pattern.as_bytes(), name.as_bytes());
        Ok(redis
            .latch_names()
            .await?
            .into_iter()
            .filter(matches)
            .collect())
    }

    /// Leaves the hold of `ticket` at most `ttl`.
    pub(crate) async fn shorten(
        &self,
        now: Timestamp,
        ticket: &Ticket,
        ttl: Duration,
    ) -> Result<(), StoreError> {
        match self {
            Self::Redis(redis) => redis.shorten(ticket, ttl).await,
            Self::Quorum(_) => Err(StoreError::new(
                Severity::Invalid,
                not_on_a_quorum("detach_for"),
            )),
            Self::Memory(memory) => memory.shorten(now, ticket, ttl),
        }
    }

    pub(crate) fn listen_for_latches(&self) {
        if let Self::Redis(redis) = self {
            redis.listen_for_latches();
        }
    }

    /// Removes only the holder that Redis granted `token`, and returns whether there was one.
    #[cfg(feature = "cli")]
    pub(crate) async fn release_token(&self, name: &Name, token: u64) -> Result<bool, StoreError> {
        let holder = [self::redis::inspect::SeenHolder::with_token(token)];
        let removed = match self {
            Self::Redis(redis) => redis.remove_holders(name, &holder).await?,
            Self::Quorum(quorum) => quorum.remove_holders(name, &holder).await?,
            Self::Memory(_) => {
                return Err(StoreError::new(Severity::Invalid, "this needs a server"));
            }
        };
        Ok(removed.is_some())
    }

    pub(crate) async fn force_release(
        &self,
        now: Timestamp,
        name: &Name,
    ) -> Result<Displaced, StoreError> {
        match self {
            Self::Redis(redis) => redis.force_release(name).await,
            Self::Quorum(quorum) => quorum.force_release(name).await,
            Self::Memory(memory) => memory.force_release(now, name),
        }
    }
}

fn not_on_a_quorum(call: &str) -> String {
    format!(
        "`{call}` is not available on a quorum: its servers could each decide differently, and leave no majority"
    )
}
