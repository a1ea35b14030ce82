//! Long chains of locked functions compile under the default recursion limit.

use lock_core::{Client, Error, distributed_lock};

/// Each function calls the next. The last gives its hold count.
macro_rules! chain {
    ($(#[$attribute:meta])* $last:ident) => {
        $(#[$attribute])*
        #[distributed_lock(key = "{name}", bind = held)]
        async fn $last(name: &str) -> Result<u32, Error> {
            tokio::task::yield_now().await;
            Ok(held.hold_count())
        }
    };
    ($(#[$attribute:meta])* $first:ident $next:ident $($rest:ident)*) => {
        #[distributed_lock(key = "{name}")]
        $(#[$attribute])*
        async fn $first(name: &str) -> Result<u32, Error> {
            $next(name).await
        }
        chain!($(#[$attribute])* $next $($rest)*);
    };
}

/// `#[instrument]` alone allows twelve at most.
#[tokio::test]
async fn ten_instrumented_functions_nest_in_a_spawned_task() {
    chain!(#[tracing::instrument] f1 f2 f3 f4 f5 f6 f7 f8 f9 f10);

    let client = Client::connect("memory://").await.unwrap();
    let task = tokio::spawn(async move { client.with_default(f1("job")).await });
    assert_eq!(task.await.unwrap().unwrap(), 10);
}

#[tokio::test]
async fn sixteen_without_instrument_nest_in_a_spawned_task() {
    chain!(f1 f2 f3 f4 f5 f6 f7 f8 f9 f10 f11 f12 f13 f14 f15 f16);

    let client = Client::connect("memory://").await.unwrap();
    let task = tokio::spawn(async move { client.with_default(f1("job")).await });
    assert_eq!(task.await.unwrap().unwrap(), 16);
}
