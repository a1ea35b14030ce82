//! The roles that fork while they hold locks. The program fails if the child is not refused, if it
//! hangs, or if it frees anything of its parent's.

use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result, bail, ensure};
use fork::Fork;
use lock_core::{Client, Error, Guard, Lock};
use lock_tests::PATIENCE;
use tokio::runtime;

use crate::{burst, describe};

/// Less than the client's `timeout`, so a child that waits for a reply counts as hanging.
const CHILD_LIFE: Duration = Duration::from_secs(10);

/// What both processes have after the fork.
struct Estate {
    client: Client,
    /// Free, so nothing but the fork stands in its way.
    free: Lock,
    released: Guard,
    dropped: Guard,
}

pub async fn play(url: &str, name: &str, kind: &str, role: &str) -> Result<()> {
    let client = Client::builder().timeout(PATIENCE).connect(url).await?;
    let lock = |suffix| describe(&client, &format!("{name}-{suffix}"), kind);
    let estate = Estate {
        free: lock("free")?,
        released: lock("released")?.acquire().await?,
        dropped: lock("dropped")?.acquire().await?,
        client,
    };
    match role {
        "fork" => {}
        "fork-after-burst" => burst(&estate.free).await?,
        "fork-global-with-a-release-pending" => {
            estate.client.set_global_default()?;
            drop(estate.free.acquire().await?);
        }
        _ => bail!("unknown role {role}"),
    }
    match fork::fork()? {
        Fork::Child => be_the_child(estate, url),
        Fork::Parent(child) => {
            let status = fork::waitpid(child)?;
            ensure!(status == 0, "the child ended with status {status}");
            estate.free.run(async |_| ()).await?;
            // A release reports a key that is gone.
            estate.released.release().await?;
            Ok(estate.dropped.release().await?)
        }
    }
}

fn be_the_child(estate: Estate, url: &str) -> ! {
    thread::spawn(|| {
        thread::sleep(CHILD_LIFE);
        eprintln!("the child hangs");
        process::abort();
    });
    // This thread is inside the parent's runtime, whose worker did not come along.
    let work = || {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        runtime?.block_on(use_the_estate(estate, url))
    };
    let outcome = thread::scope(|scope| scope.spawn(work).join());
    if let Ok(Err(error)) = &outcome {
        eprintln!("in the child: {error:#}");
    }
    process::exit(i32::from(!matches!(outcome, Ok(Ok(())))))
}

async fn use_the_estate(estate: Estate, url: &str) -> Result<()> {
    let Estate {
        client,
        free,
        released,
        dropped,
    } = estate;
    let name = dropped.key().to_owned();
    refused(free.acquire().await).context("acquire")?;
    refused(free.try_acquire().await).context("try_acquire")?;
    refused(client.inspect(&name).await).context("inspect")?;
    refused(client.force_release(&name).await).context("force_release")?;

    ensure!(!released.is_held(), "an inherited guard is held");
    released.lost().await;
    refused(released.retain()).context("retain")?;
    refused(released.reenter().await).context("reenter")?;
    refused(released.extend(PATIENCE).await).context("extend")?;
    refused(released.release().await).context("release")?;
    drop(dropped);
    client.closing().await;
    client.close(PATIENCE).await;
    drop((client, free));

    let own = Client::builder().timeout(PATIENCE).connect(url).await?;
    let attempt = own.lock(name).try_acquire().await?;
    ensure!(attempt.is_none(), "the parent's lock is free");
    Ok(own.lock("the child's").run(async |_| ()).await?)
}

fn refused<T>(outcome: Result<T, Error>) -> Result<()> {
    match outcome.map(drop) {
        Err(error @ (Error::Invalid { .. } | Error::Lost { .. }))
            if error.to_string().contains("fork") =>
        {
            Ok(())
        }
        other => bail!("{other:?} is no refusal that names the fork"),
    }
}
