//! Lock names and their limits.

use std::collections::HashSet;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::several::Several;

/// A lock's name, without the prefix.
pub(crate) type Name = Arc<str>;

pub(crate) const MAX_NAME_BYTES: usize = 4096;
const MAX_KEYS: usize = 1000;

pub(crate) fn name(text: &str) -> Result<Name> {
    match text.len() {
        1..=MAX_NAME_BYTES => Ok(text.into()),
        0 => Err(Error::invalid(
            "the lock's name is empty; names are 1 to 4,096 bytes",
        )),
        length => Err(Error::invalid(format!(
            "the lock name that starts with {:?} is {length} bytes long; names are 1 to 4,096 bytes",
            text.chars().take(32).collect::<String>(),
        ))),
    }
}

/// The distinct names, in the order given.
pub(crate) fn names(texts: impl Iterator<Item = String>) -> Result<Several<Name>> {
    let mut seen = HashSet::new();
    let mut names = Vec::new();
    for (index, text) in texts.enumerate() {
        if index == MAX_KEYS {
            return Err(Error::invalid(
                "`lock_all` was given more than 1,000 keys; lock fewer at once",
            ));
        }
        let name = name(&text)?;
        if seen.insert(name.clone()) {
            names.push(name);
        }
    }
    Several::collect(names)
        .ok_or_else(|| Error::invalid("`lock_all` was given no keys; it takes 1 to 1,000"))
}
