//! Options that are worked out at each call.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use lock_core::{Error, LockKind, distributed_lock};

use crate::world::{Seen, assert_locks, connect, on_redis, rival_holds, taken, time_left};

const HOUR: Duration = Duration::new(3600, 0);

/// The hours that are left of a lock, rounded up.
fn hours_left(name: &str) -> u64 {
    time_left(name).as_secs().div_ceil(3600)
}

async fn kind() -> Result<LockKind, Error> {
    Ok(connect().await.inspect("job").await?.unwrap().kind)
}

#[tokio::test]
async fn each_expression_reaches_its_option() {
    #[distributed_lock(key = "job", wait = wait)]
    async fn waiting(wait: Duration) -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = "job", lease = HOUR * 2, permits = count.try_into().unwrap())]
    async fn counted(count: usize) -> Result<(u64, LockKind), Error> {
        Ok((hours_left("job"), kind().await?))
    }

    #[distributed_lock(key = "limited", max_hold = Duration::from_millis(millis))]
    async fn limited(millis: u64) -> Seen {
        std::future::pending().await
    }

    #[distributed_lock(key = "kept", min_hold = period.into())]
    async fn kept(period: impl Into<Duration>) -> Seen {
        Ok(taken())
    }

    on_redis(async {
        assert!(matches!(counted(3).await, Ok((2, LockKind::Permits(3)))));
        assert!(matches!(limited(200).await, Err(Error::Lost { .. })));
        kept(HOUR * 3).await.unwrap();
        assert_eq!(hours_left("kept"), 3);

        let _rival = rival_holds("job").await;
        let (start, wait) = (Instant::now(), Duration::from_millis(300));
        assert!(matches!(waiting(wait).await, Err(Error::Busy { .. })));
        assert!((wait..Duration::from_secs(25)).contains(&start.elapsed()));
    })
    .await;
}

#[tokio::test]
async fn a_value_out_of_range_stops_the_call() {
    #[distributed_lock(key = "job", lease = lease, permits = permits)]
    async fn locked(lease: Duration, permits: u32) -> Seen {
        Ok(taken())
    }

    on_redis(async {
        for outcome in [locked(Duration::ZERO, 1).await, locked(HOUR, 0).await] {
            assert!(matches!(outcome, Err(Error::Invalid { .. })), "{outcome:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn an_expression_may_lock_a_mutex_await_or_fail() {
    #[distributed_lock(
        key = "job",
        wait = *setting.try_lock().unwrap(),
        lease = *setting.try_lock().unwrap(),
        permits = async { permits.ok_or_else(|| anyhow::anyhow!("no limit")) }.await?,
    )]
    async fn locked(setting: &Mutex<Duration>, permits: Option<u32>) -> anyhow::Result<u64> {
        Ok(hours_left("job"))
    }

    fn send<F: Send>(call: F) -> F {
        call
    }

    let setting = Mutex::new(HOUR);
    on_redis(async {
        assert_eq!(send(locked(&setting, Some(2))).await.unwrap(), 1);
        let error = locked(&setting, None).await.unwrap_err();
        assert_eq!(error.to_string(), "no limit");
    })
    .await;
}

#[tokio::test]
async fn self_can_be_read_in_a_method_and_under_async_trait() {
    struct Job {
        lease: Duration,
    }

    impl Job {
        #[distributed_lock(key = "job", lease = self.lease)]
        async fn consume(self) -> Result<u64, Error> {
            std::hint::black_box(self);
            Ok(hours_left("job"))
        }

        fn next_lease(&mut self) -> Duration {
            self.lease += HOUR;
            self.lease
        }
    }

    #[async_trait]
    trait Run {
        async fn run(&mut self) -> Result<u64, Error>;
    }

    #[async_trait]
    impl Run for Job {
        #[distributed_lock(key = "job", wait = self.lease, lease = self.next_lease())]
        async fn run(&mut self) -> Result<u64, Error> {
            Ok(hours_left("job"))
        }
    }

    on_redis(async {
        let mut job = Job { lease: HOUR };
        assert_eq!(job.run().await.unwrap(), 2);
        assert_eq!(job.run().await.unwrap(), 3);
        assert_eq!(job.consume().await.unwrap(), 3);
    })
    .await;
}

#[tokio::test]
async fn a_macro_rules_fragment_keeps_its_precedence() {
    macro_rules! locked {
        ($lease:expr, $permits:expr, $busy:expr, $recover:expr) => {
            #[distributed_lock(key = "job", lease = $lease * 2, permits = $permits, on_busy = $busy, on_error = $recover)]
            async fn locked() -> Option<(u64, LockKind)> {
                Some((hours_left("job"), kind().await.ok()?))
            }
        };
    }
    locked!(HOUR + HOUR, 1 + 2, None, |_| None);

    on_redis(async { assert!(matches!(locked().await, Some((4, LockKind::Permits(3))))) }).await;
}

#[tokio::test]
async fn a_fragment_keeps_its_precedence_in_a_key_too() {
    macro_rules! locked {
        ($sum:expr, $twice:expr) => {
            #[distributed_lock(key = $sum % 4)]
            async fn one() -> Seen {
                Ok(taken())
            }

            #[distributed_lock(keys = std::iter::once($twice($sum * 2)))]
            async fn several() -> Seen {
                Ok(taken())
            }
        };
    }
    locked!(3 + 2, |number| number + number);

    on_redis(async {
        assert_locks(one(), &["1"]).await;
        assert_locks(several(), &["20"]).await;
    })
    .await;
}

#[tokio::test]
async fn expressions_are_evaluated_once_and_in_a_fixed_order() {
    fn note<T>(log: &Mutex<Vec<&'static str>>, name: &'static str, value: T) -> T {
        log.lock().unwrap().push(name);
        value
    }

    #[distributed_lock(
        client = note(log, "client", connect()).await,
        permits = note(log, "permits", 2),
        min_hold = note(log, "min_hold", Duration::ZERO),
        max_hold = note(log, "max_hold", HOUR),
        lease = note(log, "lease", HOUR),
        wait = note(log, "wait", HOUR),
        key = note(log, "key", "job"),
        on_busy = note(log, "on_busy", Ok(vec![])),
        on_error = note(log, "on_error", Err),
    )]
    async fn locked(log: &Mutex<Vec<&'static str>>) -> Seen {
        Ok(taken())
    }

    let log = Mutex::default();
    on_redis(assert_locks(locked(&log), &["job"])).await;
    let order = log.into_inner().unwrap().join(" ");
    assert_eq!(order, "key wait lease max_hold min_hold permits client");
}

#[tokio::test]
async fn crate_names_the_library_by_another_path() {
    mod platform {
        pub mod locks {
            pub use lock_core::*;

            /// Shows that the expansion came this way.
            pub enum OnLost {}
            impl OnLost {
                #[expect(non_upper_case_globals)]
                pub const Cancel: lock_core::OnLost = lock_core::OnLost::Finish;
            }
        }
    }

    #[distributed_lock(key = "job", crate = platform::locks, wait = HOUR, on_busy = Ok(vec![]))]
    async fn locked() -> Seen {
        Ok(taken())
    }

    #[distributed_lock(
        key = "job", crate = platform::locks, max_hold = "1s", on_lost = "cancel", bind = held
    )]
    async fn outlasting() -> Result<(), Error> {
        held.lost().await;
        Ok(())
    }

    on_redis(async {
        assert_locks(locked(), &["job"]).await;
        outlasting().await.unwrap();
    })
    .await;
}
