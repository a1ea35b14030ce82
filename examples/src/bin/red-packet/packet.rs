//! A packet's state, as the cache and the ledger both give it.

use lock_examples::UserId;
use serde::Serialize;

use crate::money::Cents;

#[derive(Clone, Copy, Serialize)]
pub struct Claim {
    pub user_id: UserId,
    pub cents: Cents,
}

pub struct Packet {
    pub amount: Cents,
    pub shares: u32,
    /// In the order in which they were made.
    pub claims: Vec<Claim>,
}

impl Packet {
    pub fn share_of(&self, user: UserId) -> Option<Cents> {
        let claim = self.claims.iter().find(|claim| claim.user_id == user);
        claim.map(|claim| claim.cents)
    }

    /// The greatest claim, and of equal ones the earliest.
    pub fn luckiest(&self) -> Option<Claim> {
        self.claims.iter().rev().max_by_key(|c| c.cents).copied()
    }
}
