//! Calling a provider that the program gave, which may be slow, block, fail, hang or panic.

use std::collections::VecDeque;
use std::error::Error;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::model::Provider;
use crate::util::catch_panic;

/// The wait for an unanswered call doubles up to this, before the next call starts beside it.
const LONGEST_PATIENCE: Duration = Duration::from_secs(60);
/// Past this many unanswered calls, the oldest is dropped.
const MAX_CALLS: usize = 4;
/// A call that blocks can't be dropped, so this bounds the threads that such calls can keep.
const MAX_THREADS: usize = 32;

/// What the provider gave, or what it did instead.
type Answer<T> = Result<T, String>;

/// Runs `task` on a new thread. Its runtime lasts from one call to the next, as an SDK's pool of
/// connections expects.
pub(super) fn spawn(
    name: &'static str,
    task: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let main = move || {
        let mut builder = Builder::new_current_thread();
        builder.thread_name(name).max_blocking_threads(MAX_THREADS);
        if let Ok(runtime) = builder.enable_all().build() {
            runtime.block_on(task);
            runtime.shutdown_background();
        }
    };
    let thread = std::thread::Builder::new().name(name.into());
    thread.spawn(main).map(drop)
}

/// Calls `provider` until one call ends. A slow call can't be told from one that hangs, so it runs
/// on while the next is made. `on_silence` is told when the first has outlasted `patience`: until the
/// last answer expires, nothing else would show that the provider hangs.
pub(super) async fn ask<T: Clone + Send + 'static>(
    provider: &Provider<T>,
    mut patience: Duration,
    on_silence: impl FnOnce(),
) -> Answer<T> {
    let (mut calls, mut on_silence) = (VecDeque::new(), Some(on_silence));
    loop {
        if calls.len() == MAX_CALLS {
            calls.pop_front();
        }
        calls.push_back(call(provider.clone()));
        if let Ok((answer, ..)) = tokio::time::timeout(patience, select_all(&mut calls)).await {
            return answer.unwrap_or_else(|_| Err("panicked".into()));
        }
        if let Some(on_silence) = on_silence.take() {
            on_silence();
        }
        patience = patience.max(LONGEST_PATIENCE.min(patience * 2));
    }
}

/// Makes one call on a thread of its own. Dropping the receiver drops the call.
fn call<T: Clone + Send + 'static>(provider: Provider<T>) -> oneshot::Receiver<Answer<T>> {
    let (mut sender, receiver) = oneshot::channel();
    let call = async move || {
        let answer = catch_panic(async { provider.call().await.map_err(|error| failed(&*error)) });
        tokio::select! {
            biased;
            () = sender.closed() => {}
            answer = answer => {
                let _ = sender.send(answer.unwrap_or_else(|cause| Err(format!("panicked: {cause}"))));
            }
        }
    };
    tokio::task::spawn_blocking(move || Handle::current().block_on(call()));
    receiver
}

/// An SDK's error often says little, and its sources the rest.
fn failed(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source()).take(8);
    chain.fold("failed".into(), |text, error| format!("{text}: {error}"))
}
