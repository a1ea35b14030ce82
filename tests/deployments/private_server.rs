//! The server that examples and tests start for themselves.

use std::net::TcpListener;
use std::path::PathBuf;

use lock_tests::{Child, wait_until};
use private_redis::PrivateRedis;

use crate::support::child;

fn is_free(port: u16) -> bool {
    TcpListener::bind(("127.0.0.1", port)).is_ok()
}

#[test]
fn ends_when_dropped() {
    let server = PrivateRedis::start().unwrap();
    let (port, dir) = (server.port(), server.dir().to_owned());
    assert!(!is_free(port));
    drop(server);
    assert!(!dir.exists());
    wait_until("the port is free", || is_free(port));
}

#[test]
fn ends_with_a_parent_that_runs_no_destructor() {
    for signal in ["KILL", "TERM"] {
        let mut parent = Child::start(&mut child(&["serve"]));
        let port = parent.line().parse().unwrap();
        let dir = PathBuf::from(parent.line());
        assert!(!is_free(port) && dir.exists());
        parent.signal(signal);
        wait_until("the server is gone", || is_free(port) && !dir.exists());
    }
}

#[test]
fn says_how_to_install_a_missing_server() {
    let mut command = child(&["serve"]);
    let output = command
        .env("PATH", "")
        .env_remove("REDIS_SERVER")
        .output()
        .unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("apt install redis-server"));
}

#[test]
fn reports_why_the_server_did_not_start() {
    let error = PrivateRedis::start_with(&["--no-such-setting", "1"]).unwrap_err();
    assert!(error.to_string().contains("no-such-setting"), "{error}");
}
