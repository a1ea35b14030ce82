//! When a caller sends its request itself, and when it leaves that to the driver.

use std::cell::Cell;
use std::{panic, thread};

use lock_tests::PATIENCE;

use crate::prelude::*;

cases!(PLAIN, IDLE =>
    by_default_dense_traffic_goes_there_and_idleness_closes_it,
    a_short_lease_stays_off_it,
    a_cancelled_request_does_not_wait_for_the_drivers_tick,
    switched_off_it_spares_the_panic_hook_on_a_runtime_without_io,
);

/// The driver's and the subscriber's.
const USUAL_CONNECTIONS: usize = 2;
const TICK: Duration = Duration::from_millis(25);

async fn by_default_dense_traffic_goes_there_and_idleness_closes_it(rig: Rig) {
    let proxy = rig.proxy();
    eventually("the client has subscribed", || proxy.subscribers() == 1).await;
    rig.lock().run(async |_| ()).await.unwrap();
    assert_eq!(proxy.open_connections(), USUAL_CONNECTIONS);
    assert_eq!(proxy.direct_calls(), 0);

    rig.reach_direct_socket().await;
    assert!(proxy.total_connections() > USUAL_CONNECTIONS as u64);
    promptly(eventually("the direct socket closes", || {
        proxy.open_connections() == USUAL_CONNECTIONS
    }))
    .await;
}

async fn a_short_lease_stays_off_it(rig: Rig) {
    // Held by another, so that no release follows, which may go either way.
    let _holder = take(&rig.rival()).await;
    // `min_hold` lengthens the key's expiry, but not the time in which the grant must be read.
    let short = rig.lock().lease(TICK * 2).min_hold(MINUTE);
    eventually_async("the socket stays open through an attempt", async || {
        rig.reach_direct_socket().await;
        let (direct, connections) = (rig.proxy().direct_calls(), rig.proxy().total_connections());
        assert_busy(&short).await;
        assert_eq!(rig.proxy().direct_calls(), direct);
        assert_busy(&rig.lock()).await;
        rig.proxy().direct_calls() > direct && rig.proxy().total_connections() == connections
    })
    .await;
}

/// Were each reply left for a tick, six in a row would take five, however fast the machine.
async fn a_cancelled_request_does_not_wait_for_the_drivers_tick(rig: Rig) {
    let (lock, mut starts) = (rig.lock(), Vec::new());
    eventually_async("six cancelled waits pass within four ticks", async || {
        rig.reach_direct_socket().await;
        for _ in 0..20 {
            let (start, before) = (Instant::now(), rig.proxy().direct_calls());
            let was_cancelled = poll_once(Box::pin(lock.acquire())).await.is_none();
            lock.run(async |_| ()).await.unwrap();
            // The second is the release.
            if was_cancelled && rig.proxy().direct_calls() >= before + 2 {
                starts.push(start);
            }
            let sixth_last = starts.iter().nth_back(5);
            if sixth_last.is_some_and(|start| start.elapsed() < TICK * 4) {
                return true;
            }
        }
        false
    })
    .await;
}

thread_local! {
    /// How many of this thread's panics the hook has seen.
    static PANICS: Cell<u32> = const { Cell::new(0) };
}

async fn panics_in_a_burst(client: &Client) -> u32 {
    burst(client, "burst").await;
    PANICS.take()
}

async fn switched_off_it_spares_the_panic_hook_on_a_runtime_without_io(rig: Rig) {
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANICS.set(PANICS.get() + 1);
        usual_hook(info);
    }));
    let builder = Client::builder().timeout(TIMEOUT).direct_socket(false);
    let switched_off = builder.connect(&rig.server.url()).await.unwrap();
    eventually("both have subscribed", || rig.proxy().subscribers() == 2).await;
    let connections = rig.proxy().total_connections();

    // A client with the default shows that this traffic is dense enough.
    let traffic = async {
        let (start, mut bursts_since_its_panic) = (Instant::now(), None);
        while bursts_since_its_panic < Some(20) {
            assert!(start.elapsed() < PATIENCE, "the default never tries");
            assert_eq!(panics_in_a_burst(&switched_off).await, 0);
            let panics = panics_in_a_burst(&rig.b).await;
            bursts_since_its_panic = match (bursts_since_its_panic, panics) {
                (None, 0) => None,
                (None, 1) => Some(0),
                (Some(bursts), 0) => Some(bursts + 1),
                _ => panic!("the default panics more than once on one runtime"),
            };
        }
    };
    thread::scope(|scope| {
        let mut without_io = tokio::runtime::Builder::new_current_thread();
        scope.spawn(move || without_io.build().unwrap().block_on(traffic));
    });
    assert_eq!(rig.proxy().total_connections(), connections);
}
