//! Programs to start and watch, and ways to look into what they store.

mod program;
mod service;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use private_redis::PrivateRedis;
use redis::FromRedisValue;
use rusqlite::Connection;

pub use program::{Finished, Program, Running, is_alive, signal};
pub use service::{Service, assert_refusal, request};

/// Polls `look` until it finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(180);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

pub fn start_redis() -> PrivateRedis {
    PrivateRedis::start().unwrap()
}

#[track_caller]
pub fn query<T: FromRedisValue>(redis: &PrivateRedis, words: &[&str]) -> T {
    let client = redis::Client::open(redis.url()).unwrap();
    let mut connection = client.get_connection().unwrap();
    redis::cmd(words[0])
        .arg(&words[1..])
        .query(&mut connection)
        .unwrap()
}

/// The keys that match `pattern`, in order.
pub fn keys(redis: &PrivateRedis, pattern: &str) -> Vec<String> {
    let mut keys: Vec<Vec<u8>> = query(redis, &["KEYS", pattern]);
    keys.sort();
    keys.iter()
        .map(|key| String::from_utf8_lossy(key).into_owned())
        .collect()
}

/// A SQLite file that lasts for one test.
pub struct TestDatabase(tempfile::TempDir);

impl TestDatabase {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> String {
        self.0.path().join("my data.db").display().to_string()
    }

    pub fn exists(&self) -> bool {
        Path::new(&self.path()).exists()
    }

    pub fn connect(&self) -> Connection {
        let connection = Connection::open(self.path()).unwrap();
        connection.busy_timeout(Duration::from_secs(60)).unwrap();
        connection
    }

    #[track_caller]
    pub fn number(&self, query: &str) -> i64 {
        self.connect()
            .query_row(query, [], |row| row.get(0))
            .unwrap()
    }
}
