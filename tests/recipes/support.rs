//! What several recipes' tests need.

pub use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
pub use std::sync::{Arc, Mutex};
pub use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use axum::{Router, response::Response};
pub use futures_util::future::join_all;
use lock_core::Client;
pub use lock_tests::{Server, eventually, eventually_async, promptly};
use tokio::io::AsyncWriteExt;
pub use tokio::net::{TcpListener, TcpStream};
pub use tokio::sync::Notify;
pub use tokio::time::{Instant, sleep};
use tower::ServiceExt;

pub const SECOND: Duration = Duration::from_secs(1);

pub async fn on_tokio_clock() -> Client {
    Client::connect("memory://?clock=tokio").await.unwrap()
}

pub async fn is_taken(locks: &Client, key: &str) -> bool {
    locks.inspect(key).await.unwrap().is_some()
}

/// A request that needs no socket, and so works with paused time.
pub async fn call(app: &Router, path: &str) -> Response {
    let request = Request::get(path).body(Body::empty()).unwrap();
    app.clone().oneshot(request).await.unwrap()
}

/// A listener, and a connection on which a request for `/` waits for it.
pub async fn listener_with_request() -> (TcpListener, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let mut caller = TcpStream::connect(address).await.unwrap();
    let request = b"GET / HTTP/1.1\r\nHost: shop\r\n\r\n";
    caller.write_all(request).await.unwrap();
    (listener, caller)
}
