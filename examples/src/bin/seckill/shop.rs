//! The rules of the shop: not before the opening, one item a user, and no more than the stock.
//!
//! The lock covers reading the stock, deciding and writing it back. Each read and write also checks and
//! records the hold's token and id, which stops a holder that was paused past its lease. The sale is in
//! the same Redis as its lock, so it is only as safe as that server's data.
//!
//! A purchase that only changes Redis could be one script, with no lock. You need the lock when the
//! decision involves other work, such as a price check or a payment.

use std::time::Duration;

use lock_core::distributed_lock;
use lock_examples::{Fence, Node, Transient, UserId};

use crate::sale::{Item, Sale, Shelf, Written};

#[derive(Debug, thiserror::Error)]
pub enum ShopError {
    #[error("the sale has not opened yet")]
    NotOpen { opens_in: Duration },
    #[error("this user has already bought an item")]
    AlreadyBought { item: Item },
    #[error("everything is sold")]
    SoldOut,
    #[error("too many people are ordering; try again")]
    Busy,
    #[error("another order went ahead of this one; try again")]
    Overtaken,
    #[error(transparent)]
    Unavailable(#[from] anyhow::Error),
}

impl ShopError {
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotOpen { .. } => "not_open",
            Self::AlreadyBought { .. } => "already_bought",
            Self::SoldOut => "sold_out",
            Self::Busy => "busy",
            Self::Overtaken => "overtaken",
            Self::Unavailable(_) => "unavailable",
        }
    }
}

impl Transient for ShopError {
    fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(cause) if cause.is_transient())
    }
}

impl From<lock_core::Error> for ShopError {
    fn from(error: lock_core::Error) -> Self {
        match error {
            lock_core::Error::Busy { .. } => Self::Busy,
            other => Self::Unavailable(other.into()),
        }
    }
}

pub struct Shop {
    pub sale: Sale,
    uses_lock: bool,
    checkout_time: Duration,
}

impl Shop {
    pub fn new(node: &Node, checkout_time: Duration) -> Self {
        Self {
            sale: Sale::new(node),
            uses_lock: node.uses_lock(),
            checkout_time,
        }
    }

    /// Safe to repeat: a user whose order was stored is told which item they have.
    pub async fn order(&self, user: UserId) -> Result<Item, ShopError> {
        // Most of a crowd is turned away, and a refusal changes nothing, so it needs no lock.
        may_buy(&self.sale.read(Some(user), None).await?)?;
        if self.uses_lock {
            self.buy_in_turn(user).await
        } else {
            self.buy(user, None).await
        }
    }

    // The fenced write decides whether an order stands. So after losing the lock, let it answer:
    // cancelling it in flight would leave the buyer not knowing. The wait is the client's.
    #[distributed_lock(key = "stock", on_lost = "finish", bind = held)]
    async fn buy_in_turn(&self, user: UserId) -> Result<Item, ShopError> {
        self.buy(user, Some(&Fence::of(&held))).await
    }

    /// Reads the stock and then writes it, which is only right for one buyer at a time.
    async fn buy(&self, user: UserId, fence: Option<&Fence>) -> Result<Item, ShopError> {
        let shelf = self.sale.read(Some(user), fence).await?;
        may_buy(&shelf)?;
        if !self.checkout_time.is_zero() {
            tokio::time::sleep(self.checkout_time).await;
        }
        // Items are numbered from the stock down to 1.
        let item = shelf.left;
        match self.sale.write(user, item, shelf.left - 1, fence).await? {
            Written::Stored => Ok(item),
            Written::Fenced => Err(ShopError::Overtaken),
        }
    }
}

fn may_buy(shelf: &Shelf) -> Result<(), ShopError> {
    match *shelf {
        Shelf {
            is_fenced: true, ..
        } => Err(ShopError::Overtaken),
        Shelf { opens_in, .. } if !opens_in.is_zero() => Err(ShopError::NotOpen { opens_in }),
        Shelf {
            bought: Some(item), ..
        } => Err(ShopError::AlreadyBought { item }),
        Shelf { left: 0, .. } => Err(ShopError::SoldOut),
        _ => Ok(()),
    }
}
