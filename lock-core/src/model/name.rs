//! Lock names and their limits.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher, RandomState};
use std::ops::Deref;
use std::sync::LazyLock;

use smol_str::SmolStr;

use super::error::{Error, Result};
use crate::util::NonEmpty;

/// A lock's name, without the prefix. It is hashed once, and not again while the engine is locked.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    /// Up to 23 bytes need no allocation, which saves about 10% of a cancelled wait among 100,000.
    text: SmolStr,
    hash: u64,
}

pub(crate) type NameMap<T> = HashMap<Name, T, BuildHasherDefault<AlreadyHashed>>;

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        // Names may come from outside, so the hash is one that cannot be flooded.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self {
            text: text.into(),
            hash: HASHER.hash_one(text),
        }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

#[derive(Default)]
pub(crate) struct AlreadyHashed(u64);

impl Hasher for AlreadyHashed {
    fn write(&mut self, _: &[u8]) {}

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

// lock-macros checks templates against copies of these limits.
pub(crate) const MAX_NAME_BYTES: usize = 4096;
const MAX_KEYS: usize = 1000;

impl Name {
    pub(crate) fn checked(text: &str) -> Result<Name> {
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
    pub(crate) fn checked_list(texts: impl Iterator<Item = String>) -> Result<NonEmpty<Name>> {
        let mut seen = HashSet::new();
        let mut names = Vec::new();
        for (index, text) in texts.enumerate() {
            if index == MAX_KEYS {
                return Err(Error::invalid(
                    "`lock_all` was given more than 1,000 keys; lock fewer at once",
                ));
            }
            let name = Self::checked(&text)?;
            if seen.insert(name.clone()) {
                names.push(name);
            }
        }
        NonEmpty::collect(names)
            .ok_or_else(|| Error::invalid("`lock_all` was given no keys; it takes 1 to 1,000"))
    }
}
