//! `memory://?clock=tokio`. Paused time is exact, so these cases compare times for equality.

use std::cell::RefCell;
use std::thread;

use lock_core::ErrorKind;
use tokio::runtime::{Builder, Runtime};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, advance};

use crate::prelude::*;

const URL: &str = "memory://?clock=tokio";
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// What a holder can count on of a lease of one minute.
const MINUTE_LESS_DRIFT: Duration = Duration::from_millis(59_398);

async fn connect() -> Client {
    Client::connect(URL).await.unwrap()
}

fn paused_runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap()
}

async fn timed<T>(future: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (future.await, start.elapsed())
}

/// How far paused time goes by itself while the runtime waits for a real thread.
async fn drift_while_idle() -> Duration {
    let (done, is_done) = oneshot::channel();
    thread::spawn(move || {
        thread::sleep(MOMENT);
        done.send(())
    });
    timed(is_done).await.1
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_on_time_for_every_kind() {
    let client = connect().await;
    client.simulator().unwrap().set_busy(KEY, true);
    for kind in EVERY_KIND {
        let lock = kind.lock(&client, KEY, TWIN).wait(MINUTE * 10);
        let (outcome, waited) = timed(lock.acquire()).await;
        assert_error!(outcome, Busy);
        assert_eq!(waited, MINUTE * 10, "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_sibling_ends_on_time() {
    let lock = connect().await.lock(KEY).wait(HOUR);
    let guard = take(&lock).await;
    let sibling = guard.scope(lock.run(|_| sleep(HOUR * 2)));
    let waiter = guard.scope(timed(lock.run(async |_| ())));
    let (held, (outcome, waited)) = tokio::join!(biased; sibling, waiter);
    held.unwrap();
    assert_error!(outcome, Busy, "same scope");
    assert_eq!(waited, HOUR);
}

#[tokio::test(start_paused = true)]
async fn a_hold_is_renewed_and_its_waiter_enters_at_the_release() {
    let client = connect().await;
    for kind in EVERY_KIND {
        let (lock, rival) = (kind.lock(&client, KEY, TWIN), kind.rival(&client));
        let rival = rival.wait_forever();
        let holder = lock.run(|_| sleep(MINUTE * 10));
        let (held, (entered, waited)) = tokio::join!(biased; holder, timed(rival.acquire()));
        held.unwrap();
        assert_eq!(waited, MINUTE * 10, "{kind:?}");
        entered.unwrap().release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_and_max_hold_end_on_time() {
    let client = connect().await;
    for kind in EVERY_KIND {
        let lock = kind.lock(&client, KEY, TWIN);
        let guard = take(&lock.clone().lease(MINUTE).renew(false)).await;
        sleep(MINUTE_LESS_DRIFT - MILLISECOND).await;
        assert!(guard.is_held());
        assert_eq!(timed(guard.lost()).await.1, MILLISECOND, "{kind:?}");

        let lock = lock.max_hold(HOUR);
        let (outcome, held) = timed(lock.run(|_| pending::<()>())).await;
        assert_error!(outcome, Lost, "max_hold");
        assert!(HOUR - MINUTE < held && held <= HOUR, "{kind:?}: {held:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn min_hold_and_inspect_count_paused_time() {
    let client = connect().await;
    let lock = client.lock(KEY).min_hold(HOUR);
    lock.run(|_| sleep(MINUTE)).await.unwrap();
    client.check().await.unwrap();
    let info = client.inspect(KEY).await.unwrap().unwrap();
    assert_eq!(info.time_left, Some(HOUR - MINUTE));
    assert_eq!(info.holder.unwrap().age, MINUTE);

    sleep(HOUR - MINUTE - MILLISECOND).await;
    assert_busy(&lock).await;
    sleep(MILLISECOND).await;
    assert!(!client.force_release(KEY).await.unwrap());
    assert!(lock.try_acquire().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn extend_counts_paused_time() {
    let guard = take(&connect().await.lock(KEY).lease(MINUTE).renew(false)).await;
    sleep(MINUTE / 2).await;
    guard.extend(HOUR).await.unwrap();
    let (_, left) = timed(guard.lost()).await;
    assert!(HOUR <= left && left < HOUR + SECOND, "{left:?}");
}

#[tokio::test(start_paused = true)]
async fn close_gives_exactly_its_grace() {
    let client = connect().await;
    let guard = take(&client.lock(KEY)).await;
    let ((_, held), (_, closed)) = tokio::join!(timed(guard.lost()), timed(client.close(HOUR)));
    assert_eq!((held, closed), (HOUR, HOUR));
}

#[tokio::test(start_paused = true)]
async fn an_outage_runs_on_paused_time() {
    let builder = Client::builder().lease(MINUTE).outage_wait(MINUTE * 5);
    let client = builder.connect(URL).await.unwrap();
    let guard = take(&client.lock(KEY)).await;
    client.simulator().unwrap().set_unavailable(true);

    let (extended, tried) = timed(guard.extend(HOUR)).await;
    assert_error!(extended, Unavailable);
    assert_eq!(tried, SECOND * 2);
    assert_eq!(tried + timed(guard.lost()).await.1, MINUTE_LESS_DRIFT);
    let (outcome, waited) = timed(client.lock(TWIN).wait(HOUR).acquire()).await;
    assert_error!(outcome, Unavailable);
    assert_eq!(waited, MINUTE * 5);
}

#[test]
fn retries_come_at_the_same_times_on_every_run() {
    let run = async || {
        let client = connect().await;
        let simulator = client.simulator().unwrap();
        let guard = take(&client.lock(KEY)).await;
        let mut times = Vec::new();
        for outage in (1..10).map(|seconds| SECOND * seconds) {
            simulator.set_unavailable(true);
            let recovery = async {
                sleep(outage).await;
                simulator.set_unavailable(false);
            };
            let ((again, waited), ()) = tokio::join!(biased; timed(guard.reenter()), recovery);
            again.unwrap().release().await.unwrap();
            times.push(waited - outage);
        }
        times
    };
    let runs = thread::scope(|scope| {
        let threads = [(); 3].map(|()| scope.spawn(|| paused_runtime().block_on(run())));
        threads.map(|thread| thread.join().unwrap())
    });
    assert!(runs[0].iter().any(|late| *late != runs[0][0]), "no jitter");
    assert_eq!((&runs[0], &runs[0]), (&runs[1], &runs[2]));
}

#[tokio::test(start_paused = true)]
async fn a_site_shows_after_the_first_second_and_within_two() {
    let client = connect().await;
    let _guard = take(&client.lock(KEY)).await;
    for (pause, shows) in [(SECOND, false), (SECOND - MILLISECOND, true)] {
        sleep(pause).await;
        let hold = client.holders(KEY).await.unwrap().remove(0);
        assert_eq!(hold.site.is_some(), shows);
    }
}

#[tokio::test(start_paused = true)]
async fn a_jump_of_days_is_lived_through_in_order() {
    let client = connect().await;
    let renewed = take(&client.lock("renewed").lease(MINUTE * 10)).await;
    let capped = take(&client.lock("capped").lease(MINUTE * 10).max_hold(DAY)).await;
    let fixed = take(&client.lock("fixed").lease(HOUR).renew(false)).await;
    let waiter = spawn_acquire(client.lock("renewed").wait(MINUTE));
    yield_now().await;

    // Polled only once, so that the client's task gets no chance to run.
    poll_once(advance(DAY * 3)).await;
    client.simulator().unwrap().set_unavailable(true);
    assert!(renewed.is_held());
    assert_error!(capped.retain(), Lost, "max_hold");
    assert_error!(fixed.retain(), Lost, "fixed lease");
    assert_error!(waiter.await.unwrap(), Busy);

    client.simulator().unwrap().set_unavailable(false);
    poll_once(advance(DAY)).await;
    assert!(renewed.is_held());
    renewed.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_waiter_whose_grant_lapsed_within_a_jump_asks_again() {
    let lock = connect().await.lock(KEY).min_hold(MINUTE).wait_forever();
    lock.run(async |_| ()).await.unwrap();
    let waiter = spawn_acquire(lock);
    yield_now().await;
    advance(DAY).await;
    let (guard, waited) = timed(entered(waiter)).await;
    assert!(guard.is_held());
    assert_eq!(waited, ZERO);
}

#[tokio::test]
async fn time_can_be_paused_after_connecting_and_resumed() {
    let client = connect().await;
    let guard = take(&client.lock(KEY).max_hold(HOUR)).await;
    tokio::time::pause();
    sleep(HOUR / 2).await;
    assert!(guard.is_held());
    sleep(HOUR / 2).await;
    assert!(!guard.is_held());

    tokio::time::resume();
    client.simulator().unwrap().set_busy(KEY, true);
    let start = std::time::Instant::now();
    assert_error!(client.lock(KEY).wait(MOMENT).acquire().await, Busy);
    assert_lasted(start, MOMENT);
}

#[tokio::test(start_paused = true)]
async fn every_thread_reads_the_clock_of_the_runtime_that_connected() {
    let client = connect().await;
    let guard = take(&client.lock(KEY).lease(MINUTE).renew(false)).await;
    sleep(MINUTE / 2).await;
    let look = async || {
        // Its own clock goes far ahead, and must not count.
        sleep(DAY).await;
        let info = client.inspect(KEY).await.unwrap();
        (guard.is_held(), info.and_then(|info| info.time_left))
    };
    let from_another_runtime = || elsewhere(|| paused_runtime().block_on(look()));
    assert_eq!(from_another_runtime(), (true, Some(MINUTE / 2)));
    assert!(elsewhere(|| guard.is_held()));
    let held = Held::clone(&guard);
    assert!(spawn_blocking(move || held.is_held()).await.unwrap());

    poll_once(advance(MINUTE / 2)).await;
    assert!(!elsewhere(|| guard.is_held()));
    assert_eq!(from_another_runtime(), (false, None));
}

#[tokio::test(start_paused = true)]
async fn a_guard_can_end_with_its_thread() {
    thread_local!(static KEPT: RefCell<Option<Guard>> = const { RefCell::new(None) });
    let client = connect().await;
    let guard = take(&client.lock(KEY)).await;
    elsewhere(|| {
        KEPT.set(Some(guard));
        // Tokio's own thread-local is made now, so it is destroyed first.
        KEPT.with_borrow(|guard| assert!(guard.as_ref().unwrap().is_held()));
    });
    assert!(client.lock(KEY).try_acquire().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_idle_client_sets_no_timer() {
    let client = connect().await;
    client.lock(KEY).run(|_| sleep(SECOND)).await.unwrap();
    assert_eq!(drift_while_idle().await, ZERO);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_client_neither_blocks_nor_leaves_a_task() {
    let client = Client::builder().timeout(DAY).connect(URL).await.unwrap();
    let guard = take(&client.lock(KEY)).await;
    client.simulator().unwrap().set_unavailable(true);
    drop((guard, client));
    yield_now().await;
    let tasks = tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks();
    assert_eq!(tasks, 0);
}

#[test]
fn the_client_closes_with_its_runtime() {
    let origin = paused_runtime();
    let client = origin.block_on(connect());
    let lock = client.lock(KEY).wait_forever();
    let guard = origin.block_on(lock.acquire()).unwrap();
    runtime().block_on(async {
        let _sibling = guard.scope(take(&lock)).await;
        let bounded = lock.clone().wait(HOUR);
        let mut reentry = Box::pin(guard.scope(bounded.acquire()));
        let mut waiter = Box::pin(lock.acquire());
        client.simulator().unwrap().set_unavailable(true);
        let mut retry = Box::pin(guard.extend(HOUR));
        assert!(poll_once(&mut reentry).await.is_none());
        assert!(poll_once(&mut waiter).await.is_none());
        assert!(poll_once(&mut retry).await.is_none());

        origin.shutdown_background();
        promptly(guard.lost()).await;
        promptly(client.closing()).await;
        assert_error!(promptly(waiter).await, Closed);
        assert_error!(promptly(reentry).await, Lost, "closed");
        assert_error!(promptly(retry).await, Lost, "closed");
        promptly(client.close(HOUR)).await;
    });
    assert_error!(guard.blocking_release(), Lost, "closed");
}

#[test]
fn a_guard_can_be_given_to_a_task_while_the_runtime_shuts_down() {
    let origin = paused_runtime();
    let client = origin.block_on(connect());
    let guard = origin.block_on(client.lock(KEY).acquire()).unwrap();
    let handle = origin.handle().clone();
    drop(origin);
    let _inside = handle.enter();
    drop(tokio::spawn(guard.release()));
    assert_error!(client.lock(KEY).blocking_acquire(), Closed);
}

#[test]
fn a_guard_can_be_given_to_a_task_while_another_runtime_shuts_down() {
    let origin = paused_runtime();
    let client = origin.block_on(connect());
    let [kept, given] = [KEY, TWIN].map(|key| origin.block_on(client.lock(key).acquire()).unwrap());
    let other = paused_runtime().handle().clone();
    let inside = other.enter();
    drop(tokio::spawn(given.release()));
    drop(inside);
    assert!(kept.is_held());
    drop(client.lock(TWIN).blocking_acquire().unwrap());
}

#[test]
fn connecting_needs_a_runtime_with_timers() {
    assert_error!(Client::blocking_connect(URL), Invalid, "is in none");
    assert_error!(Client::builder().connect_lazy(URL), Invalid, "is in none");
    let timeless = Builder::new_current_thread().build().unwrap();
    let outcome = timeless.block_on(Client::connect(URL));
    assert_error!(outcome, Invalid, "enable_time");

    let runtime = paused_runtime();
    let _inside = runtime.enter();
    Client::blocking_connect(URL).unwrap();
    Client::builder().connect_lazy(URL).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_blocking_call_works_unless_it_would_have_to_wait() {
    let client = connect().await;
    let calls = |client: &Client| {
        let simulator = client.simulator().unwrap();
        for kind in EVERY_KIND {
            let lock = kind.lock(client, KEY, TWIN).wait_forever();
            let nested = lock.blocking_run(|_| lock.blocking_run(|held| held.hold_count()));
            assert_eq!(nested.unwrap().unwrap(), 2);

            let guard = lock.blocking_acquire().unwrap();
            let rival = kind.rival(client);
            assert!(rival.blocking_try_acquire().unwrap().is_none());
            assert_error!(rival.blocking_acquire(), Invalid, "clock=tokio");
            assert_error!(rival.blocking_run(|_| ()), Invalid, "clock=tokio");
            let attempt = rival.wait(ZERO).blocking_run(|_| ());
            assert_eq!(attempt.unwrap_err().kind(), ErrorKind::Busy);

            simulator.set_unavailable(true);
            assert_error!(guard.blocking_release(), Invalid, "clock=tokio");
            simulator.set_unavailable(false);
            for name in [KEY, TWIN] {
                simulator.lose(name);
            }
        }
    };
    calls(&client);
    sleep(MINUTE).await;
    elsewhere(|| calls(&client));
    sleep(MINUTE).await;
    let clone = client.clone();
    spawn_blocking(move || calls(&clone)).await.unwrap();

    let guard = take(&client.lock(KEY)).await;
    client.blocking_close(HOUR);
    assert_error!(client.lock(TWIN).blocking_acquire(), Closed);
    assert_eq!(timed(guard.lost()).await.1, HOUR);
}
