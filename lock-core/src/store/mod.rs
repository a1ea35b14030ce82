//! Where locks are kept: one Redis deployment, a quorum of servers, or memory.

mod address;
mod batcher;
mod breaker;
mod memory;
pub(crate) mod quorum;
pub(crate) mod redis;
mod shed;

use std::sync::Arc;

#[cfg(feature = "cli")]
pub(crate) use self::address::Target;
pub(crate) use self::address::{Address, ClockSource, Remarks};
pub(crate) use self::batcher::{Batcher, MAX_CHAIN, Shard};
pub(crate) use self::memory::Memory;
use self::quorum::Quorum;
use self::redis::connection::Logins;
pub(crate) use self::redis::{DirectReply, Receipt};
use self::redis::{DirectSocket, Notices, QueueClock, Redis};
use crate::model::{Error, Kind, LockInfo, LockOptions, Name, Result, Settings};
use crate::protocol::{Displaced, Log, Outcome, Request, StoreError};
use crate::util::Timestamp;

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
        notices: Notices,
        log: Log,
    ) -> Result<Self> {
        let client = self::redis::new_client_id();
        let logins = Logins::start(settings, &log)?;
        let start = |target| {
            Redis::start(
                target,
                settings,
                logins.as_ref(),
                &client,
                notices.clone(),
                &log,
            )
        };
        Ok(match address {
            Address::Memory(_) => Self::Memory(Memory::default()),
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
        match (self, options.kind) {
            (Self::Quorum(_), Kind::Permits(_)) => Err(Error::invalid(
                "`permits` is not safe on a quorum: different majorities can admit more holders than the limit",
            )),
            (Self::Quorum(_), _) if options.fair => Err(Error::invalid(
                "`fair` is not available on a quorum: its servers share no order of arrival",
            )),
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

    pub(crate) fn direct(&self) -> Option<&DirectSocket> {
        match self {
            Self::Redis(redis) => redis.direct(),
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

    /// `now` is for memory, which has no clock of its own.
    pub(crate) async fn inspect(
        &self,
        now: Timestamp,
        name: &Name,
    ) -> Result<Option<LockInfo>, StoreError> {
        match self {
            Self::Redis(redis) => redis.inspect(name).await,
            Self::Quorum(quorum) => quorum.inspect(name).await,
            Self::Memory(memory) => memory.inspect(now, name),
        }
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
