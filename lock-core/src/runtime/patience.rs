//! For how long a listener puts up with readings that fail.

use std::time::Duration;

use super::board::Reading;
use crate::model::Settings;
use crate::protocol::UnknownErrors;
use crate::util::Timestamp;

pub(crate) struct Patience {
    timeout: Duration,
    outage_wait: Duration,
    unknown_errors: UnknownErrors,
    failing_since: Option<Timestamp>,
}

impl Patience {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            timeout: settings.timeout,
            outage_wait: settings.outage_wait,
            unknown_errors: UnknownErrors::default(),
            failing_since: None,
        }
    }

    /// Records how a reading went, and returns whether to give up with its error.
    pub(crate) fn ends_with<T>(&mut self, reading: &Reading<T>, now: Timestamp) -> bool {
        let Err(error) = reading else {
            (self.failing_since, self.unknown_errors) = Default::default();
            return false;
        };
        let since = *self.failing_since.get_or_insert(now);
        !error.is_retryable()
            || self.unknown_errors.record(error, now) >= self.timeout
            || now - since >= self.outage_wait
    }
}
