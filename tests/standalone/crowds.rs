//! So many single attempts at one key that taking turns on the link would outlast the `timeout`.

use futures_util::future::maybe_done;
use lock_tests::Aftermath;

use crate::prelude::*;

cases!(&[Kind::Exclusive, Kind::Shared, Kind::Permits], IDLE =>
    every_attempt_at_a_held_key_is_busy,
    a_free_key_admits_as_many_as_it_has_room_for,
    a_release_goes_before_the_attempts,
);

const ATTEMPTS: usize = 20_000;
const LATENCY: Duration = Duration::from_millis(150);

/// The rig's lock on a slow link, whose `timeout` lasts for 400 round trips. Both are long, so that
/// it is not the machine's speed that decides.
async fn distant_lock(rig: &Rig) -> Lock {
    let builder = Client::builder().timeout(LATENCY * 400).lease(MINUTE * 5);
    let client = builder.connect(&rig.server.url()).await.unwrap();
    rig.proxy().delay_replies(LATENCY);
    rig.kind.lock(&client, KEY, TWIN)
}

/// Starts every attempt. The future gives the guards, once all the others were told "busy".
async fn start_attempts(lock: &Lock) -> impl Future<Output = Vec<Guard>> {
    let attempts = (0..ATTEMPTS).map(|_| Box::pin(maybe_done(lock.try_acquire())));
    let mut attempts = Vec::from_iter(attempts);
    for attempt in &mut attempts {
        poll_once(attempt).await;
    }
    async {
        let (mut guards, mut errors) = (Vec::new(), Vec::new());
        for mut attempt in attempts {
            attempt.as_mut().await;
            match attempt.as_mut().take_output().unwrap() {
                Ok(guard) => guards.extend(guard),
                Err(error) => errors.push(error),
            }
        }
        assert!(errors.is_empty(), "{} times {}", errors.len(), errors[0]);
        guards
    }
}

async fn admitted(rig: &Rig) -> usize {
    let lock = distant_lock(rig).await;
    let guards = start_attempts(&lock).await.await;
    if rig.kind == Kind::Exclusive {
        assert_few(rig.proxy().count("acquire"));
    }
    rig.proxy().heal();
    guards.len()
}

#[track_caller]
fn assert_few(sent: u64) {
    assert!(sent < ATTEMPTS as u64 / 10, "{sent} attempts were sent");
}

async fn every_attempt_at_a_held_key_is_busy(rig: Rig) {
    let _holder = take(&rig.rival()).await;
    assert_eq!(admitted(&rig).await, 0);
}

async fn a_free_key_admits_as_many_as_it_has_room_for(rig: Rig) {
    let room = if rig.kind == Kind::Shared {
        ATTEMPTS
    } else {
        1
    };
    assert_eq!(admitted(&rig).await, room);
}

async fn a_release_goes_before_the_attempts(rig: Rig) {
    let lock = distant_lock(&rig).await;
    let holder = take(&lock).await;
    let trap = rig.proxy().swallow_request("release", Aftermath::Silence);
    let attempts = start_attempts(&lock).await;
    drop(holder);
    let before = rig.proxy().count("acquire");
    trap.sprung().await;
    assert_few(rig.proxy().count("acquire") - before);
    drop(attempts);
    rig.proxy().heal();
}
