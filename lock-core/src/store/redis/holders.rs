//! Writing cards and reading holders. `scripts/cards.lua` and `scripts/holders.lua` are the other side.

use std::time::Duration;

use redis::{Cmd, Value};

use super::encode::millis;
use super::inspect::{parse_hold, parse_kind};
use super::keys::Layout;
use super::script::{CARDS, HOLDERS, Script};
use super::{Redis, errors};
use crate::model::{CARD_MARGIN, Card, HoldInfo, Name};
use crate::protocol::{CardUpdate, HoldRecord, StoreError};

impl Redis {
    /// Their names must be able to share a batch.
    pub(crate) async fn write_cards(&self, updates: &[CardUpdate]) -> Result<(), StoreError> {
        let Some(first) = updates.first() else {
            return Ok(());
        };
        let call = cards_call(&self.encoder.layout, updates);
        self.run(&CARDS, &first.name, &call).await.map(drop)
    }

    pub(crate) async fn holders(
        &self,
        names: &[Name],
        enough: u32,
    ) -> Result<Vec<Vec<HoldRecord>>, StoreError> {
        let call = holders_call(&self.encoder.layout, names, enough);
        let replies = self.run_for_each(&HOLDERS, names, &call).await?;
        replies.into_iter().map(read).collect()
    }
}

fn call<'a>(
    layout: &Layout,
    script: &Script,
    names: impl ExactSizeIterator<Item = &'a Name>,
) -> Cmd {
    let mut call = script.call(2 * names.len());
    for name in names {
        call.arg((layout.key(name), layout.cards(name)));
    }
    call
}

pub(crate) fn cards_call(layout: &Layout, updates: &[CardUpdate]) -> Cmd {
    let mut call = call(layout, &CARDS, updates.iter().map(|one| &one.name));
    for update in updates {
        let text = update.card.as_ref().map(Card::to_string);
        call.arg((update.granted_token, text.unwrap_or_default()));
    }
    call.arg(millis(CARD_MARGIN));
    call
}

pub(crate) fn holders_call(layout: &Layout, names: &[Name], enough: u32) -> Cmd {
    let mut call = call(layout, &HOLDERS, names.iter());
    call.arg(enough);
    call
}

/// Reads what `holders.lua` says of one lock.
pub(crate) fn read(reply: Value) -> Result<Vec<HoldRecord>, StoreError> {
    type Reply = (String, u64, Vec<(Vec<u8>, u64, Vec<u8>)>);
    let (kind, now, holds): Reply = errors::parse_reply(reply)?;
    let record = |(field, left, card): (Vec<u8>, _, Vec<u8>)| {
        let info = HoldInfo {
            time_left: Duration::from_millis(left),
            ..parse_hold(&String::from_utf8_lossy(&field), now)?
        };
        let card = Card::parse(&String::from_utf8_lossy(&card));
        Some(HoldRecord::new(info, parse_kind(&kind), card))
    };
    let mut records = Vec::from_iter(holds.into_iter().filter_map(record));
    records.sort_by_key(|record| record.granted_token);
    Ok(records)
}
