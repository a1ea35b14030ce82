use crate::support::*;

recipe!("health_endpoint");

#[tokio::test]
async fn it_is_ready_only_while_redis_can_take_a_lock() {
    let server = Server::start();
    server.kill();
    let app = app(&server.url()).unwrap();
    let status = async || call(&app, "/ready").await.status();
    assert_eq!(status().await, 503);

    server.restart_empty();
    eventually_async("it is ready", async || status().await == 200).await;

    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(status().await, 503);
}
