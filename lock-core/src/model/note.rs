//! The text that a holder publishes with its hold.

use std::ops::Deref;
use std::sync::Arc;

use super::error::{Error, Result};

const MAX_NOTE_BYTES: usize = 1024;

/// One pointer wide, since every waiter and hold has room for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Note(Arc<String>);

impl Note {
    pub(crate) fn checked(text: String) -> Result<Self> {
        match text.len() {
            ..=MAX_NOTE_BYTES => Ok(Self(text.into())),
            length => Err(Error::invalid(format!(
                "the note is {length} bytes long; it can be at most 1,024 (1 KiB)"
            ))),
        }
    }
}

impl Deref for Note {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}
