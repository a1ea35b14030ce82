//! The program's way from an address that it is given to one that it can dial.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::util::panic_message;

type Map = dyn Fn(&str, u16) -> (String, u16) + Send + Sync;

/// The default changes no address.
#[derive(Clone, Default)]
pub(crate) struct AddressMap(Option<Arc<AssertUnwindSafe<Box<Map>>>>);

impl AddressMap {
    pub(crate) fn new(map: Box<Map>) -> Self {
        Self(Some(Arc::new(AssertUnwindSafe(map))))
    }

    /// The address to dial, or why there is none.
    pub(crate) fn apply(&self, host: &str, port: u16) -> Result<(String, u16), String> {
        let Some(map) = &self.0 else {
            return Ok((host.to_owned(), port));
        };
        match catch_unwind(AssertUnwindSafe(|| map.0(host, port))) {
            Ok((host, port)) => Ok((host.trim().trim_matches(['[', ']']).to_owned(), port)),
            Err(panic) => Err(format!(
                "`map_address` panicked for {host}:{port}: {}",
                panic_message(&*panic)
            )),
        }
    }
}

impl fmt::Debug for AddressMap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("AddressMap").finish_non_exhaustive()
    }
}
