//! Ways to put many holds, waiters and keys on a client, for both of this package's programs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use lock_core::{Client, Guard};
use tokio::task::JoinSet;

/// How many tasks share a bulk operation.
const TASKS: u32 = 256;

fn key(number: u32) -> String {
    format!("order:{number:010}")
}

/// Runs `work` on tasks of its own, each with a part of the numbers below `count`.
async fn share_out<T, F>(count: u32, work: impl Fn(Vec<u32>) -> F) -> Result<Vec<T>>
where
    F: Future<Output = lock_core::Result<T>> + Send + 'static,
    T: Send + 'static,
{
    let part = |task| (task..count).step_by(TASKS as usize).collect();
    join((0..TASKS).map(|task| work(part(task)))).await
}

async fn join<T, F>(futures: impl Iterator<Item = F>) -> Result<Vec<T>>
where
    F: Future<Output = lock_core::Result<T>> + Send + 'static,
    T: Send + 'static,
{
    let results = try_join_all(futures.map(tokio::spawn)).await?;
    Ok(results.into_iter().collect::<Result<_, _>>()?)
}

/// Locks on distinct keys.
pub struct Holds(Vec<Vec<Guard>>);

impl Holds {
    pub async fn take(client: &Client, count: u32) -> Result<Self> {
        let take = |numbers: Vec<u32>| {
            let client = client.clone();
            async move {
                let mut guards = Vec::with_capacity(numbers.len());
                for number in numbers {
                    guards.push(client.lock(key(number)).acquire().await?);
                }
                Ok(guards)
            }
        };
        Ok(Self(share_out(count, take).await?))
    }

    pub fn all_held(&self) -> bool {
        self.0.iter().flatten().all(|guard| guard.is_held())
    }

    pub async fn release(self) -> Result<()> {
        let release = |guards: Vec<Guard>| async move {
            for guard in guards {
                guard.release().await?;
            }
            Ok(())
        };
        join(self.0.into_iter().map(release)).await.map(drop)
    }
}

/// Takes and releases `count` distinct keys, numbered from `first`.
pub async fn pass_keys(client: &Client, first: u32, count: u32) -> Result<()> {
    let pass = |numbers: Vec<u32>| {
        let client = client.clone();
        async move {
            for number in numbers {
                client
                    .lock(key(first + number))
                    .acquire()
                    .await?
                    .release()
                    .await?;
            }
            Ok(())
        }
    };
    share_out(count, pass).await.map(drop)
}

/// Spawned tasks that have all begun to wait.
pub struct Waiters(JoinSet<lock_core::Result<()>>);

impl Waiters {
    /// Each task waits for the same key, and releases it as soon as it has it.
    pub async fn on(client: &Client, key: &'static str, count: u32) -> Self {
        Self::spawn(count, || {
            let lock = client.lock(key).wait_forever();
            async move { lock.acquire().await?.release().await }
        })
        .await
    }

    /// Tasks that wait for nothing, to show what a task costs by itself.
    pub async fn idle(count: u32) -> Self {
        Self::spawn(count, std::future::pending).await
    }

    async fn spawn<F>(count: u32, wait: impl Fn() -> F) -> Self
    where
        F: Future<Output = lock_core::Result<()>> + Send + 'static,
    {
        let begun = Arc::new(AtomicU32::new(0));
        let mut tasks = JoinSet::new();
        for _ in 0..count {
            let mut begun = Some(begun.clone());
            // Boxed, or an enclosing future would hold it twice and double its apparent size.
            let mut wait = Box::pin(wait());
            tasks.spawn(std::future::poll_fn(move |context| {
                let poll = wait.as_mut().poll(context);
                if let Some(begun) = begun.take() {
                    begun.fetch_add(1, Ordering::Relaxed);
                }
                poll
            }));
        }
        while begun.load(Ordering::Relaxed) < count {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Self(tasks)
    }

    pub async fn finish(mut self) -> Result<()> {
        while let Some(result) = self.0.join_next().await {
            result??;
        }
        Ok(())
    }

    pub async fn cancel(mut self) {
        self.0.shutdown().await;
    }
}
