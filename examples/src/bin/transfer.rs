//! How to lock two accounts at once, with no deadlock when transfers cross.
//!
//! There is no `.await` between the two writes, so cancelling a transfer loses no money. If your writes
//! are asynchronous, put them in a transaction. To be safe from a paused holder, also check the token.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use lock_core::{Client, Error, distributed_lock};
use private_redis::PrivateRedis;

const ACCOUNTS: usize = 3;
const OPENING_CENTS: i64 = 10_000;
const TRANSFERS_PER_NODE: usize = 30;

/// Stands for a remote store that can read and write a balance, but has no transactions.
struct Balances([AtomicI64; ACCOUNTS]);

impl Balances {
    async fn read(&self, account: usize) -> i64 {
        let cents = self.0[account].load(SeqCst);
        tokio::task::yield_now().await;
        cents
    }

    fn write(&self, account: usize, cents: i64) {
        self.0[account].store(cents, SeqCst);
    }
}

struct Bank<'a> {
    locks: Client,
    balances: &'a Balances,
}

impl Bank<'_> {
    // `keys` takes both locks or neither, in whatever order they are named.
    #[distributed_lock(keys = ["account:{from}", "account:{to}"], client = self.locks)]
    async fn transfer(&self, from: usize, to: usize, cents: i64) -> Result<bool, Error> {
        let available = self.balances.read(from).await;
        if available < cents {
            return Ok(false);
        }
        if from == to {
            return Ok(true);
        }
        let received = self.balances.read(to).await;
        // A caller's timeout or a lost lock can drop this future at any await, so there is none
        // between the writes. Surviving a crash between them would take a journal.
        self.balances.write(from, available - cents);
        self.balances.write(to, received + cents);
        Ok(true)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let redis = PrivateRedis::start()?;
    let balances = &Balances([OPENING_CENTS; ACCOUNTS].map(AtomicI64::new));
    let mut banks = Vec::new();
    for _ in 0..2 {
        let locks = Client::connect(&redis.throwaway_url()).await?;
        banks.push(Bank { locks, balances });
    }

    // The two nodes pay in opposite directions: with two nested locks, they would deadlock.
    let transfers = (0..TRANSFERS_PER_NODE).flat_map(|n| {
        let (a, b) = (n % ACCOUNTS, (n + 1) % ACCOUNTS);
        let cents = || fastrand::i64(1..=OPENING_CENTS / 2);
        [
            banks[0].transfer(a, b, cents()),
            banks[1].transfer(b, a, cents()),
        ]
    });
    let paid = try_join_all(transfers).await?;

    let closing = balances.0.each_ref().map(|cents| cents.load(SeqCst));
    let total: i64 = closing.iter().sum();
    ensure!(
        total == OPENING_CENTS * ACCOUNTS as i64,
        "money changed: {closing:?}"
    );
    ensure!(
        closing.iter().all(|&cents| cents >= 0),
        "overdrawn: {closing:?}"
    );
    let declined = paid.iter().filter(|&&paid| !paid).count();
    println!("balances={closing:?} declined={declined}");
    println!("transfers={} total_cents={total}", paid.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    #[tokio::test]
    async fn a_transfer_that_is_dropped_at_any_await_keeps_the_total() {
        let redis = PrivateRedis::start().unwrap();
        let locks = Client::connect(&redis.throwaway_url()).await.unwrap();
        let balances = &Balances([OPENING_CENTS; ACCOUNTS].map(AtomicI64::new));
        let bank = Bank { locks, balances };
        let total = || balances.0.iter().map(|c| c.load(SeqCst)).sum::<i64>();
        let opening = total();
        for to in [0, 1] {
            let mut transfer = Box::pin(bank.transfer(0, to, 100));
            // What can be seen between two polls is what a drop there would leave.
            let watched = poll_fn(|cx| {
                let poll = transfer.as_mut().poll(cx);
                assert_eq!(total(), opening);
                poll
            });
            assert!(watched.await.unwrap());
        }
        assert_eq!(balances.read(1).await, OPENING_CENTS + 100);
    }
}
