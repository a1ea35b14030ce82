//! The sale as Redis stores it. Times are on Redis's clock, the one that all processes share.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lock_examples::{Fence, Node, Redis, UserId, ride_out, script};
use redis::Cmd;
use serde::Deserialize;

const ORDERS_PER_PAGE: usize = 1000;
const GONE: &str = "the sale is no longer in Redis";

/// An item's stock number.
pub type Item = u32;

pub struct Shelf {
    pub stock: u32,
    pub left: u32,
    /// Zero once the sale is open.
    pub opens_in: Duration,
    /// What the user who asked has bought.
    pub bought: Option<Item>,
    /// The sale has admitted another hold in the reader's place, so the reader must stop.
    pub is_fenced: bool,
}

pub enum Written {
    Stored,
    /// The sale has admitted another hold in the writer's place, so nothing was written.
    Fenced,
}

#[derive(Deserialize)]
pub struct Order {
    pub user: UserId,
    pub item: Item,
    pub at_ms: u64,
}

/// Everything that was stored at one moment.
pub struct Books {
    pub stock: u32,
    pub left: u32,
    pub opens_at_ms: u64,
    pub orders: Vec<Order>,
}

pub struct Sale {
    redis: Redis,
    sale: String,
    buyers: String,
    orders: String,
}

impl Sale {
    pub fn new(node: &Node) -> Self {
        Self {
            redis: node.redis(),
            sale: node.scope().key("sale"),
            buyers: node.scope().key("buyers"),
            orders: node.scope().key("orders"),
        }
    }

    /// Creates the sale, unless another process has.
    pub async fn announce(&self, stock: u32, opens_in: Duration) -> Result<()> {
        let mut announce = self.script(include_str!("announce.lua"));
        announce
            .arg(stock)
            .arg(u64::try_from(opens_in.as_millis())?);
        let stored: u32 = ride_out(|| self.redis.query(&announce)).await?;
        ensure!(
            stored == stock,
            "this sale exists with a stock of {stored}: give that as --stock, or another --sale"
        );
        Ok(())
    }

    /// Reads the stock. With a fence, it also shuts out the holds that were admitted before.
    pub async fn read(&self, user: Option<UserId>, fence: Option<&Fence>) -> Result<Shelf> {
        let mut read = self.script(include_str!("read.lua"));
        read.arg(Fence::args(fence)).arg(user);
        let reply: Option<_> = self.redis.query(&read).await?;
        let (admitted, stock, left, opens_in_ms, bought): (bool, _, _, _, _) =
            reply.context(GONE)?;
        Ok(Shelf {
            stock,
            left,
            opens_in: Duration::from_millis(opens_in_ms),
            bought,
            is_fenced: !admitted,
        })
    }

    /// Records an order and sets the stock to `left`, checking nothing but the fence.
    pub async fn write(
        &self,
        user: UserId,
        item: Item,
        left: u32,
        fence: Option<&Fence>,
    ) -> Result<Written> {
        let mut write = self.script(include_str!("write.lua"));
        write.arg(Fence::args(fence)).arg(user).arg(item).arg(left);
        let stored: Option<bool> = self.redis.query(&write).await?;
        Ok(if stored.context(GONE)? {
            Written::Stored
        } else {
            Written::Fenced
        })
    }

    pub async fn books(&self) -> Result<Books> {
        let totals = self.script(include_str!("totals.lua"));
        let reply: Option<(_, _, _, usize)> = ride_out(|| self.redis.query(&totals)).await?;
        let (stock, left, opens_at_ms, sold) = reply.context(GONE)?;
        // Orders are only ever appended, so the first `sold` match the totals while others sell on.
        let mut orders = Vec::new();
        for first in (0..sold).step_by(ORDERS_PER_PAGE) {
            let last = sold.min(first + ORDERS_PER_PAGE) - 1;
            let mut page = redis::cmd("LRANGE");
            page.arg(&self.orders).arg(first).arg(last);
            for order in ride_out(|| self.redis.query::<Vec<String>>(&page)).await? {
                orders.push(serde_json::from_str(&order).context("an order is unreadable")?);
            }
        }
        Ok(Books {
            stock,
            left,
            opens_at_ms,
            orders,
        })
    }

    fn script(&self, source: &str) -> Cmd {
        script(source, &[&self.sale, &self.buyers, &self.orders])
    }
}
