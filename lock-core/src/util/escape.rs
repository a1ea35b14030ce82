//! Any text as letters, digits and `%`, so that it can stand between separators.

use std::fmt::Display;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub(crate) fn escape(text: &str) -> impl Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

pub(crate) fn unescape(escaped: &str) -> Option<String> {
    let text = percent_decode_str(escaped).decode_utf8();
    Some(text.ok()?.into_owned())
}
