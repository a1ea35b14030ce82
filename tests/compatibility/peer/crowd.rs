//! Tasks that contend for one lock, and write down each hold.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use lock_core::{Held, Lock};
use tokio::task::JoinSet;

const TASKS: usize = 8;

#[derive(Default)]
pub struct Crowd {
    tasks: JoinSet<Result<()>>,
    stopping: Arc<AtomicBool>,
}

impl Crowd {
    pub fn start(&mut self, lock: &Lock, mut names: Vec<String>, journal: &Path) -> Result<()> {
        names.sort();
        for _ in 0..TASKS {
            let journal = File::options().append(true).open(journal)?;
            let (lock, names, stopping) = (lock.clone(), names.clone(), self.stopping.clone());
            self.tasks.spawn(async move {
                while !stopping.load(Relaxed) {
                    lock.try_run(|held| record(&journal, &names, held)).await?;
                }
                Ok(())
            });
        }
        Ok(())
    }

    pub async fn stop(self) -> Result<()> {
        self.stopping.store(true, Relaxed);
        self.tasks.join_all().await.into_iter().collect()
    }
}

async fn record(mut journal: &File, names: &[String], held: Held) -> Result<()> {
    let tokens = crate::tokens(&held, names)?;
    let tokens: Vec<_> = tokens.iter().map(u64::to_string).collect();
    let hold = format!("{} {}", process::id(), tokens.join(" "));
    // One write for each line, so that two processes' lines cannot mix.
    journal.write_all(format!("enter {hold}\n").as_bytes())?;
    tokio::task::yield_now().await;
    Ok(journal.write_all(format!("leave {hold}\n").as_bytes())?)
}
