//! Replies and errors.

use std::borrow::Cow;

use redis::Value;

pub(crate) type Reply = Result<Value, Error>;

pub(crate) enum Error {
    /// The named command has too many or too few arguments. Redis words it differently for a script.
    Arity(String),
    Other(Cow<'static, str>),
}

pub(crate) const SYNTAX: Error = Error::new("ERR syntax error");
pub(crate) const WRONG_TYPE: Error =
    Error::new("WRONGTYPE Operation against a key holding the wrong kind of value");

impl Error {
    pub(crate) const fn new(text: &'static str) -> Self {
        Self::Other(Cow::Borrowed(text))
    }

    pub(crate) fn text(self) -> Cow<'static, str> {
        match self {
            Self::Arity(name) => {
                format!("ERR wrong number of arguments for '{name}' command").into()
            }
            Self::Other(text) => text,
        }
    }
}

pub(crate) fn count(count: usize) -> Value {
    Value::Int(count as i64)
}

pub(crate) fn text_or_nil(text: Option<&Vec<u8>>) -> Value {
    text.cloned().map_or(Value::Nil, Value::BulkString)
}

pub(crate) fn error_value(text: &str) -> Value {
    parse_line('-', text)
}

pub(crate) fn status_value(text: &str) -> Value {
    parse_line('+', text)
}

fn parse_line(marker: char, text: &str) -> Value {
    let line = format!("{marker}{}\r\n", text.replace(['\r', '\n'], " "));
    redis::parse_redis_value(line.as_bytes()).expect("one line of RESP")
}

/// Ends the test. An error reply would be caught by `pcall`, or retried by a client.
pub(crate) fn lacks(what: &[u8]) -> ! {
    panic!("the model of Redis lacks {}", what.escape_ascii())
}
