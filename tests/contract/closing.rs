//! `Client::closing`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use crate::prelude::*;

contract!(&[Kind::Exclusive] =>
    a_leader_steps_down_within_the_grace_period,
    closing_resolves_for_every_clone_and_stays_resolved,
);

async fn a_leader_steps_down_within_the_grace_period(world: World) {
    let (client, lock) = (world.a.clone(), world.lock());
    let (inside, is_inside) = oneshot::channel();
    let body = async move |held: Held| {
        inside.send(()).unwrap();
        client.closing().await;
        held.is_held()
    };
    let mut leader = tokio::spawn(async move { lock.run(body).await });
    promptly(is_inside).await.unwrap();
    assert_pending(&mut leader).await;
    promptly(world.a.close(Duration::MAX)).await;
    assert!(promptly(leader).await.unwrap().unwrap());
}

async fn closing_resolves_for_every_clone_and_stays_resolved(world: World) {
    let clones = [world.a.clone(), world.a.clone(), world.a.clone()];
    let mut waits = clones.each_ref().map(|clone| Box::pin(clone.closing()));
    world.lock().run(async |_| ()).await.unwrap();
    let stranger = world.connect_with(|builder| builder).await;
    stranger.close(ZERO).await;
    for wait in &mut waits {
        assert!(poll_once(wait).await.is_none());
    }
    let [cancelled, first, second] = waits;
    drop(cancelled);

    let _guard = take(&world.lock()).await;
    assert!(poll_once(world.a.close(MINUTE)).await.is_none());
    for wait in [first, second] {
        assert!(poll_once(wait).await.is_some());
    }
    assert!(poll_once(world.a.closing()).await.is_some());
}

#[test]
fn closing_needs_no_runtime() {
    struct Woken(AtomicBool);
    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }
    let woken = Arc::new(Woken(AtomicBool::new(false)));
    let waker = Waker::from(woken.clone());
    let cx = &mut Context::from_waker(&waker);

    let client = Client::builder().connect_lazy("memory://").unwrap();
    let mut closing = Box::pin(client.closing());
    assert!(closing.as_mut().poll(cx).is_pending());
    runtime().block_on(client.close(ZERO));
    assert!(woken.0.load(SeqCst));
    assert!(closing.as_mut().poll(cx).is_ready());
}
