//! Sorting Redis's errors into those that may pass and those that won't.

use redis::{ErrorKind, RedisError};

use crate::store::{Fault, Severity};

/// What a server says while it cannot serve for now. Redis 6.2 buries the code in a longer text.
const PASSING: [&str; 13] = [
    "LOADING",
    "BUSY",
    "TRYAGAIN",
    "CLUSTERDOWN",
    "MASTERDOWN",
    "READONLY",
    "OOM",
    "MISCONF",
    "NOREPLICAS",
    "UNBLOCKED",
    "max number of clients",
    "non local key",
    "cluster is down",
];

fn severity(text: &str) -> Severity {
    // An ACL error quotes the user's own key, which may contain anything.
    if !text.starts_with("NOPERM") && PASSING.iter().any(|sign| text.contains(sign)) {
        Severity::Passing
    } else {
        Severity::Rejected
    }
}

/// An error that one request met inside the script, perhaps after some of its writes.
pub(super) fn in_script(text: &str) -> Fault {
    Fault::new(severity(text), text).after_sending()
}

pub(super) fn garbled() -> Fault {
    Fault::new(
        Severity::Rejected,
        "the reply is not one that the lock scripts give; is this a Redis server?",
    )
    .after_sending()
}

/// An error of a whole command, or of connecting, at the server `at`.
pub(crate) fn of(error: &RedisError, at: &str) -> Fault {
    let Some(code) = error.code() else {
        let severity = match error.kind() {
            ErrorKind::InvalidClientConfig => Severity::Invalid,
            ErrorKind::AuthenticationFailed => Severity::Rejected,
            // The Cluster client reports every failure to connect as I/O, with the cause as text.
            _ if is_refusal(&error.to_string()) => Severity::Rejected,
            _ => Severity::Passing,
        };
        return Fault::new(
            severity,
            format_args!("{at}: {}", without_arguments(&error.to_string())),
        )
        .after_sending();
    };
    // The error of a pipeline has no detail of its own.
    let text = error.detail().map_or_else(
        || format!("{code} {error}"),
        |detail| format!("{code} {detail}"),
    );
    let text = without_arguments(&text);
    let (severity, advice) = match code {
        "CROSSSLOT" => (
            Severity::Rejected,
            "; the server is sharded: use a redis+cluster:// URL, or `sharded_endpoint()` behind a proxy",
        ),
        "MOVED" | "ASK" => (
            Severity::Rejected,
            "; the server is a Cluster node: use a redis+cluster:// URL",
        ),
        "NOAUTH" | "WRONGPASS" => (
            Severity::Rejected,
            "; check the user and password in the URL",
        ),
        _ if text.contains("unknown command") && text.contains("EVAL") => (
            Severity::Rejected,
            "; if this is a sentinel, use a redis+sentinel:// URL",
        ),
        _ => (severity(text), ""),
    };
    let fault = Fault::new(severity, format_args!("{at}: {text}{advice}"));
    // A script that fails midway says where. Any other error is a refusal to start it.
    if text.contains("user_script") {
        fault.after_sending()
    } else {
        fault
    }
}

fn is_refusal(text: &str) -> bool {
    let signs = [
        "NOAUTH",
        "WRONGPASS",
        "NoPerm",
        "authentication failed",
        "cluster support disabled",
        "switch database",
        "certificate",
        "Certificate",
    ];
    signs.iter().any(|sign| text.contains(sign))
}

/// An "unknown command" error repeats the arguments, and those of AUTH are the password.
fn without_arguments(text: &str) -> &str {
    text.split(", with args beginning with")
        .next()
        .unwrap_or(text)
}
