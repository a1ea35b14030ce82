//! Programs to start and watch, and ways to look into what they store.

mod program;
mod service;

use std::path::Path;
use std::time::Duration;

use private_redis::PrivateRedis;
use redis::FromRedisValue;
use rusqlite::Connection;

pub use lock_tests::{signal, wait_for, wait_until};
pub use program::{Finished, Program, Running, is_alive};
pub use service::{Service, assert_refusal, request};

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
