//! The worker process for the contenders that are written in Rust.

mod connection;
mod lockers;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use redis::cluster_async::ClusterConnection;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::contender::Contender;
use crate::protocol::{Body, Hold, Job, Keys, Outcome, Topology, monotonic_nanos, stock_key};
use lockers::{Distkit, Locker, NoLock, Ours, Recipe, Rslock};

pub fn serve(contender: Contender) -> Result<()> {
    let runtime = Runtime::new()?;
    while let Some(line) = read_line()? {
        let job: Job = line.parse()?;
        let outcome = match contender {
            Contender::Ours => runtime.block_on(work::<Ours>(job)),
            Contender::Recipe if job.topology == Topology::Cluster => {
                runtime.block_on(work::<Recipe<ClusterConnection>>(job))
            }
            Contender::Recipe => runtime.block_on(work::<Recipe<MultiplexedConnection>>(job)),
            Contender::Rslock => runtime.block_on(work::<Rslock>(job)),
            Contender::Distkit => runtime.block_on(work::<Distkit>(job)),
            Contender::NoLock => runtime.block_on(work::<NoLock>(job)),
            other => bail!("{other} is not written in Rust"),
        };
        // In one piece, since standard output has a small buffer.
        let line = outcome?.to_string();
        println!("{line}");
    }
    Ok(())
}

fn read_line() -> io::Result<Option<String>> {
    io::stdin().lines().next().transpose()
}

/// What the tasks of one job share.
struct Run {
    job: Job,
    /// For a body that buys.
    stock: Option<MultiplexedConnection>,
    completed: AtomicU64,
    holds: Mutex<Vec<Hold>>,
}

impl Run {
    async fn task(&self, locker: &impl Locker, task: u32) -> Result<()> {
        let Job { prefix, keys, .. } = &self.job;
        let all_tasks = (self.job.clients * self.job.tasks) as usize;
        for cycle in 0..self.job.cycles {
            let key = match keys {
                Keys::Fresh => cycle,
                Keys::Own => task,
                Keys::Listed(list) => {
                    list[(cycle as usize * all_tasks + task as usize) % list.len()]
                }
            };
            let (guard, token) = locker.acquire(format!("{prefix}-{key}")).await?;
            if matches!(keys, Keys::Listed(_)) {
                self.body(task, key, token).await?;
            }
            locker.release(guard).await?;
            self.completed.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn body(&self, task: u32, key: u32, token: u64) -> Result<()> {
        let entered = monotonic_nanos();
        if let Some(mut connection) = self.stock.clone() {
            let counter = stock_key(key);
            let stock: i64 = connection.get(&counter).await?;
            let () = connection.set(counter, stock - 1).await?;
        }
        let left = monotonic_nanos();
        self.holds().push(Hold {
            task: self.job.first_client * self.job.tasks + task,
            key,
            entered,
            left,
            token,
        });
        Ok(())
    }

    fn holds(&self) -> std::sync::MutexGuard<'_, Vec<Hold>> {
        self.holds.lock().expect("nothing panics with the log open")
    }
}

async fn work<L: Locker>(job: Job) -> Result<Outcome> {
    let run = Arc::new(Run {
        stock: match job.body {
            Body::Buy => Some(connection::multiplexed(&job).await?),
            Body::Empty => None,
        },
        job,
        completed: AtomicU64::new(0),
        holds: Mutex::default(),
    });
    let (open_gate, gate) = watch::channel(false);
    let mut lockers = Vec::new();
    let mut tasks = JoinSet::new();
    let (unfinished, all_finished) = watch::channel(());
    for _ in 0..run.job.clients {
        let locker = Arc::new(L::connect(&run.job).await?);
        for _ in 0..run.job.tasks {
            let (run, locker, mut gate) = (run.clone(), locker.clone(), gate.clone());
            let task = tasks.len() as u32;
            let working = all_finished.clone();
            tasks.spawn(async move {
                let _working = working;
                gate.changed().await?;
                run.task(&*locker, task).await
            });
        }
        lockers.push(locker);
    }

    drop(all_finished);

    println!("ready");
    read_line()?.context("the benchmark has ended")?;
    let started = monotonic_nanos();
    open_gate.send(true)?;
    // Joined on the runtime, so that a task's end doesn't have to wake this thread.
    let joined = tokio::spawn({
        let run = run.clone();
        async move {
            let all = async {
                // Being woken by each task that ends would add work that the baseline lacks.
                unfinished.closed().await;
                while let Some(result) = tasks.join_next().await {
                    result??;
                }
                anyhow::Ok(())
            };
            let result = tokio::time::timeout(run.job.limit, all).await;
            let end = (monotonic_nanos(), run.completed.load(Ordering::Relaxed));
            // A task may have failed while the others ran on.
            while let Some(early) = tasks.try_join_next() {
                early??;
            }
            tasks.shutdown().await;
            result.unwrap_or(Ok(())).map(|()| end)
        }
    });
    let (ended, completed) = joined.await??;
    for locker in lockers {
        locker.close().await;
    }
    let holds = std::mem::take(&mut *run.holds());
    Ok(Outcome {
        started,
        ended,
        completed,
        holds,
    })
}
