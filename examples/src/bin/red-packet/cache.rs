//! Live packets in Redis. Each change and its entry in the outbox are one atomic step.
//!
//! A packet is one hash, so it expires as a whole. It has the fields `amount`, `shares` and
//! `taken`; `share:N` and `owner:N` for each position; `claim:USER` and `fence:USER`; and
//! `holder:ID`, with the token, for each hold that raised a fence. The id is in the field's name
//! because every version of this program reads all the values as integers.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lock_examples::{Fence, Node, Redis, Scope, UserId, script};
use redis::Cmd;

use crate::money::Cents;
use crate::packet::{Claim, Packet};

const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Glance {
    pub left: u32,
    /// What the user who asked has claimed.
    pub share: Option<Cents>,
    /// The packet has admitted another hold in the reader's place, so the reader must stop.
    pub is_fenced: bool,
}

pub enum Taken {
    Share(Cents),
    Empty,
    Expired,
    /// The packet has admitted another hold in the taker's place, so nothing was taken.
    Fenced,
}

pub struct Cache {
    redis: Redis,
    scope: Scope,
    outbox: String,
}

impl Cache {
    pub fn new(node: &Node, outbox: &str) -> Self {
        Self {
            redis: node.redis(),
            scope: node.scope().clone(),
            outbox: outbox.to_owned(),
        }
    }

    /// False if the packet exists already.
    pub async fn add(&self, id: &str, amount: Cents, shares: &[Cents]) -> Result<bool> {
        let shares: Vec<_> = shares.iter().map(|share| share.0).collect();
        let mut add = self.script(include_str!("add.lua"), id);
        add.arg(id)
            .arg(LIFETIME.as_secs())
            .arg(amount.0)
            .arg(shares);
        self.redis.query(&add).await
    }

    pub async fn shares_left(&self, id: &str) -> Result<Option<u32>> {
        let mut read = redis::cmd("HMGET");
        read.arg(self.key(id)).arg("shares").arg("taken");
        let (shares, taken): (Option<u32>, Option<u32>) = self.redis.query(&read).await?;
        Ok(shares.zip(taken).map(|(shares, taken)| shares - taken))
    }

    /// With a fence, it also shuts out the holds of this user's lock that were admitted before.
    pub async fn glance(
        &self,
        id: &str,
        user: UserId,
        fence: Option<&Fence>,
    ) -> Result<Option<Glance>> {
        let mut glance = self.script(include_str!("glance.lua"), id);
        glance.arg(user).arg(Fence::args(fence));
        let reply: Option<(bool, u32, Option<i64>)> = self.redis.query(&glance).await?;
        Ok(reply.map(|(admitted, left, share)| Glance {
            left,
            share: share.map(Cents),
            is_fenced: !admitted,
        }))
    }

    /// Gives `user` the next share, without asking whether they have one.
    pub async fn take(&self, id: &str, user: UserId, fence: Option<&Fence>) -> Result<Taken> {
        let mut take = self.script(include_str!("take.lua"), id);
        take.arg(id).arg(user).arg(Fence::args(fence));
        let (outcome, cents): (String, i64) = self.redis.query(&take).await?;
        Ok(match outcome.as_str() {
            "share" => Taken::Share(Cents(cents)),
            "empty" => Taken::Empty,
            "expired" => Taken::Expired,
            "fenced" => Taken::Fenced,
            other => bail!("unexpected reply from Redis: {other}"),
        })
    }

    pub async fn packet(&self, id: &str) -> Result<Option<Packet>> {
        let mut read = redis::cmd("HGETALL");
        let fields: HashMap<String, i64> = self.redis.query(read.arg(self.key(id))).await?;
        if fields.is_empty() {
            return Ok(None);
        }
        let field = |name: &str| {
            let value = fields.get(name).copied();
            value.with_context(|| format!("packet {id} has no {name}"))
        };
        let claim = |position| {
            Ok(Claim {
                user_id: field(&format!("owner:{position}"))?,
                cents: Cents(field(&format!("share:{position}"))?),
            })
        };
        Ok(Some(Packet {
            amount: Cents(field("amount")?),
            shares: field("shares")?.try_into()?,
            claims: (1..=field("taken")?).map(claim).collect::<Result<_>>()?,
        }))
    }

    fn script(&self, source: &str, id: &str) -> Cmd {
        script(source, &[&self.key(id), &self.outbox])
    }

    fn key(&self, id: &str) -> String {
        self.scope.key(&format!("packet:{id}"))
    }
}
