//! Telling a wake-up by a notice from one by a poll.

use std::time::{Duration, Instant};

use lock_core::Lock;

use crate::soon;

/// A waiter for a key with a long TTL asks again no sooner than this after it began.
const FIRST_POLL: Duration = Duration::from_secs(1);
/// Lets the waiter subscribe, and make the attempt that follows.
const SETTLING: Duration = Duration::from_millis(500);
const PROOFS: u32 = 3;

/// Shows that a waiter for `lock` hears of a release, by its getting in before its first poll.
/// A round that a busy machine has slowed down proves nothing, and is played again.
///
/// `occupy` takes the key with a TTL of many seconds, and gives a closure that frees it.
pub async fn assert_woken_by_notice<F: AsyncFnOnce()>(
    lock: &Lock,
    mut occupy: impl AsyncFnMut() -> F,
) {
    soon(&format!("a notice wakes the waiter for {lock:?}"), async {
        let mut proofs = 0;
        while proofs < PROOFS {
            let free = occupy().await;
            let start = Instant::now();
            let wait = async { (lock.acquire().await.unwrap(), start.elapsed()) };
            let ((guard, waited), _) = tokio::join!(wait, async {
                tokio::time::sleep(SETTLING).await;
                free().await
            });
            assert!(waited >= SETTLING, "{lock:?} was granted while occupied");
            guard.release().await.unwrap();
            proofs += u32::from(waited < FIRST_POLL * 9 / 10);
        }
    })
    .await;
}
