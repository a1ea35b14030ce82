//! Dense traffic, however slow the machine.
//!
//! The direct socket opens after many requests within a second, which a busy machine can't send one
//! after the other. But a request counts from when it is made. A waker runs on the driver's thread,
//! so the acquires that it starts and drops all count, and none is sent.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use futures_util::FutureExt;
use lock_core::{Client, Lock};

struct Burst {
    lock: Lock,
    task: Waker,
}

impl Wake for Burst {
    fn wake(self: Arc<Self>) {
        let mut acquires = Vec::from_iter((0..40).map(|_| Box::pin(self.lock.acquire())));
        for acquire in &mut acquires {
            drop(acquire.now_or_never());
        }
        drop(acquires);
        self.task.wake_by_ref();
    }
}

/// Takes and releases a lock, with a burst in between unless the grant needs no wake-up.
pub async fn burst(client: &Client) {
    let trigger = client.lock("trigger");
    let mut acquire = pin!(trigger.acquire());
    let granted = poll_fn(|context| {
        let (lock, task) = (client.lock("burst"), context.waker().clone());
        let waker = Waker::from(Arc::new(Burst { lock, task }));
        acquire.as_mut().poll(&mut Context::from_waker(&waker))
    });
    granted.await.unwrap().release().await.unwrap();
}
