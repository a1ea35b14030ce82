//! The Lua scripts, and their hashes.

use std::sync::LazyLock;

use redis::Cmd;

pub(crate) struct Script {
    pub(crate) text: &'static str,
    pub(crate) sha: String,
}

impl Script {
    pub(super) fn new(text: &'static str) -> Self {
        let sha = sha1_smol::Sha1::from(text).hexdigest();
        Self { text, sha }
    }

    /// Its `EVALSHA`. The `arguments` start with the number of keys, and more can be added.
    pub(super) fn call(&self, arguments: impl redis::ToRedisArgs) -> Cmd {
        let mut call = redis::cmd("EVALSHA");
        call.arg(&self.sha).arg(arguments);
        call
    }
}

pub(super) static BATCH: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::BATCH));
pub(super) static GUARDED_BATCH: LazyLock<Script> =
    LazyLock::new(|| Script::new(lock_scripts::guarded_batch().leak()));
pub(super) static MARKER: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::MARKER));
pub(super) static COUNTER: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::COUNTER));
pub(super) static INSPECT: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::INSPECT));
pub(super) static FORCE_RELEASE: LazyLock<Script> =
    LazyLock::new(|| Script::new(lock_scripts::FORCE_RELEASE));
pub(super) static IDENTIFY: LazyLock<Script> =
    LazyLock::new(|| Script::new(lock_scripts::IDENTIFY));
pub(super) static PUBLISH: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::PUBLISH));
pub(super) static HOLDERS: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::HOLDERS));
pub(super) static CARDS: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::CARDS));
pub(super) static PROBE: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::PROBE));
pub(crate) static COUNT_DOWN: LazyLock<Script> =
    LazyLock::new(|| Script::new(lock_scripts::COUNT_DOWN));
pub(super) static READ_LATCHES: LazyLock<Script> =
    LazyLock::new(|| Script::new(lock_scripts::READ_LATCHES));
pub(super) static DESCRIBE_LATCH: LazyLock<Script> =
    LazyLock::new(|| Script::new(lock_scripts::DESCRIBE_LATCH));
pub(super) static RESET_LATCH: LazyLock<Script> =
    LazyLock::new(|| Script::new(lock_scripts::RESET_LATCH));
pub(super) static SHORTEN: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::SHORTEN));
pub(super) static HEALTH: LazyLock<Script> = LazyLock::new(|| Script::new(lock_scripts::HEALTH));

pub(super) fn batch(is_guarded: bool) -> &'static Script {
    if is_guarded { &GUARDED_BATCH } else { &BATCH }
}

/// Those that work on locks, with their names.
#[cfg(any(test, feature = "cli"))]
pub(crate) fn scripts() -> [(&'static str, &'static Script); 4] {
    [
        ("batch", &BATCH),
        ("guarded batch", &GUARDED_BATCH),
        ("inspect", &INSPECT),
        ("force_release", &FORCE_RELEASE),
    ]
}

/// The same call with the script's text, for a node that has not cached it.
pub(super) fn with_text(script: &Script, evalsha: &Cmd) -> Cmd {
    let mut eval = redis::cmd("EVAL");
    eval.arg(script.text);
    for argument in evalsha.args_iter().skip(2) {
        if let redis::Arg::Simple(bytes) = argument {
            eval.arg(bytes);
        }
    }
    eval
}

#[cfg(test)]
mod tests {
    use crate::model::lease::{HEARTBEAT, POLL};

    /// A pushed grant's deadline relies on it.
    #[test]
    fn the_scripts_and_the_client_agree_on_times() {
        for (name, time) in [("HEARTBEAT_MS", HEARTBEAT), ("POLL_MS", POLL)] {
            let line = format!("local {name} = {}\n", time.as_millis());
            assert!(lock_scripts::BATCH.contains(&line), "{line}");
        }
    }
}
