//! A `serve` process, and requests to it.

use std::net::SocketAddr;

use axum::http::Method;
use lock_examples::http::Connection;
use serde_json::Value;

use super::{Finished, Program, Running, wait_for};

pub struct Service {
    pub process: Running,
    pub address: SocketAddr,
}

impl Service {
    pub fn start(program: Program) -> Self {
        let mut process = program.args(["--listen", "127.0.0.1:0"]).start();
        let address = wait_for("the service to listen", || {
            assert!(!process.has_ended(), "{:#?}", process.finish());
            let stdout = process.stdout();
            let line = stdout
                .strip_prefix("listening on http://")?
                .strip_suffix('\n')?;
            Some(line.parse().unwrap())
        });
        Self { process, address }
    }

    pub fn get(&self, path: &str) -> (u16, Value) {
        request(self.address, Method::GET, path, "").unwrap()
    }

    pub fn post(&self, path: &str, body: impl ToString) -> (u16, Value) {
        request(self.address, Method::POST, path, &body.to_string()).unwrap()
    }

    pub fn stop(mut self) -> Finished {
        self.process.signal("TERM");
        self.process.finish()
    }
}

pub fn request(
    address: SocketAddr,
    method: Method,
    path: &str,
    body: &str,
) -> anyhow::Result<(u16, Value)> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let mut connection = Connection::open(address).await?;
        let (status, answer) = connection.send(method, path, body.to_owned()).await?;
        Ok((status.as_u16(), answer))
    })
}

/// Checks an answer's status and its `error` code, and that it has a message for people.
#[track_caller]
pub fn assert_refusal((status, body): &(u16, Value), expected_status: u16, code: &str) {
    assert_eq!(
        (*status, body["error"].as_str()),
        (expected_status, Some(code)),
        "{body}"
    );
    assert!(body["message"].is_string(), "{body}");
}
