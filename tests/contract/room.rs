//! A critical section that counts its visitors.

use std::cell::Cell;
use std::time::Duration;

#[derive(Default)]
pub struct Room {
    inside: Cell<u32>,
    most_at_once: Cell<u32>,
    visits: Cell<u32>,
}

impl Room {
    pub async fn stay(&self, time: Duration) {
        self.inside.update(|inside| inside + 1);
        self.most_at_once.update(|most| most.max(self.inside.get()));
        tokio::time::sleep(time).await;
        self.inside.update(|inside| inside - 1);
        self.visits.update(|visits| visits + 1);
    }

    pub fn most_at_once(&self) -> u32 {
        self.most_at_once.get()
    }

    pub fn visits(&self) -> u32 {
        self.visits.get()
    }
}
