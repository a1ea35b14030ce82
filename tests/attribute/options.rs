//! Each option reaches the lock.

use std::future::pending;
use std::time::{Duration, Instant};

use lock_core::{Error, LockKind, distributed_lock};
use lock_tests::{await_waiters, eventually};

use crate::world::{Seen, connect, on_redis, rival_holds, server, taken, time_left};

#[tokio::test]
async fn wait_overrides_the_clients_wait() {
    #[distributed_lock(key = "job", wait = "1s 200ms")]
    async fn timed() -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = "job", wait = "forever")]
    async fn patient() -> Seen {
        Ok(taken())
    }

    on_redis(async {
        let impatient = lock_core::Client::builder().wait(Duration::ZERO);
        let impatient = impatient.connect(&server().url()).await.unwrap();
        let rival = rival_holds("job").await;
        let release = async {
            await_waiters(&connect().await, "job", 1).await;
            rival.release().await.unwrap();
        };
        let (seen, ()) = tokio::join!(impatient.with_default(patient()), release);
        assert_eq!(seen.unwrap(), ["job"]);

        let _rival = rival_holds("job").await;
        let start = Instant::now();
        let refused = impatient.with_default(timed()).await;
        assert!(matches!(refused, Err(Error::Busy { .. })));
        assert!(start.elapsed() >= Duration::from_millis(1200));
    })
    .await;
}

#[tokio::test]
async fn lease_sets_the_expiry() {
    #[distributed_lock(key = "job", lease = "2h")]
    async fn locked() -> Result<Duration, Error> {
        Ok(time_left("job"))
    }

    on_redis(async { assert!((3600..=7200).contains(&locked().await.unwrap().as_secs())) }).await;
}

#[tokio::test]
async fn a_lease_is_renewed_unless_renew_is_false() {
    #[distributed_lock(key = "renewed", lease = "2s")]
    async fn renewed() -> Seen {
        let fixed = fixed().await;
        assert!(matches!(fixed, Err(Error::Lost { .. })), "{fixed:?}");
        eventually("only the renewed key is left", || taken().len() == 1).await;
        Ok(taken())
    }

    #[distributed_lock(key = "fixed", lease = "3s", renew = false)]
    async fn fixed() -> Seen {
        pending().await
    }

    on_redis(async { assert_eq!(renewed().await.unwrap(), ["renewed"]) }).await;
}

#[tokio::test]
async fn max_hold_cancels_the_body() {
    #[distributed_lock(key = "job", max_hold = "1500ms", on_lost = "cancel")]
    async fn locked() -> Seen {
        pending().await
    }

    on_redis(async {
        let Err(Error::Lost { body_finished, .. }) = locked().await else {
            panic!("the hold was not lost");
        };
        assert!(!body_finished);
    })
    .await;
}

#[tokio::test]
async fn on_lost_finish_lets_the_body_end() {
    #[distributed_lock(key = "job", max_hold = "1500ms", on_lost = "finish", bind = held)]
    async fn locked() -> Result<bool, Error> {
        held.lost().await;
        tokio::task::yield_now().await;
        Ok(held.is_held())
    }

    on_redis(async { assert!(!locked().await.unwrap()) }).await;
}

#[tokio::test]
async fn min_hold_keeps_the_key_after_the_return() {
    #[distributed_lock(key = "job", min_hold = "2h", wait = "0s")]
    async fn locked() -> Seen {
        Ok(taken())
    }

    on_redis(async {
        assert_eq!(locked().await.unwrap(), ["job"]);
        assert!(time_left("job").as_secs() > 3600);
        assert!(matches!(locked().await, Err(Error::Busy { .. })));
    })
    .await;
}

#[tokio::test]
async fn weight_takes_that_many_permits() {
    #[distributed_lock(key = "job", permits = 5, weight = cores)]
    async fn taken(cores: u32) -> Result<u32, Error> {
        Ok(connect().await.inspect("job").await?.unwrap().holders)
    }

    #[distributed_lock(key = "job", permits = 5, weight = 3)]
    async fn nested(cores: u32) -> Result<u32, Error> {
        taken(cores).await
    }

    on_redis(async {
        assert!(matches!(taken(4).await, Ok(4)));
        assert!(matches!(nested(2).await, Ok(3)));
        assert!(matches!(nested(4).await, Err(Error::Invalid { .. })));
    })
    .await;
}

#[tokio::test]
async fn shared_and_permits_choose_the_kind() {
    async fn kind() -> Result<LockKind, Error> {
        Ok(connect().await.inspect("job").await?.unwrap().kind)
    }

    #[distributed_lock(key = "job", shared)]
    async fn reader() -> Result<LockKind, Error> {
        kind().await
    }

    #[distributed_lock(key = "job", shared = false)]
    async fn writer() -> Result<LockKind, Error> {
        kind().await
    }

    #[distributed_lock(key = "job", permits = 5)]
    async fn counted() -> Result<LockKind, Error> {
        kind().await
    }

    on_redis(async {
        assert!(matches!(reader().await, Ok(LockKind::Shared)));
        assert!(matches!(writer().await, Ok(LockKind::Exclusive)));
        assert!(matches!(counted().await, Ok(LockKind::Permits(5))));
    })
    .await;
}

#[tokio::test]
async fn fair_calls_each_queue_in_redis() {
    #[distributed_lock(key = "job", fair, wait = "forever")]
    async fn locked() -> Seen {
        Ok(taken())
    }

    on_redis(async {
        let rival = rival_holds("job").await;
        let release = async {
            await_waiters(&connect().await, "job", 2).await;
            rival.release().await.unwrap();
        };
        let (first, second, ()) = tokio::join!(locked(), locked(), release);
        assert_eq!([first.unwrap(), second.unwrap()], [["job"], ["job"]]);
    })
    .await;
}
