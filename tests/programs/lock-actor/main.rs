//! The other process in tests of crashes and exits: `lock-actor URL NAME KIND ROLE`.
//!
//! It prints a line once it holds the lock, and ends when its standard input closes.

mod forking;

use std::time::Duration;
use std::{env, io, mem, process, thread};

use anyhow::{Result, bail};
use futures_util::future::{pending, try_join_all};
use lock_core::{Client, Lock};

const SHORT_LEASE: Duration = Duration::from_millis(1500);
const WAITERS: usize = 20;

fn describe(client: &Client, name: &str, kind: &str) -> Result<Lock> {
    let lock = client.lock(name).wait_forever();
    Ok(match kind {
        "Exclusive" => lock,
        "Shared" => lock.shared(),
        "Permits" => lock.permits(1),
        "Fair" => lock.fair(),
        "All" => client
            .lock_all([name, &format!("{name}-twin")])
            .wait_forever(),
        _ => bail!("unknown kind {kind}"),
    })
}

/// Enough traffic for the client to open its direct socket.
async fn burst(lock: &Lock) -> Result<()> {
    for _ in 0..60 {
        lock.run(async |_| ()).await?;
    }
    Ok(())
}

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    let [_, url, name, kind, role] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: lock-actor URL NAME KIND ROLE");
    };
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(2);
    });
    if role.starts_with("fork") {
        return forking::play(url, name, kind, role).await;
    }
    let client = Client::connect(url).await?;
    let mut lock = describe(&client, name, kind)?;
    if role.starts_with("global") {
        client.set_global_default()?;
    }
    match role.as_str() {
        "hold" => lock = lock.lease(SHORT_LEASE),
        "queue" => {
            try_join_all((0..WAITERS).map(async |_| {
                let client = Client::connect(url).await?;
                anyhow::Ok(describe(&client, name, kind)?.acquire().await?)
            }))
            .await?;
        }
        "return-after-burst" => burst(&lock).await?,
        "return-from-a-bare-runtime" => {
            let bare = tokio::runtime::Builder::new_current_thread().build()?;
            let lock = lock.clone();
            tokio::task::spawn_blocking(move || bare.block_on(burst(&lock))).await??;
        }
        _ => {}
    }

    let guard = lock.acquire().await?;
    println!("held");
    match role.as_str() {
        "hold" => pending().await,
        "return" | "global-return" | "return-after-burst" | "return-from-a-bare-runtime" => {}
        "fail" => bail!("failing on purpose"),
        "panic" | "global-panic" => panic!("panicking on purpose"),
        "return-from-under-a-task" => drop(tokio::spawn(async move {
            guard.scope(pending::<()>()).await;
        })),
        "close-global" => {
            client.set_global_default()?;
            drop(guard);
            client.close(Duration::ZERO).await;
        }
        "close-global-with-leak" => {
            client.set_global_default()?;
            mem::forget(guard);
            client.close(Duration::ZERO).await;
        }
        "global-exit" => {
            drop(guard);
            process::exit(3);
        }
        "global-leak" => {
            mem::forget(guard);
            drop(client.lock("ended").acquire().await?);
        }
        "global-return-beside-a-thread" => {
            thread::spawn(move || {
                while guard.is_held() {
                    thread::park();
                }
            });
            drop(client.lock("ended").acquire().await?);
        }
        _ => bail!("unknown role {role}"),
    }
    Ok(())
}
