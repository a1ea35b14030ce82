//! The client does not depend on its caller's runtime.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use lock_tests::wait_until;

use crate::prelude::*;

cases!(EVERY_KIND, ANY_TRAFFIC =>
    a_blocked_runtime_keeps_its_lock,
    a_runtime_blocked_with_a_request_in_flight_gets_a_live_hold,
    a_dropped_guard_is_released_while_the_runtime_is_blocked,
    a_client_and_its_guard_outlive_the_runtime_that_made_them,
    ending_a_runtime_releases_what_its_tasks_held_and_awaited,
    dropping_the_last_handle_flushes_the_release,
);
cases!(PLAIN, ANY_TRAFFIC =>
    runtimes_on_many_threads_share_one_client,
    dropping_the_last_handle_gives_up_on_a_silent_server,
);
cases!(EVERY_KIND, IDLE => another_executor_can_do_everything_without_the_direct_socket);
// With dense traffic it is the caller's own runtime that wakes it.
cases!(PLAIN, IDLE => a_waker_that_panics_stops_no_renewal);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The smallest executor there is.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let (mut future, start) = (pin!(future), Instant::now());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        thread::park_timeout(SLACK);
        assert!(start.elapsed() < SLACK, "the future was never woken");
    }
}

async fn a_blocked_runtime_keeps_its_lock(rig: Rig) {
    let guard = take(&rig.lock().lease(LEASE)).await;
    thread::sleep(LEASE * 3);
    assert!(guard.is_held());
    assert_busy(&rig.rival()).await;
    guard.release().await.unwrap();
}

async fn a_runtime_blocked_with_a_request_in_flight_gets_a_live_hold(rig: Rig) {
    let earlier = take(&rig.a.lock("earlier").lease(LEASE)).await;
    let lock = rig.lock().lease(LEASE);
    let mut acquire = Box::pin(lock.acquire());
    rig.proxy().delay_replies(MOMENT / 10);
    assert!(poll_once(&mut acquire).await.is_none());
    thread::sleep(LEASE * 2);
    let guard = promptly(acquire).await.unwrap();
    assert!(guard.is_held() && earlier.is_held());
    assert_busy(&rig.rival()).await;
    guard.release().await.unwrap();
}

async fn a_dropped_guard_is_released_while_the_runtime_is_blocked(rig: Rig) {
    drop(take(&rig.lock()).await);
    elsewhere(|| runtime().block_on(rig.becomes_empty()));
}

async fn a_client_and_its_guard_outlive_the_runtime_that_made_them(mut rig: Rig) {
    let guard = elsewhere(|| {
        runtime().block_on(async {
            rig.replace_client().await;
            rig.warm_up().await;
            take(&rig.lock().lease(LEASE)).await
        })
    });
    sleep(LEASE * 2).await;
    assert_busy(&rig.rival()).await;
    guard.release().await.unwrap();
    rig.warm_up().await;
    let guard = take(&rig.lock()).await;
    elsewhere(|| drop(guard));
    rig.becomes_empty().await;
}

async fn ending_a_runtime_releases_what_its_tasks_held_and_awaited(rig: Rig) {
    elsewhere(|| {
        runtime().block_on(async {
            rig.warm_up().await;
            hold_in_task(rig.lock()).await;
            spawn_acquire(rig.rival());
            rig.await_waiters(1).await;
            spawn_acquire(rig.a.lock("in flight"));
            yield_now().await;
        });
    });
    take(&rig.a.lock("in flight"))
        .await
        .release()
        .await
        .unwrap();
    rig.becomes_empty().await;
}

async fn another_executor_can_do_everything_without_the_direct_socket(mut rig: Rig) {
    let everything = async |rig: &Rig| {
        let lock = rig.lock();
        lock.run(|_| lock.run(async |_| ())).await.unwrap().unwrap();
        let guard = lock.acquire().await.unwrap();
        guard.extend(MINUTE).await.unwrap();
        assert_error!(rig.rival().wait(MOMENT).acquire().await, Busy);
        assert!(rig.a.inspect(KEY).await.unwrap().is_some());
        guard.release().await.unwrap();
        assert!(!body_finished(
            lock.max_hold(LEASE).run(|_| pending()).await
        ));
    };
    eventually("the client has subscribed", || {
        rig.proxy().subscribers() == 1
    })
    .await;
    // The driver's, the subscriber's, and the direct socket, which only Tokio can watch.
    let connections = rig.proxy().total_connections() + 3;
    elsewhere(|| {
        rig.a = block_on(connect(&rig.server.url()));
        block_on(everything(&rig));
        wait_until("a burst opens the direct socket", || {
            block_on(burst(&rig.a, "burst"));
            rig.proxy().total_connections() >= connections
        });
        block_on(everything(&rig));
        block_on(rig.a.close(MOMENT));
    });
    assert_eq!(rig.proxy().direct_calls(), 0);
    rig.becomes_empty().await;
}

async fn dropping_the_last_handle_flushes_the_release(rig: Rig) {
    let guard = take(&rig.lock()).await;
    rig.proxy().delay(MOMENT);
    drop(rig.a);
    drop(guard);
    assert!(!rig.server.exists(STORED_KEY));
    let proxy = rig.server.proxy();
    promptly(eventually("the connections close", || {
        proxy.open_connections() == 0
    }))
    .await;
}

async fn dropping_the_last_handle_gives_up_on_a_silent_server(rig: Rig) {
    let guard = take(&rig.lock()).await;
    rig.proxy().silence();
    let start = Instant::now();
    drop((rig.a, guard));
    assert!(start.elapsed() < SLACK, "{:?}", start.elapsed());
}

async fn runtimes_on_many_threads_share_one_client(rig: Rig) {
    let inside = tokio::sync::Mutex::new(0);
    side_by_side(&[1, 2, 3, 4], |thread| {
        let (rig, inside) = (&rig, &inside);
        Box::pin(async move {
            let body = async |held: Held| {
                let mut last_token = inside.try_lock().expect("somebody is inside");
                yield_now().await;
                assert!(held.token() > *last_token);
                *last_token = held.token();
            };
            for _ in 0..200 {
                rig.lock().run(body).await.unwrap();
                rig.a
                    .lock(thread.to_string())
                    .wait(ZERO)
                    .run(async |_| ())
                    .await
                    .unwrap();
            }
        })
    });
    rig.becomes_empty().await;
}

#[derive(Default)]
struct Panicky {
    woken: AtomicBool,
}

impl Wake for Panicky {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::SeqCst);
        // Without the hook, whose backtrace would take long.
        std::panic::resume_unwind(Box::new("panicking on purpose"));
    }
}

/// Polls `future` once with a waker that panics, and sees `cause` wake it.
async fn wake_with_a_panic(future: impl Future, cause: impl Future) {
    let (panicky, mut future) = (Arc::<Panicky>::default(), pin!(future));
    let waker = Waker::from(Arc::clone(&panicky));
    let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
    assert!(poll.is_pending());
    cause.await;
    eventually("the waker panics", || panicky.woken.load(Ordering::SeqCst)).await;
}

async fn a_waker_that_panics_stops_no_renewal(rig: Rig) {
    let kept = take(&rig.a.lock("kept").lease(LEASE)).await;
    let (holder, lock) = (take(&rig.rival()).await, rig.lock().lease(LEASE));
    rig.proxy().silence();
    wake_with_a_panic(lock.acquire(), async {
        rig.proxy().heal();
        holder.release().await.unwrap();
    })
    .await;
    let lost = take(&lock).await;
    wake_with_a_panic(lost.lost(), rig.b.force_release(KEY)).await;

    timeout(LEASE * 2, kept.lost()).await.unwrap_err();
    kept.release().await.unwrap();
    take(&lock).await.release().await.unwrap();
}
