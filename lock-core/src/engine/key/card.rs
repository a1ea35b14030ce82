//! When a hold publishes its card: after [`CARD_DELAY`], at each change, and before the stored one expires.

use crate::engine::context::Context;
use crate::engine::interface::{CardChange, Effect};
use crate::model::{CARD_DELAY, CARD_MARGIN, Card, Site};
use crate::protocol::CardUpdate;
use crate::util::Timestamp;

/// What must be remembered of one hold's card. Most cards say only what the hold knows of itself.
#[derive(Debug, Default)]
pub(super) struct Published {
    /// Zero until there is one.
    version: u64,
    /// When the stored one expires, at the earliest.
    lasts_until: Option<Timestamp>,
    /// The latest one, if it says more than that.
    detailed: Option<Box<Card>>,
}

/// What a hold knows of itself.
pub(super) struct Facts {
    pub(super) granted_token: u64,
    pub(super) token: u64,
    pub(super) site: Site,
    pub(super) has_own_end: bool,
    pub(super) deadline: Timestamp,
}

impl Published {
    fn exists(&self) -> bool {
        self.version > 0
    }

    pub(super) fn version(&self) -> Option<u64> {
        self.exists().then_some(self.version)
    }

    /// When a hold that began at `since` must publish its first.
    pub(super) fn first_due(&self, since: Timestamp) -> Option<Timestamp> {
        (!self.exists()).then(|| since + CARD_DELAY)
    }

    /// Whether the stored card might expire before a lease that lasts until `deadline`.
    pub(super) fn expires_before(&self, deadline: Timestamp) -> bool {
        self.exists() && self.lasts_until < Some(deadline)
    }

    /// The store may have lost it, so the next renewal publishes it again.
    pub(super) fn doubt(&mut self) {
        self.lasts_until = None;
    }

    pub(super) fn change(&mut self, cx: &Context, facts: Facts, change: CardChange) -> CardUpdate {
        let is_detailed = self.detailed.is_some() || !matches!(change, CardChange::None);
        let mut card = self.detailed.take().map(|card| *card).unwrap_or_default();
        self.version += 1;
        card.version = self.version;
        (card.token, card.has_own_end) = (facts.token, facts.has_own_end);
        card.site = facts.site.to_string();
        match change {
            CardChange::None => {}
            CardChange::Note(note) => card.note = Some(note.to_string()),
            CardChange::Detached => card.is_detached = true,
            CardChange::Waits(waits) => card.waits = waits,
        }
        // The rest of the margin is for the next write, and for any repeats of it.
        self.lasts_until = Some(facts.deadline + CARD_MARGIN / 10 * 9);
        self.detailed = is_detailed.then(|| Box::new(card.clone()));
        CardUpdate {
            name: cx.name.clone(),
            granted_token: facts.granted_token,
            card: Some(card),
        }
    }

    pub(super) fn withdraw(&mut self, cx: &mut Context, granted_token: u64) {
        if std::mem::take(self).exists() {
            let name = cx.name.clone();
            cx.effects.push(Effect::Card(Box::new(CardUpdate {
                name,
                granted_token,
                card: None,
            })));
        }
    }
}
