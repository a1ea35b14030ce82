//! Why a request failed, and whether to try again.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::model::Error;
use crate::util::{Timestamp, one_line};

#[derive(Clone, Debug)]
pub(crate) struct StoreError {
    pub(crate) severity: Severity,
    /// The request may have taken effect, or may still.
    pub(crate) may_have_run: bool,
    pub(crate) fault: Fault,
    cause: Arc<str>,
}

/// The kinds of error that something acts on, or has advice for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Nothing took the connection.
    Unreachable,
    /// The other end closed a new connection without a word.
    HungUp,
    /// The server wants a login, and got none.
    NoLogin,
    WrongLogin,
    /// The server got a password, and has none.
    NeedlessLogin,
    /// An ACL allows the command, but not on its key.
    KeyDenied,
    /// The server refused because it is a replica.
    Replica,
    /// MOVED or ASK.
    Redirect,
    /// The call's keys are in several hash slots.
    CrossSlot,
    /// The server's error is not UTF-8.
    Unreadable,
    /// Alibaba's proxy refused the text of a script.
    ScriptCheck,
    NoScripts,
    UnknownCommand,
    ArgumentCount,
    /// The sentinel watches no such service.
    UnknownService,
    /// The last beat does not speak for where the request went, or would have gone.
    StalePass,
    /// The token counter is missing, or has yet to be opened.
    NewCounter,
    Grace,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// An outage. It is retried for as long as anybody waits.
    Transient,
    /// An error that we don't know. It is retried, but ends a wait once it has repeated for `timeout`.
    Unknown,
    Rejected,
    Invalid,
}

impl StoreError {
    /// An error of a request that did not run.
    pub(crate) fn new(severity: Severity, cause: impl fmt::Display) -> Self {
        Self {
            severity,
            may_have_run: false,
            fault: Fault::Other,
            cause: cause.to_string().into(),
        }
    }

    pub(crate) fn transient(cause: impl fmt::Display) -> Self {
        Self::new(Severity::Transient, cause)
    }

    pub(crate) fn timeout(timeout: Duration) -> Self {
        Self::transient(format_args!("no answer within {timeout:?}")).after_sending()
    }

    pub(crate) fn stale_pass() -> Self {
        Self::transient("the connection or the primary keeps changing").with_fault(Fault::StalePass)
    }

    /// Whether it says nothing against the server or the connection.
    pub(crate) fn is_the_gates(&self) -> bool {
        matches!(
            self.fault,
            Fault::StalePass | Fault::NewCounter | Fault::Grace
        )
    }

    /// Whether it speaks against the server or the connection, for now.
    pub(crate) fn is_outage(&self) -> bool {
        self.is_retryable() && !self.is_the_gates()
    }

    pub(crate) fn with_fault(self, fault: Fault) -> Self {
        Self { fault, ..self }
    }

    /// Names the server that it came from.
    pub(crate) fn at(self, server: impl fmt::Display) -> Self {
        Self {
            cause: format!("{server}: {self}").into(),
            ..self
        }
    }

    /// Adds what to do about it.
    pub(crate) fn advise(self, advice: impl fmt::Display) -> Self {
        Self {
            cause: format!("{self}; {advice}").into(),
            ..self
        }
    }

    pub(crate) fn after_sending(self) -> Self {
        Self {
            may_have_run: true,
            ..self
        }
    }

    pub(crate) fn before_sending(self) -> Self {
        Self {
            may_have_run: false,
            ..self
        }
    }

    /// Whether a retry may work.
    pub(crate) fn is_retryable(&self) -> bool {
        self.severity <= Severity::Unknown
    }

    pub(crate) fn cause(&self) -> &str {
        &self.cause
    }

    /// The error for somebody who tried to `verb` the lock `key`.
    pub(crate) fn to_error(&self, verb: &str, key: &str) -> Error {
        self.error_while(format_args!("cannot {verb} lock {key:?}"))
    }

    pub(crate) fn error_while(&self, context: impl fmt::Display) -> Error {
        let reason = format!("{context}: {self}");
        match self.severity {
            Severity::Transient | Severity::Unknown => Error::Unavailable { reason },
            Severity::Rejected => Error::Rejected { reason },
            Severity::Invalid => Error::Invalid { reason },
        }
    }

    pub(crate) fn not_a_lock() -> Self {
        Self::new(
            Severity::Invalid,
            "its key holds a value that is not a lock, so it was left alone",
        )
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Servers, providers and settings all have their say in it.
        formatter.write_str(&one_line(&self.cause))
    }
}

/// Since when one request has met nothing but unknown errors.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct UnknownErrors(Option<Timestamp>);

impl UnknownErrors {
    /// Records `error`, and returns for how long they have now repeated.
    pub(crate) fn record(&mut self, error: &StoreError, now: Timestamp) -> Duration {
        self.0 = (error.severity == Severity::Unknown).then(|| self.0.unwrap_or(now));
        now - self.0.unwrap_or(now)
    }
}
