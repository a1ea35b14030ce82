//! Carries events from a Redis Stream to the ledger, off the request path.
//!
//! An entry is deleted only after its transaction has committed, and recording it twice changes
//! nothing. So a relay may be killed anywhere, and any number may run at once with no lock.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lock_examples::{Node, Redis, ride_out, script};

use crate::ledger::{Event, Ledger};
use crate::money::Cents;
use crate::packet::Claim;

const BATCH: usize = 200;
const PAUSE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

pub struct Relay {
    redis: Redis,
    outbox: String,
    ledger: Ledger,
}

impl Relay {
    /// Opens a database connection of its own, so that no request waits behind its writes.
    pub fn new(node: &Node, database: &Path, outbox: &str) -> Result<Self> {
        Ok(Self {
            redis: node.redis(),
            outbox: outbox.to_owned(),
            ledger: Ledger::open(database)?,
        })
    }

    /// Relays while `work` runs, and once more when it has ended, however it did.
    pub async fn beside<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = self.keep_draining() => match never {},
        };
        let drained = ride_out(|| self.drain()).await;
        let value = outcome?;
        drained.context("the outbox was not emptied")?;
        Ok(value)
    }

    async fn keep_draining(&self) -> std::convert::Infallible {
        loop {
            if let Err(error) = self.drain().await {
                tracing::error!("the ledger is falling behind: {error:#}");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn drain(&self) -> Result<()> {
        while self.relay_batch().await? == BATCH {}
        Ok(())
    }

    /// Always starts at the oldest entry, so a packet is recorded before its claims.
    async fn relay_batch(&self) -> Result<usize> {
        let mut oldest = redis::cmd("XRANGE");
        oldest
            .arg(&self.outbox)
            .arg(&["-", "+", "COUNT"])
            .arg(BATCH);
        let entries: Vec<(String, Vec<String>)> = self.redis.query(&oldest).await?;
        if entries.is_empty() {
            return Ok(0);
        }
        let mut events = Vec::new();
        let mut acknowledge = script(include_str!("acknowledge.lua"), &[&self.outbox]);
        for (id, fields) in &entries {
            events.push(parse(fields).with_context(|| format!("entry {id} of {}", self.outbox))?);
            acknowledge.arg(id).arg(fields.join(" "));
        }
        self.ledger.record(events).await?;
        self.redis.query::<()>(&acknowledge).await?;
        Ok(entries.len())
    }
}

fn parse(fields: &[String]) -> Result<Event> {
    let fields: Vec<_> = fields.iter().map(String::as_str).collect();
    let ["format", "1", event @ ..] = fields.as_slice() else {
        bail!("it is in a format that this program doesn't know");
    };
    let cents = |text: &str| text.parse().map(Cents);
    Ok(match *event {
        ["sent", id, "amount", amount, "shares", shares] => Event::Sent {
            id: id.to_owned(),
            amount: cents(amount)?,
            shares: shares.split(',').map(cents).collect::<Result<_, _>>()?,
        },
        ["claimed", id, "position", at, "user", user, "cents", won] => Event::Claimed {
            id: id.to_owned(),
            position: at.parse()?,
            claim: Claim {
                user_id: user.parse()?,
                cents: cents(won)?,
            },
        },
        _ => bail!("it is an event that this program doesn't know"),
    })
}
