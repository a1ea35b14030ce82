//! When a hold publishes its card: after a second, at each change, and before the stored one expires.

use crate::engine::context::Context;
use crate::engine::interface::{CardChange, Effect};
use crate::model::{CARD_DELAY, Card, Site};
use crate::protocol::CardUpdate;
use crate::util::Timestamp;

/// The card of one hold, once it has one.
#[derive(Debug, Default)]
pub(super) struct Published(Option<Box<StoredCard>>);

#[derive(Debug)]
struct StoredCard {
    card: Card,
    /// A lease that reaches beyond this has the card written again.
    lasts_until: Timestamp,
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
    pub(super) fn exists(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn version(&self) -> Option<u64> {
        self.0.as_ref().map(|stored| stored.card.version)
    }

    /// When a hold that began at `since` must publish its first.
    pub(super) fn first_due(&self, since: Timestamp) -> Option<Timestamp> {
        self.0.is_none().then(|| since + CARD_DELAY)
    }

    /// Whether the stored card might expire before a lease that lasts until `deadline`.
    pub(super) fn expires_before(&self, deadline: Timestamp) -> bool {
        (self.0.as_ref()).is_some_and(|stored| stored.lasts_until < deadline)
    }

    /// The store may have lost it, so the next renewal publishes it again.
    pub(super) fn doubt(&mut self) {
        if let Some(stored) = &mut self.0 {
            stored.lasts_until = Timestamp::START;
        }
    }

    pub(super) fn change(&mut self, cx: &Context, facts: Facts, change: CardChange) -> CardUpdate {
        let new = || {
            let (card, lasts_until) = (Card::default(), Timestamp::START);
            Box::new(StoredCard { card, lasts_until })
        };
        let StoredCard { card, lasts_until } = &mut **self.0.get_or_insert_with(new);
        card.version += 1;
        (card.token, card.has_own_end) = (facts.token, facts.has_own_end);
        card.site = facts.site.to_string();
        match change {
            CardChange::None => {}
            CardChange::Note(note) => card.note = Some(note.to_string()),
            CardChange::Detached => card.is_detached = true,
            CardChange::Waits(waits) => card.waits = waits,
        }
        // The store keeps it for twice what the key has left.
        *lasts_until = facts.deadline + (facts.deadline - cx.now) * 9 / 10;
        CardUpdate {
            name: cx.name.clone(),
            granted_token: facts.granted_token,
            card: Some(card.clone()),
        }
    }

    pub(super) fn withdraw(&mut self, cx: &mut Context, granted_token: u64) {
        if self.0.take().is_some() {
            let name = cx.name.clone();
            cx.effects.push(Effect::Card(Box::new(CardUpdate {
                name,
                granted_token,
                card: None,
            })));
        }
    }
}
