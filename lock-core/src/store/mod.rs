//! Where locks are kept: one Redis deployment, a quorum of servers, or memory.

mod address;
mod breaker;
mod lag;
mod memory;
mod quorum;
mod reader_tokens;
pub(crate) mod redis;
mod request;
mod shed;

use tokio::sync::mpsc;

pub(crate) use self::address::Address;
pub(crate) use self::memory::Memory;
use self::quorum::Quorum;
pub(crate) use self::redis::Shard;
use self::redis::{Direct, Redis};
pub(crate) use self::request::*;
use crate::error::{Error, Result};
use crate::info::LockInfo;
use crate::name::Name;
use crate::settings::Settings;
use crate::terms::{Kind, Terms};

pub(crate) type Notices = mpsc::UnboundedSender<Notice>;

pub(crate) enum Store {
    Redis(std::sync::Arc<Redis>),
    Quorum(Quorum),
    Memory(Memory),
}

/// What a forced release removed: the holders up to this token. 0 for Redisson's.
pub(crate) type Displaced = Option<u64>;

impl Store {
    /// Connects and checks the servers. Their tasks run on the current runtime.
    pub(crate) async fn open(
        address: Address,
        settings: &Settings,
        notices: Notices,
        log: &Log,
    ) -> Result<Self> {
        let client = self::redis::new_client_id();
        match address {
            Address::Memory => Ok(Self::Memory(Memory::default())),
            Address::Redis(target) => {
                let redis = Redis::start(target, settings, &client, notices, log)?;
                redis
                    .check()
                    .await
                    .map_err(|fault| fault.error_while("cannot connect"))?;
                Ok(Self::Redis(redis))
            }
            Address::Quorum(_) if settings.redisson => Err(Error::invalid(
                "`redisson_compatible` needs one Redis deployment; Redisson's RLock has no quorum form",
            )),
            Address::Quorum(targets) => {
                let start = |target| Redis::start(target, settings, &client, notices.clone(), log);
                let quorum = Quorum::new(
                    targets.into_iter().map(start).collect::<Result<_>>()?,
                    settings.timeout,
                );
                quorum
                    .check()
                    .await
                    .map_err(|fault| fault.error_while("cannot connect"))?;
                Ok(Self::Quorum(quorum))
            }
        }
    }

    /// The Redis deployments behind this store.
    pub(crate) fn nodes(&self) -> &[std::sync::Arc<Redis>] {
        match self {
            Self::Redis(redis) => std::slice::from_ref(redis),
            Self::Quorum(quorum) => quorum.nodes(),
            Self::Memory(_) => &[],
        }
    }

    /// Whether a grant counts only once a renewal has confirmed it.
    pub(crate) fn confirms_grants(&self) -> bool {
        match self {
            Self::Redis(redis) => redis.waits_for_replicas(),
            Self::Quorum(_) => true,
            Self::Memory(_) => false,
        }
    }

    /// Refuses terms that this store cannot keep.
    pub(crate) fn check(&self, terms: &Terms) -> Result<()> {
        match (self, terms.kind) {
            (Self::Quorum(_), Kind::Permits(_)) => Err(Error::invalid(
                "`permits` is not safe on a quorum: different majorities can admit more holders than the limit",
            )),
            (Self::Quorum(_), _) if terms.fair => Err(Error::invalid(
                "`fair` is not available on a quorum: its servers share no order of arrival",
            )),
            _ => Ok(()),
        }
    }

    /// Requests for locks of one shard can share a batch.
    pub(crate) fn shard_of(&self, name: &str) -> Shard {
        self.nodes()
            .first()
            .map_or_else(Shard::default, |redis| redis.shard_of(name))
    }

    pub(crate) fn direct(&self) -> Option<&Direct> {
        match self {
            Self::Redis(redis) => redis.direct(),
            Self::Quorum(_) | Self::Memory(_) => None,
        }
    }

    /// Runs the requests in order, and returns one outcome for each.
    pub(crate) async fn execute(&self, requests: &[Request]) -> Vec<Outcome> {
        match self {
            Self::Redis(redis) => redis.execute(requests, self::redis::Order::Arrival).await,
            Self::Quorum(quorum) => quorum.execute(requests).await,
            Self::Memory(memory) => memory.execute(requests),
        }
    }

    pub(crate) async fn inspect(&self, name: &Name) -> Result<Option<LockInfo>, Fault> {
        match self {
            Self::Redis(redis) => redis.inspect(name).await,
            Self::Quorum(quorum) => quorum.inspect(name).await,
            Self::Memory(memory) => memory.inspect(name),
        }
    }

    pub(crate) async fn force_release(&self, name: &Name) -> Result<Displaced, Fault> {
        match self {
            Self::Redis(redis) => redis.force_release(name).await,
            Self::Quorum(quorum) => quorum.force_release(name).await,
            Self::Memory(memory) => memory.force_release(name),
        }
    }
}
