//! What the memory store keeps, which no call of a client shows.

use crate::api::Client;

#[tokio::test]
async fn the_memory_store_forgets_a_released_key() {
    let client = Client::connect("memory://").await.unwrap();
    let memory = client.driver.store.memory().unwrap();
    let guard = client.lock("x").acquire().await.unwrap();
    assert!(!memory.is_empty_at(client.driver.now()));
    guard.release().await.unwrap();
    assert!(memory.is_empty_at(client.driver.now()));
}
