//! One timer for the trust of all the holds of an era.
//!
//! Trust reaches only seconds ahead, and each beat moves it on. A hold that looked at its own would
//! wake several times for each renewal. So it does that only once its era's trust is running out.

use std::time::Duration;

use crate::model::Trust;
use crate::util::Timestamp;

#[derive(Debug)]
pub(super) struct Eras {
    /// How long before its trust ends a hold asks the store whether it still stands.
    pub(super) margin: Duration,
    /// Each with the time of the next look at it.
    watched: Vec<(Trust, Timestamp)>,
}

impl Eras {
    pub(super) fn new(grace: Duration) -> Self {
        Self {
            margin: grace / 10 * 3,
            watched: Vec::new(),
        }
    }

    /// Returns whether a hold with this trust can leave it to the common timer.
    pub(super) fn watch(&mut self, trust: &Trust, now: Timestamp) -> bool {
        let Some(look) = next_look(trust, now, self.margin) else {
            return false;
        };
        if !self.watched.iter().any(|(known, _)| known.is(trust)) {
            self.watched.push((trust.clone(), look));
        }
        true
    }

    pub(super) fn next_timer(&self) -> Option<Timestamp> {
        self.watched.iter().map(|(_, look)| *look).min()
    }

    /// Returns whether it has given an era up, whose holds must now set their own timers.
    pub(super) fn on_timer(&mut self, now: Timestamp) -> bool {
        let count = self.watched.len();
        self.watched.retain_mut(|(trust, look)| {
            let next = next_look(trust, now, self.margin);
            next.map(|next| *look = next).is_some()
        });
        self.watched.len() < count
    }
}

/// `None` if the trust is running out, or is not that of one primary.
fn next_look(trust: &Trust, now: Timestamp, margin: Duration) -> Option<Timestamp> {
    let left = (trust.until() - now).saturating_sub(margin);
    (trust.server().is_some() && trust.era_end().is_none() && !left.is_zero()).then(|| now + left)
}
