//! The flags that every application has, and parsers for their own.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, Parser};
use humantime::format_duration;

/// The end of each application's `--help`.
pub const ABOUT_A_RUN: &str = "\
The exit code is 0 if the audit passes, 1 if it fails, 2 for an error and 130 after Ctrl-C.

A run keeps its keys under APPLICATION:v1:run.ID: and deletes them at the end. If the main process
is killed, its workers delete them and exit. Each failed step is retried for up to 10 s, so a run
survives a restart of Redis that keeps the data.

Put a URL that has a password in REDIS_URL, where `ps` does not show it.";

/// The end of each `serve --help`.
pub const ABOUT_A_SERVICE: &str = "\
A refusal has the body {\"error\": CODE, \"message\": TEXT}. While Redis is down, a request gets
503 unavailable, and the retry is left to the caller. On Ctrl-C or SIGTERM, open requests get 15 s
to finish, and then the data is audited.

There is no authentication: the server trusts the integer user_id that it is sent.";

/// Where the locks live, and whether to take them.
#[derive(Args, Clone)]
pub struct Options {
    /// A single Redis server to use [default: start a private one]
    #[arg(long, env = "REDIS_URL", hide_env_values = true, value_name = "URL")]
    redis_url: Option<String>,

    /// How long a lock outlives a process that died or froze while holding it
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = duration(1..=3600))]
    pub(crate) lease: Duration,

    /// Leave the lock out, to show the race that it prevents
    #[arg(long)]
    pub(crate) no_lock: bool,

    #[arg(skip = Duration::from_secs(30))]
    pub(crate) wait: Duration,
}

impl Options {
    pub(crate) fn redis_url(&self) -> Option<&str> {
        let url = self.redis_url.as_deref().map(str::trim);
        url.filter(|url| !url.is_empty())
    }

    /// Sets the wait of every lock whose attribute names none.
    #[must_use]
    pub fn with_wait(&self, wait: Duration) -> Self {
        Self {
            wait,
            ..self.clone()
        }
    }
}

/// How many processes compete.
#[derive(Args)]
pub struct Processes {
    /// How many worker processes to start
    #[arg(long = "processes", default_value_t = 4, value_name = "N", value_parser = count(1..=64))]
    pub count: u32,
}

/// Parses the command line, or exits with a message.
pub fn parse<T: Parser>() -> T {
    // So that `--stock -5` is refused as a value, and not as an unknown flag.
    let allow_negative = |command: clap::Command| {
        command.mut_args(|arg| {
            let takes_values = arg.get_action().takes_values();
            arg.allow_negative_numbers(takes_values)
        })
    };
    allow_negative(T::command())
        .mut_subcommands(allow_negative)
        .try_get_matches()
        .and_then(|matches| T::from_arg_matches(&matches))
        .unwrap_or_else(|error| harmless(error).exit())
}

/// Clap quotes a wrong argument, which may be a URL with a password, or have a line break.
fn harmless(mut error: clap::Error) -> clap::Error {
    for kind in [
        ContextKind::InvalidArg,
        ContextKind::InvalidSubcommand,
        ContextKind::InvalidValue,
    ] {
        let shown = match error.get(kind) {
            Some(ContextValue::String(text)) if text.contains("://") => "<a URL>".into(),
            Some(ContextValue::String(text)) if text.contains(char::is_control) => {
                text.escape_debug().to_string()
            }
            _ => continue,
        };
        error.insert(kind, ContextValue::String(shown));
        error.remove(ContextKind::Suggested);
    }
    error
}

/// A parser for a whole number in `range`.
pub fn count(range: RangeInclusive<u32>) -> impl Fn(&str) -> Result<u32, String> + Clone {
    move |text| {
        let (least, most) = (range.start(), range.end());
        let number = text.trim().parse().ok().filter(|n| range.contains(n));
        number.ok_or_else(|| format!("expected a whole number from {least} to {most}, in digits"))
    }
}

/// A parser for a duration such as `2s` or `1m 30s`, within a range of `seconds`.
pub fn duration(seconds: RangeInclusive<u64>) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    let [least, most] = [*seconds.start(), *seconds.end()].map(Duration::from_secs);
    move |text| match lock_duration::parse(text) {
        Ok(duration) if (least..=most).contains(&duration) => Ok(duration),
        Ok(_) => Err(format!(
            "expected a duration from {} to {}",
            format_duration(least),
            format_duration(most)
        )),
        Err(message) => Err(message),
    }
}

/// Accepts a name that can stand as it is in a Redis key and in a URL's path.
pub fn name(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if (1..=64).contains(&text.len()) && text.chars().all(allowed) {
        Ok(text.to_owned())
    } else {
        Err("expected 1 to 64 ASCII letters, digits, hyphens or underscores".into())
    }
}
