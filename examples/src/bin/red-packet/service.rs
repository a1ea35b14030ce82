//! Sending, clicking and opening red packets.
//!
//! The lock covers "has this user claimed? If not, take a share", and the token is checked. Different
//! users never wait for each other, because taking a share is one atomic step.
//!
//! The script that changes a packet also appends an event to a Redis Stream, which `outbox.rs` carries to
//! the ledger. So `kill -9` loses no money: the next process on the same ledger and Redis carries the rest.

use std::path::Path;

use lock_core::distributed_lock;
use lock_examples::{Fence, Node, Transient, UserId};

use crate::cache::{Cache, Glance, Taken};
use crate::ledger::Ledger;
use crate::money::{self, BadAmount, Cents};
use crate::packet::Packet;

#[derive(Debug, thiserror::Error)]
pub enum PacketError {
    #[error(transparent)]
    BadAmount(#[from] BadAmount),
    #[error("a packet with this id exists, with another amount or number of shares")]
    IdTaken,
    #[error("there is no such packet")]
    NotFound,
    #[error("this packet has expired")]
    Expired,
    #[error("every share has been claimed")]
    Empty,
    #[error("this user is opening the packet elsewhere; try again")]
    Busy,
    #[error(transparent)]
    Unavailable(#[from] anyhow::Error),
}

impl Transient for PacketError {
    fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(cause) if cause.is_transient())
    }
}

impl From<lock_core::Error> for PacketError {
    fn from(error: lock_core::Error) -> Self {
        match error {
            lock_core::Error::Busy { .. } => Self::Busy,
            other => Self::Unavailable(other.into()),
        }
    }
}

pub enum Sent {
    Now,
    Earlier,
}

pub struct RedPackets {
    cache: Cache,
    ledger: Ledger,
    uses_lock: bool,
}

impl RedPackets {
    pub fn new(node: &Node, database: &Path, outbox: &str) -> anyhow::Result<Self> {
        Ok(Self {
            cache: Cache::new(node, outbox),
            ledger: Ledger::open(database)?,
            uses_lock: node.uses_lock(),
        })
    }

    /// Safe to repeat with the same `id`. It needs no lock, being one atomic write.
    pub async fn send(&self, id: &str, amount: Cents, shares: u32) -> Result<Sent, PacketError> {
        let split = money::split(amount, shares, &mut fastrand::Rng::new())?;
        // The ledger remembers the ids that the cache has forgotten.
        if self.ledger.packet(id).await?.is_none() && self.cache.add(id, amount, &split).await? {
            return Ok(Sent::Now);
        }
        let earlier = self.results(id).await?;
        if (earlier.amount, earlier.shares) == (amount, shares) {
            Ok(Sent::Earlier)
        } else {
            Err(PacketError::IdTaken)
        }
    }

    /// How many shares are left. It promises nothing, so it needs no lock.
    pub async fn click(&self, id: &str) -> Result<u32, PacketError> {
        match self.cache.shares_left(id).await? {
            Some(left) => Ok(left),
            None => self.recorded(id).await.and(Err(PacketError::Expired)),
        }
    }

    /// Gives `user` a share, or tells them again which they got.
    pub async fn open(&self, id: &str, user: UserId) -> Result<Cents, PacketError> {
        // Those who have a share, and those who are too late, need no lock to be told so.
        if let Some(cents) = self.earlier_share(id, user, None).await? {
            Ok(cents)
        } else if self.uses_lock {
            self.claim_once(id, user).await
        } else {
            self.claim(id, user, None).await
        }
    }

    // Only one user's own requests wait for each other. The lock is gone a moment later: the
    // record of having claimed is the claim, which is stored with the packet.
    #[distributed_lock(key = "open:{id}:{user}", wait = "3s", on_lost = "finish", bind = held)]
    async fn claim_once(&self, id: &str, user: UserId) -> Result<Cents, PacketError> {
        self.claim(id, user, Some(&Fence::of(&held))).await
    }

    /// Checks and then takes, which is only right for one request of this user at a time.
    async fn claim(
        &self,
        id: &str,
        user: UserId,
        fence: Option<&Fence>,
    ) -> Result<Cents, PacketError> {
        if let Some(cents) = self.earlier_share(id, user, fence).await? {
            return Ok(cents);
        }
        match self.cache.take(id, user, fence).await? {
            Taken::Share(cents) => Ok(cents),
            Taken::Empty => Err(PacketError::Empty),
            Taken::Expired => Err(PacketError::Expired),
            Taken::Fenced => Err(PacketError::Busy),
        }
    }

    /// The share that `user` has, or `None` if they may still take one.
    async fn earlier_share(
        &self,
        id: &str,
        user: UserId,
        fence: Option<&Fence>,
    ) -> Result<Option<Cents>, PacketError> {
        match self.cache.glance(id, user, fence).await? {
            Some(Glance {
                is_fenced: true, ..
            }) => Err(PacketError::Busy),
            Some(Glance {
                left: 0,
                share: None,
                ..
            }) => Err(PacketError::Empty),
            Some(Glance { share, .. }) => Ok(share),
            None => {
                let share = self.recorded(id).await?.share_of(user);
                share.map(Some).ok_or(PacketError::Expired)
            }
        }
    }

    /// From the cache while it has the packet, because the ledger runs a little behind.
    pub async fn results(&self, id: &str) -> Result<Packet, PacketError> {
        match self.cache.packet(id).await? {
            Some(packet) => Ok(packet),
            None => self.recorded(id).await,
        }
    }

    async fn recorded(&self, id: &str) -> Result<Packet, PacketError> {
        self.ledger.packet(id).await?.ok_or(PacketError::NotFound)
    }
}
