//! Sorting Redis's errors: the final ones, those of an outage, and the unknown rest.
//!
//! Errors are told by their text, not their code: Redis 6.2 buries the code of an error inside a
//! script. The text is read here once, and everything else goes by the [`Fault`] that it gives.

use redis::{FromRedisValue, RedisError, Value};

use crate::protocol::{Fault, Severity, StoreError};

/// Final errors that quote a user's key, which may contain any of the other signs.
const FINAL_WITH_A_KEY: [&str; 2] = ["LOCKCORE ", "NOPERM"];

/// What a server that has become a replica says.
const DEMOTED: [&str; 4] = [
    "READONLY",
    "MASTERDOWN",
    "UNBLOCKED",
    "cannot be used with replica",
];

/// What a server says when it can't serve for now.
const OUTAGE: [&str; 14] = [
    "LOADING",
    "is loading",
    "BUSY",
    "is busy",
    "TRYAGAIN",
    "CLUSTERDOWN",
    "cluster is down",
    "non local key",
    "OOM",
    "MISCONF",
    "NOREPLICAS",
    "max number of clients",
    "Exceeded limit of IAM Authentication requests",
    UNAVAILABLE,
];
/// ElastiCache says it of itself and of IAM, and does not say whether the command has run.
const UNAVAILABLE: &str = "service is not available";

/// What no retry can mend, in lower case.
const FINAL: [(&str, Fault); 27] = [
    ("noauth", Fault::NoLogin),
    ("wrongpass", Fault::WrongLogin),
    ("invalid password", Fault::WrongLogin),
    ("without any password configured", Fault::NeedlessLogin),
    ("no password is set", Fault::NeedlessLogin),
    ("running in protected mode", Fault::Other),
    ("no permissions", Fault::Other),
    ("the user executing the script", Fault::Other),
    ("acl failure", Fault::Other),
    ("crossslot", Fault::CrossSlot),
    ("in same slot", Fault::CrossSlot),
    ("bad lua script for redis cluster", Fault::ScriptCheck),
    ("unsupported command", Fault::UnknownCommand),
    ("cluster support disabled", Fault::Other),
    ("db index", Fault::Other),
    ("not allowed from script", Fault::Other),
    ("not allowed in cluster mode", Fault::Other),
    ("unknown command 'eval", Fault::NoScripts),
    ("unknown command `eval", Fault::NoScripts),
    ("unknown command", Fault::UnknownCommand),
    ("unknown subcommand", Fault::Other),
    ("unknown redis command", Fault::Other),
    ("wrong number of arg", Fault::ArgumentCount),
    ("no such master", Fault::UnknownService),
    ("wrongtype", Fault::Other),
    ("error compiling script", Fault::Other),
    ("script attempted to", Fault::Other),
];
const SHARDED: &str = "the server is sharded: use a redis+cluster:// URL, or behind a proxy \
    `sharded_endpoint()` (lockctl: --sharded-endpoint)";
const OTHER_HASH_TAGS: &str = "the server reads hash tags unlike Redis Cluster, as the standard \
    hashing policy of Redis Enterprise does: leave braces out of the prefix and the lock's name, or \
    use a database with the Redis hashing policy";

/// The `redis` crate cannot read an error that is not UTF-8, and drops its text.
const UNREADABLE: &str = "its error cannot be read, as it quotes the byte 0xFF of a helper key; \
    most likely it is Redis Enterprise's CROSSSLOT";

/// Lua's own errors, which are final if they name the script.
const LUA: [&str; 2] = ["attempt to ", "bad argument"];

/// How lasting a server's error is, and of what kind.
fn sort(text: &str) -> (Severity, Fault) {
    let has_any = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    if text.contains("NOPERM") && text.contains("permissions to access") {
        return (Severity::Rejected, Fault::KeyDenied);
    }
    if has_any(&FINAL_WITH_A_KEY) || (text.contains("user_script") && has_any(&LUA)) {
        return (Severity::Rejected, Fault::Other);
    }
    if has_any(&DEMOTED) {
        return (Severity::Transient, Fault::Replica);
    }
    if has_any(&OUTAGE) {
        return (Severity::Transient, Fault::Other);
    }
    // A client of a Cluster follows these, and never asks.
    if text.starts_with("MOVED ") || text.starts_with("ASK ") {
        return (Severity::Rejected, Fault::Redirect);
    }
    let text = text.to_lowercase();
    let known = FINAL.iter().find(|(sign, _)| text.contains(sign));
    known.map_or((Severity::Unknown, Fault::Other), |(_, fault)| {
        (Severity::Rejected, *fault)
    })
}

/// Whether the server refused because it is a replica.
pub(super) fn is_from_replica(error: &StoreError) -> bool {
    error.fault == Fault::Replica
}

/// Adds the remedy, if `error` says that a call's keys are in several hash slots. `sharded` is whether
/// the client keeps them in one already.
pub(super) fn with_slot_advice(error: StoreError, sharded: bool) -> StoreError {
    match error.fault {
        Fault::CrossSlot | Fault::Unreadable => {
            error.advise(if sharded { OTHER_HASH_TAGS } else { SHARDED })
        }
        _ => error,
    }
}

/// Adds the remedy, if `error` is a refusal of the URL's login.
pub(super) fn with_login_advice(error: StoreError) -> StoreError {
    match error.fault {
        Fault::NoLogin | Fault::WrongLogin => {
            error.advise("check the user and password in the URL")
        }
        _ => error,
    }
}

/// For a server that ran a script with a key, and gave `refusal` for the same with none.
pub(super) fn routes_by_key(refusal: &StoreError) -> StoreError {
    StoreError::new(Severity::Rejected, refusal).advise(SHARDED)
}

/// Whether the error of a call in a script says that the command is denied, or does not exist.
pub(super) fn refuses_a_command(text: &str) -> bool {
    let signs = [
        "can't run",
        "permissions to run",
        "not allowed from script",
        "unknown",
    ];
    signs.iter().any(|sign| text.to_lowercase().contains(sign))
}

/// An error that one request met inside the script, perhaps after some of its writes.
pub(super) fn in_script(text: &str) -> StoreError {
    let (severity, fault) = sort(text);
    StoreError::new(severity, text)
        .with_fault(fault)
        .after_sending()
}

pub(super) fn replica() -> StoreError {
    StoreError::transient("the server is a replica; locks need the primary")
}

pub(super) fn hangs_up_on_hello() -> StoreError {
    StoreError::transient("it answers PING but hangs up on HELLO, as twemproxy does")
        .advise("for such a proxy, use `sharded_endpoint()` (lockctl: --sharded-endpoint)")
}

pub(super) fn garbled() -> StoreError {
    StoreError::new(
        Severity::Rejected,
        "the reply is not one that the lock scripts give; is this a Redis server?",
    )
    .after_sending()
}

/// A script's reply, which must have the shape of a `T`.
pub(super) fn parse_reply<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    redis::from_redis_value(reply).map_err(|_| garbled())
}

/// An error of a whole command at the server `at`, with any advice.
pub(crate) fn of(error: &RedisError, at: &str) -> StoreError {
    advised(error, at, with_login_advice)
}

/// The same for a server with other advice for a refused login.
pub(super) fn advised(
    error: &RedisError,
    at: &str,
    login_advice: fn(StoreError) -> StoreError,
) -> StoreError {
    let error = plain(error).at(at);
    match error.fault {
        Fault::ScriptCheck => error.advise("set the instance's parameter script_check_enable to 0"),
        Fault::NoScripts => error.advise("if this is a sentinel, use a redis+sentinel:// URL"),
        Fault::Redirect => error.advise("the server is a Cluster node: use a redis+cluster:// URL"),
        _ => login_advice(error),
    }
}

/// The same with no address and no advice.
pub(super) fn plain(error: &RedisError) -> StoreError {
    let Some(code) = error.code() else {
        return of_connection(error).after_sending();
    };
    let text = match error.detail() {
        Some(detail) => format!("{code} {detail}"),
        // The error of a pipeline has no detail of its own.
        None => format!("{code} {error}"),
    };
    let text = without_arguments(&text);
    let (severity, fault) = sort(text);
    let error = StoreError::new(severity, text).with_fault(fault);
    // A script that fails midway says where. Any other known error is a refusal to start it.
    if severity == Severity::Unknown || text.contains("user_script") || text.contains(UNAVAILABLE) {
        error.after_sending()
    } else {
        error
    }
}

/// An error that is no server's reply.
fn of_connection(error: &RedisError) -> StoreError {
    let text = error.to_string();
    if text.contains("invalid utf-8") {
        return StoreError::new(Severity::Unknown, UNREADABLE).with_fault(Fault::Unreadable);
    }
    // A proxy with no login is asked nothing at first, so its refusal of a certificate shows only
    // now, and the `redis` crate passes on no more than the text.
    let severity = match text.to_lowercase().contains("certificate") {
        true => Severity::Rejected,
        false => Severity::Transient,
    };
    StoreError::new(severity, without_arguments(&text))
}

/// An "unknown command" error repeats the arguments, and those of AUTH are the password.
fn without_arguments(text: &str) -> &str {
    text.split(", with args beginning with")
        .next()
        .unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(text: &str) -> StoreError {
        let value = redis::parse_redis_value(format!("-{text}\r\n").as_bytes()).unwrap();
        of(&value.extract_error().unwrap_err(), "host")
    }

    #[track_caller]
    fn assert_sorted(texts: &[&str], severity: Severity, may_have_run: bool) {
        for text in texts {
            let error = reply(text);
            assert_eq!(
                (error.severity, error.may_have_run),
                (severity, may_have_run),
                "{text}"
            );
        }
    }

    #[test]
    fn an_error_on_no_list_may_have_run_and_is_retried() {
        let texts = [
            "upstream failure",
            "ERR failed attempt to reach a backend",
            "ERR not allowed yet",
        ];
        assert_sorted(&texts, Severity::Unknown, true);
        assert!(reply("upstream failure").is_retryable());
    }

    #[test]
    fn an_outage_is_known_with_or_without_its_code() {
        let texts = [
            "BUSY Redis is busy running a script.",
            "ERR Valkey is busy running a script.",
            "LOADING Redis is loading the dataset in memory",
            "ERR max number of clients reached",
            "MASTERDOWN Link with MASTER is down",
        ];
        assert_sorted(&texts, Severity::Transient, false);
        let midway = ["ERR Error running script: @user_script:9: -OOM command not allowed"];
        assert_sorted(&midway, Severity::Transient, true);
    }

    #[test]
    fn listed_errors_are_final_whatever_key_they_quote() {
        let texts = [
            "WRONGPASS invalid username-password pair",
            "NOPERM No permissions to access the 'lock:BUSY' key",
            "ERR LOCKCORE the token counter READONLY:token is not a number",
            "ERR unknown command 'WAIT', with args beginning with: 'LOADING'",
            "ERR DB index is out of range",
            "MOVED 1 127.0.0.1:7000",
        ];
        assert_sorted(&texts, Severity::Rejected, false);
    }

    #[test]
    fn only_a_replicas_refusal_says_that_the_primary_has_changed() {
        assert!(is_from_replica(&reply("MASTERDOWN Link with MASTER")));
        assert!(is_from_replica(&in_script("READONLY You can't write")));
        assert!(!is_from_replica(&reply("NOPERM the 'READONLY' key")));
        assert!(!is_from_replica(&reply("BUSY Redis is busy")));
    }

    #[test]
    fn a_refused_auth_does_not_repeat_the_password() {
        let error = reply("ERR unknown command 'AUTH', with args beginning with: 's3cret'");
        assert!(!error.to_string().contains("s3cret"), "{error}");
    }
}
