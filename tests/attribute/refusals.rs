//! The body never starts without the lock, and the lock never outlives the body.

use std::future::pending;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use lock_core::{Error, distributed_lock};
use lock_tests::eventually;

use crate::world::{connect, on_redis, rival_holds, server, taken};

#[distributed_lock(key = "{name}", wait = "0s")]
async fn must_not_start(name: &str) -> Result<(), Error> {
    panic!("the body started without the lock");
}

#[distributed_lock(keys = names, wait = "0s")]
async fn must_not_start_with_all(names: &[&str]) -> Result<(), Error> {
    panic!("the body started without the locks");
}

#[tokio::test]
async fn with_no_default_client_the_error_says_how_to_set_one() {
    let error = must_not_start("job").await.unwrap_err();
    assert!(matches!(error, Error::Invalid { .. }));
    assert!(error.to_string().contains("set_global_default"), "{error}");
}

#[tokio::test]
async fn a_busy_key_stops_the_call() {
    on_redis(async {
        let _rival = rival_holds("b").await;
        let one = must_not_start("b").await;
        assert!(matches!(one, Err(Error::Busy { key, .. }) if key == "b"));
        let all = must_not_start_with_all(&["a", "b", "c"]).await;
        assert!(matches!(all, Err(Error::Busy { key, .. }) if key == "b"));
        eventually("only the rival's key is left", || taken() == ["b"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_bad_name_stops_the_call() {
    on_redis(async {
        for outcome in [
            must_not_start("").await,
            must_not_start(&"x".repeat(4097)).await,
            must_not_start_with_all(&[]).await,
            must_not_start_with_all(&["a", ""]).await,
        ] {
            assert!(matches!(outcome, Err(Error::Invalid { .. })), "{outcome:?}");
        }
        assert_eq!(taken(), [""; 0]);
    })
    .await;
}

#[tokio::test]
async fn a_closed_client_or_a_dead_server_stops_the_call() {
    on_redis(async {
        let closed = connect().await;
        closed.close(std::time::Duration::ZERO).await;
        let outcome = closed.with_default(must_not_start("job")).await;
        assert!(matches!(outcome, Err(Error::Closed { .. })));

        server().kill();
        let outcome = must_not_start("job").await;
        assert!(matches!(outcome, Err(Error::Unavailable { .. })));
    })
    .await;
}

#[tokio::test]
async fn a_panic_or_a_dropped_call_releases() {
    #[distributed_lock(key = "job", lease = "1h")]
    async fn locked(body: impl Future<Output = ()>) -> Result<(), Error> {
        body.await;
        Ok(())
    }

    on_redis(async {
        let panicking = locked(async { panic!("in the body") });
        assert!(AssertUnwindSafe(panicking).catch_unwind().await.is_err());
        eventually("the panic frees the key", || taken().is_empty()).await;

        tokio::select! {
            outcome = locked(pending()) => panic!("the call ended: {outcome:?}"),
            () = eventually("the key is taken", || taken() == ["job"]) => {}
        }
        eventually("the drop frees the key", || taken().is_empty()).await;
    })
    .await;
}
