//! A server for each test, which annotated functions can look at from inside their bodies.

use std::sync::Arc;
use std::time::Duration;

use lock_core::{Client, Error, Guard};
use lock_tests::{Server, soon};

/// The names that were taken in Redis while a body ran.
pub type Seen = Result<Vec<String>, Error>;

tokio::task_local! {
    static SERVER: Arc<Server>;
}

/// Runs `test` with a new server, and a client of it as the default.
pub async fn on_redis(test: impl Future<Output = ()>) {
    let test = async { connect().await.with_default(Box::pin(test)).await };
    SERVER
        .scope(Arc::new(Server::start()), soon("the test ends", test))
        .await;
}

pub fn server() -> Arc<Server> {
    SERVER.get()
}

pub async fn connect() -> Client {
    Client::connect(&server().url()).await.unwrap()
}

/// A client whose locks [`taken`] shows as `own:NAME`.
pub async fn own_client() -> Client {
    let builder = Client::builder().prefix("lock:own:");
    builder.connect(&server().url()).await.unwrap()
}

pub async fn rival_holds(name: &str) -> Guard {
    connect().await.lock(name).acquire().await.unwrap()
}

/// The sorted names of the locks in Redis. Helper keys are not UTF-8, and so drop out.
pub fn taken() -> Vec<String> {
    let name = |key: &Vec<u8>| Some(str::from_utf8(key).ok()?.strip_prefix("lock:")?.to_owned());
    server().keys("lock:").iter().filter_map(name).collect()
}

pub fn time_left(name: &str) -> Duration {
    Duration::from_millis(server().query(("PTTL", format!("lock:{name}"))))
}

/// Checks that `call` is `Send`, holds exactly `names` in its body, and frees them.
pub async fn assert_locks(call: impl Future<Output = Seen> + Send, names: &[&str]) {
    assert_eq!(call.await.unwrap(), names);
    assert_eq!(taken(), [""; 0]);
}
