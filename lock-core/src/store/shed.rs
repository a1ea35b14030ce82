//! Keeping some requests of a batch from a server that is in trouble.

use crate::protocol::{Outcome, Request, StoreError};

pub(super) struct Shed {
    /// The requests that still go to the server.
    pub(super) kept: Vec<Request>,
    is_kept: Vec<bool>,
}

impl Shed {
    pub(super) fn keeping(requests: &[Request], keep: impl Fn(&Request) -> bool) -> Self {
        Self {
            kept: requests.iter().filter(|one| keep(one)).cloned().collect(),
            is_kept: requests.iter().map(keep).collect(),
        }
    }

    /// One outcome for each request of the batch: the server's for those kept, and `error` for the rest.
    pub(super) fn outcomes(&self, of_kept: Vec<Outcome>, error: &StoreError) -> Vec<Outcome> {
        let mut of_kept = of_kept.into_iter();
        let outcome = |is_kept: &bool| {
            let answer = is_kept.then(|| of_kept.next()).flatten();
            answer.unwrap_or_else(|| Outcome::Failed(error.clone()))
        };
        self.is_kept.iter().map(outcome).collect()
    }
}
