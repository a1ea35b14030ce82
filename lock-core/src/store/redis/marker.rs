//! The calls of `marker.lua` and `counter.lua`, and their replies.

use std::time::Duration;

use redis::{Cmd, Value};

use super::encode::millis;
use super::errors;
use super::keys::Layout;
use super::script::{COUNTER, MARKER};
use crate::protocol::StoreError;
use crate::trust::MARKER_TTL;

/// Touches and reads the marker. With a `swap`, it first stores the second text in place of the first.
pub(crate) fn call(key: &[u8], swap: Option<(&str, &str)>) -> Cmd {
    MARKER.call((1, key, millis(MARKER_TTL), swap))
}

/// The marker, and the server's time.
pub(crate) fn read(reply: Value) -> Result<(String, Duration), StoreError> {
    let (marker, time) = errors::parse_reply(reply)?;
    Ok((marker, Duration::from_millis(time)))
}

pub(crate) fn counter_call(layout: &Layout, name: &str, value_to_open: Option<&str>) -> Cmd {
    let mut key = Vec::new();
    layout.write_counter(&mut key, layout.shard_of(name));
    COUNTER.call((1, key, value_to_open))
}

/// The counter's value, if it is new.
pub(crate) fn read_counter(reply: Value) -> Result<Option<String>, StoreError> {
    errors::parse_reply(reply)
}
