//! Exit codes. Those of failures come from sysexits.h, which few commands under `run` use.

use std::process::ExitCode;

use lock_core::Error;

pub const HELP: &str = "\
Exit codes:
    0  success; under `run`, any code may also be the command's own
    1  the lock is free (`show`), nothing was freed (`release`), or `doctor` found a danger
   64  a wrong argument, or a key that is not a lock
   69  Redis is unavailable
   74  the system failed, for example to write the output
   75  the lock is busy, unless `run -E` gives another code
   76  the lock was lost
   77  Redis refused the password or a command
  126  the command cannot be run
  127  the command was not found
128+n  ended by signal n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(unix), allow(dead_code))]
pub enum Exit {
    Success,
    /// The question was answered, with a no.
    Negative,
    Invalid,
    Unavailable,
    System,
    Busy,
    Lost,
    Rejected,
    CannotRun,
    NotFound,
    /// The code of the command under `run`, or the one that `-E` gives.
    Command(i32),
    Signal(i32),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        let code = match exit {
            Exit::Success => 0,
            Exit::Negative => 1,
            Exit::Invalid => 64,
            Exit::Unavailable => 69,
            Exit::System => 74,
            Exit::Busy => 75,
            Exit::Lost => 76,
            Exit::Rejected => 77,
            Exit::CannotRun => 126,
            Exit::NotFound => 127,
            Exit::Command(code) => code,
            Exit::Signal(number) => 128 + number,
        };
        Self::from(u8::try_from(code).unwrap_or(u8::MAX))
    }
}

/// Why the program ends early.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self {
            exit,
            message: message.into(),
        }
    }

    pub fn system(attempt: &str, error: impl Into<std::io::Error>) -> Self {
        Self::new(Exit::System, format!("cannot {attempt}: {}", error.into()))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match error {
            Error::Busy { .. } => Exit::Busy,
            Error::Lost { .. } => Exit::Lost,
            Error::Rejected { .. } => Exit::Rejected,
            Error::Invalid { .. } => Exit::Invalid,
            _ => Exit::Unavailable,
        };
        Self::new(exit, error.to_string())
    }
}
