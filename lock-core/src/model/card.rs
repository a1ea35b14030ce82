//! What a hold tells others of itself once it has lasted a while: its site, and what it waits for.
//!
//! A card is stored as its version, and then `name=value` words. A reader skips those that it doesn't
//! know. Anybody who can take a lock can write one, so nothing in it is believed beyond that lock.

use std::fmt;
use std::time::Duration;

use crate::util::{escape, unescape};

/// When a hold publishes a card that only gives its site. That costs Redis more than the lock did, so
/// it comes late in the 2 s within which a site must show.
pub(crate) const CARD_DELAY: Duration = Duration::from_millis(1500);

/// By how much a lock's cards outlast its lease. A hold need write its card again only about that often.
pub(crate) const CARD_MARGIN: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Card {
    /// It grows with each change, so that a late write undoes no later one.
    pub(crate) version: u64,
    /// Its fencing token, which hand-overs may have moved on from the one that was granted.
    pub(crate) token: u64,
    pub(crate) site: String,
    /// In place of the note that it was taken with.
    pub(crate) note: Option<String>,
    pub(crate) is_detached: bool,
    /// It has a fixed lease or a `max_hold`, and so ends even if its holder is stuck.
    pub(crate) has_own_end: bool,
    /// The waits for other locks that keep its holder from going on.
    pub(crate) waits: Vec<NestedWait>,
}

/// Tells a wait from every other. Within a client, later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WaitId {
    pub(crate) serial: u64,
    pub(crate) client: u64,
}

/// What a wait wants of its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Want {
    Write,
    Read,
    Permit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NestedWait {
    pub(crate) id: WaitId,
    pub(crate) key: String,
    pub(crate) want: Want,
    /// It rises while this wait suspects a deadlock, to ask the others whether they still wait.
    pub(crate) challenge: u64,
    /// The challenges of other waits that this one has seen while it still waited.
    pub(crate) answers: Vec<(WaitId, u64)>,
}

const WANTS: [(Want, &str); 3] = [
    (Want::Write, "write"),
    (Want::Read, "read"),
    (Want::Permit, "permit"),
];

impl Card {
    /// `None` for any other text.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let mut card = Self {
            version: words.next()?.parse().ok()?,
            ..Self::default()
        };
        for word in words {
            match word.split_once('=').unwrap_or((word, "")) {
                ("token", token) => card.token = token.parse().ok()?,
                ("site", site) => card.site = unescape(site)?,
                ("note", note) => card.note = Some(unescape(note)?),
                ("detached", _) => card.is_detached = true,
                ("ends", _) => card.has_own_end = true,
                ("wait", wait) => card.waits.extend(NestedWait::parse(wait)),
                _ => {}
            }
        }
        Some(card)
    }
}

impl NestedWait {
    fn parse(text: &str) -> Option<Self> {
        let challenge = |text: &str| {
            let mut numbers = text.splitn(3, '-').map(|number| number.parse().ok());
            let (serial, client) = (numbers.next()??, numbers.next()??);
            Some((WaitId { serial, client }, numbers.next()??))
        };
        let mut parts = text.split(',');
        let (key, want) = (unescape(parts.next()?)?, parts.next()?);
        let (id, own) = challenge(parts.next()?)?;
        Some(Self {
            id,
            key,
            want: WANTS.iter().find(|(_, word)| *word == want)?.0,
            challenge: own,
            answers: parts.map(challenge).collect::<Option<_>>()?,
        })
    }
}

impl fmt::Display for Card {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (version, token, site) = (self.version, self.token, escape(&self.site));
        write!(out, "{version} token={token} site={site}")?;
        if let Some(note) = &self.note {
            write!(out, " note={}", escape(note))?;
        }
        out.write_str(if self.is_detached { " detached" } else { "" })?;
        out.write_str(if self.has_own_end { " ends" } else { "" })?;
        for wait in &self.waits {
            let want = WANTS.iter().find(|(want, _)| *want == wait.want);
            let want = want.map_or("", |(_, word)| word);
            write!(out, " wait={},{want}", escape(&wait.key))?;
            for (id, challenge) in [(wait.id, wait.challenge)].iter().chain(&wait.answers) {
                write!(out, ",{}-{}-{challenge}", id.serial, id.client)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "3 token=70 site=a%20b%2Ers%3A1 note= detached ends \
        wait=x%2Cy,read,5-9-2,6-8-1 wait=z,write,7-9-0";

    #[test]
    fn the_stored_form_is_read_and_written_whole() {
        let card = Card::parse(STORED).unwrap();
        assert_eq!((&*card.site, card.note.as_deref()), ("a b.rs:1", Some("")));
        let (serial, client) = (6, 8);
        assert_eq!(card.waits[0].key, "x,y");
        assert_eq!(card.waits[0].answers, [(WaitId { serial, client }, 1)]);
        assert_eq!(card.to_string(), STORED);
    }

    #[test]
    fn further_words_and_waits_are_skipped_and_other_text_is_no_card() {
        let later = format!("{STORED} later=1 wait=k,other,1-1-0");
        assert_eq!(Card::parse(&later), Card::parse(STORED));
        for text in ["", "x", "1 token=x", "1 site=%FF"] {
            assert_eq!(Card::parse(text), None, "{text}");
        }
    }
}
