//! The auto traits that callers rely on.

use crate::prelude::*;

fn shareable<T: Send + Sync + 'static>() {}
fn cloneable<T: Clone + Send + Sync + 'static>() {}
fn sendable<F: Future + Send>(future: F) -> F {
    future
}

#[tokio::test]
async fn handles_and_futures_can_cross_threads() -> anyhow::Result<()> {
    cloneable::<Client>();
    cloneable::<Lock>();
    cloneable::<Held>();
    cloneable::<Error>();
    shareable::<Guard>();

    let client = sendable(Client::connect("memory://")).await?;
    sendable(Client::builder().connect("memory://")).await?;
    let lock = client.lock(KEY);
    // `Cell` is `Send` but not `Sync`, which is all that a body has to be.
    let cell = std::cell::Cell::new(7);
    assert_eq!(sendable(lock.run(|_| async move { cell.get() })).await?, 7);
    sendable(lock.try_run(|_| async { anyhow::Ok(()) })).await?;
    sendable(lock.try_acquire()).await?;

    let guard = sendable(lock.acquire()).await?;
    let held = Held::clone(&guard);
    sendable(guard.reenter()).await?.release().await?;
    sendable(guard.extend(MINUTE)).await?;
    sendable(guard.scope(async {})).await;
    sendable(guard.release()).await?;
    sendable(held.lost()).await;
    sendable(client.with_default(async {})).await;
    sendable(client.inspect(KEY)).await?;
    sendable(client.force_release(KEY)).await?;
    sendable(client.close(ZERO)).await;
    Ok(())
}

#[tokio::test]
async fn a_body_need_not_be_send() -> Result<(), Error> {
    let local = std::rc::Rc::new(7);
    let lock = Client::connect("memory://").await?.lock(KEY);
    let body = async |_| {
        yield_now().await;
        *local
    };
    assert_eq!(lock.run(body).await?, 7);
    Ok(())
}
