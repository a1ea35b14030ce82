use axum::body::{Body, to_bytes};
use axum::routing::get;
use futures_util::stream;

use crate::support::*;

recipe!("axum_middleware");

#[tokio::test(start_paused = true)]
async fn only_requests_for_one_account_wait_for_each_other() {
    let routes = Router::new()
        .route("/{account}", get(|| sleep(SECOND)))
        .route("/{account}/cards/{card}", get(|| sleep(SECOND)));
    let app = one_at_a_time(routes, on_tokio_clock().await);
    let start = Instant::now();
    let answered_after = async |path| {
        assert_eq!(call(&app, path).await.status(), StatusCode::OK);
        start.elapsed().as_secs()
    };
    let times = join_all(["/7", "/007", "/7/cards/1", "/8"].map(answered_after)).await;
    assert_eq!(times, [1, 2, 3, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_request_without_the_lock_never_reaches_its_handler() {
    async fn handler() {
        panic!("it ran without the lock");
    }
    let locks = on_tokio_clock().await;
    let simulator = locks.simulator().unwrap();
    let app = one_at_a_time(Router::new().route("/{account}", get(handler)), locks);
    simulator.set_busy("account:7", true);
    assert_eq!(call(&app, "/7").await.status(), 409);
    simulator.set_unavailable(true);
    assert_eq!(call(&app, "/8").await.status(), 500);
}

#[tokio::test(start_paused = true)]
async fn a_handler_re_enters_but_its_streamed_body_is_outside() {
    #[distributed_lock(key = "account:7", client = locks, bind = held, on_error = |_| Body::empty())]
    async fn handler(State(locks): State<Client>) -> Body {
        let inside = held.hold_count();
        let chunk = async move { anyhow::Ok(format!("{inside} guards, then {}", held.is_held())) };
        Body::from_stream(stream::once(chunk))
    }
    let locks = on_tokio_clock().await;
    let routes = Router::new().route("/{account}", get(handler));
    let app = one_at_a_time(routes.with_state(locks.clone()), locks);
    let body = call(&app, "/7").await.into_body();
    assert_eq!(to_bytes(body, 100).await.unwrap(), "2 guards, then false");
}
