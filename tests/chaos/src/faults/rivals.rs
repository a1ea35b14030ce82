//! Two clients, one on each side of a partition, that increment one register in step.
//!
//! The workers seldom get the same token for the same key at the same time. The rivals do so on
//! purpose. They have a prefix, and so a token counter, of their own.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use lock_core::{Client, Guard};
use lock_tests::{PATIENCE, Server};
use tokio::try_join;

use crate::history::Key;
use crate::register::{Fence, Register};
use crate::worker::Sabotage;

const PREFIX: &str = "rivals:";
/// It outlasts the failover, whatever the workers' lease is.
const LEASE: Duration = Duration::from_secs(30);
const ROUNDS: u32 = 20;
const COUNTER_LEAD: Duration = Duration::from_secs(3600);

pub struct Rivals {
    pub register_url: String,
    pub sabotage: Option<Sabotage>,
}

impl Rivals {
    /// Puts the token counter ahead of the clock, as a clock that steps back does. Once the
    /// replicas have heard of it, both primaries will count on from the same number.
    pub(super) fn prepare(primary: &Server) {
        let ahead = (SystemTime::now() + COUNTER_LEAD).duration_since(UNIX_EPOCH);
        let micros = ahead.expect("it is after 1970").as_micros();
        let counter = [PREFIX.as_bytes(), b"\xFFtoken"].concat();
        primary.run(("SET", counter, micros.to_string()));
    }

    /// The first hold on `old` lasts through `fail_over`, which gives the new primary.
    pub(super) fn compete<'a>(
        &self,
        old: &Server,
        fail_over: impl FnOnce() -> &'a Server,
    ) -> Result<()> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build()?.block_on(async {
            let register = Register::connect(&self.register_url).await?;
            let stranded = connect(old).await?;
            let early = acquire(&stranded).await?;
            // Blocking does no harm: each client renews on its own thread.
            let moved = connect(fail_over()).await?;
            self.increment(&register, [early, acquire(&moved).await?])
                .await?;
            for _ in 1..ROUNDS {
                let guards = try_join!(acquire(&stranded), acquire(&moved))?;
                self.increment(&register, guards.into()).await?;
            }
            Ok(())
        })
    }

    /// Both read, and then both write.
    async fn increment(&self, register: &Register, guards: [Guard; 2]) -> Result<()> {
        let mut writes = Vec::new();
        for guard in &guards {
            ensure!(guard.is_held(), "a rival's lease did not last");
            let fence = Fence::of(guard, Key::Split, self.sabotage);
            let value = register.read(Key::Split, &fence).await?;
            writes.extend(value.map(|value| (fence, value + 1)));
        }
        for (fence, value) in writes {
            register.write(Key::Split, &fence, value).await?;
        }
        let [first, second] = guards;
        try_join!(first.release(), second.release())?;
        Ok(())
    }
}

async fn connect(primary: &Server) -> lock_core::Result<Client> {
    let builder = Client::builder().prefix(PREFIX).lease(LEASE);
    let builder = builder.wait(PATIENCE).timeout(LEASE / 3);
    builder.connect(&primary.url()).await
}

async fn acquire(client: &Client) -> lock_core::Result<Guard> {
    client.lock(Key::Split.name()).acquire().await
}
