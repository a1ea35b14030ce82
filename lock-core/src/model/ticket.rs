//! The claim to a detached hold, and its text. `scripts/README.md` has the form.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::claim::{Claim, Kind};
use super::error::{Error, Result};
use super::name::Name;
use super::note::Note;
use super::options::LockOptions;
use crate::util::{escape, unescape};

const START: &str = "lock-ticket-1";
/// No escaped text has this character by itself.
const NONE: &str = "-";
/// More than the longest prefix, name and note come to.
const MAX_BYTES: usize = 32 * 1024;

/// What [`Client::resume`](crate::Client::resume) needs to take over a hold that
/// [`Guard::detach`](crate::Guard::detach) has left.
///
/// Send it as text: `to_string` gives ASCII without spaces, and `parse` reads that back. A text that
/// was cut short or changed gives [`Error::Invalid`]. It is not signed, so whoever has it can use it.
#[derive(Clone, PartialEq, Eq)]
pub struct Ticket {
    pub(crate) prefix: String,
    pub(crate) name: Name,
    pub(crate) hold: DetachedHold,
    /// With what was left of `min_hold` and `max_hold`.
    pub(crate) options: LockOptions,
}

/// How the store knows a detached hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DetachedHold {
    /// As it was granted, before any hand-over. It comes first, so that older holds sort earlier.
    pub(crate) token: u64,
    /// The random part of its client's id.
    pub(crate) client: u64,
    pub(crate) owner: u64,
}

fn checksum(text: &str) -> String {
    sha1_smol::Sha1::from(text).hexdigest()[..12].to_owned()
}

impl fmt::Display for Ticket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hold = self.hold;
        let LockOptions {
            claim: Claim { kind, weight, note },
            fair: _,
            renew,
            lease,
            max_hold,
            min_hold,
        } = &self.options;
        let nanos = |duration: Duration| duration.as_nanos().to_string();
        let fields = [
            START.to_owned(),
            escape(&self.prefix).to_string(),
            escape(&self.name).to_string(),
            hold.client.to_string(),
            hold.owner.to_string(),
            hold.token.to_string(),
            match kind {
                Kind::Permits(limit) => limit.to_string(),
                kind => kind.to_string(),
            },
            weight.to_string(),
            renew.to_string(),
            nanos(*lease),
            nanos(*min_hold),
            max_hold.map_or(NONE.to_owned(), nanos),
            (note.as_ref()).map_or(NONE.to_owned(), |note| escape(note).to_string()),
        ];
        let text = fields.join(".");
        write!(formatter, "{text}.{}", checksum(&text))
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if !text.starts_with(START) || text.len() > MAX_BYTES {
            return Err(Error::invalid(format!(
                "this is no ticket: one starts with `{START}`, and has at most 32 KiB"
            )));
        }
        let intact = text.rsplit_once('.');
        let intact = intact.filter(|(fields, sum)| checksum(fields) == *sum);
        intact.and_then(|(fields, _)| read(fields)).ok_or_else(|| {
            Error::invalid("the ticket is damaged: its text was cut short or changed")
        })
    }
}

fn read(fields: &str) -> Option<Ticket> {
    let mut fields = fields.split('.');
    let mut next = || fields.next();
    let nanos = |field: &str| field.parse().ok().map(Duration::from_nanos);
    next().filter(|start| *start == START)?;
    let (prefix, name) = (unescape(next()?)?, Name::checked(&unescape(next()?)?).ok()?);
    let hold = DetachedHold {
        client: next()?.parse().ok()?,
        owner: next()?.parse().ok()?,
        token: next()?.parse().ok()?,
    };
    let kind = match next()? {
        "exclusive" => Kind::Exclusive,
        "shared" => Kind::Shared,
        limit => Kind::Permits(limit.parse().ok()?),
    };
    let weight = next()?.parse().ok()?;
    let options = LockOptions {
        fair: false,
        renew: next()?.parse().ok()?,
        lease: nanos(next()?)?,
        min_hold: nanos(next()?)?,
        max_hold: match next()? {
            NONE => None,
            max_hold => Some(nanos(max_hold)?),
        },
        claim: Claim {
            kind,
            weight,
            note: match next()? {
                NONE => None,
                note => Some(Note::checked(unescape(note)?).ok()?),
            },
        },
    };
    let ticket = Ticket {
        prefix,
        name,
        hold,
        options,
    };
    (next().is_none() && ticket.options.check().is_ok()).then_some(ticket)
}

/// It leaves out what it takes to resume, so that a log doesn't give that away.
impl fmt::Debug for Ticket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Ticket");
        fields.field("key", &self.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Users keep tickets in their queues, so this text must stay readable.
    const FIELDS: &str =
        "lock-ticket-1.lock%3A.job%2E7.11.5.1800000000000000.4.3.true.30000000000.0.-.%2D";

    fn sealed(fields: &str) -> String {
        format!("{fields}.{}", checksum(fields))
    }

    #[test]
    fn a_lock_ticket_1_is_read_and_written() {
        let ticket: Ticket = format!(" {}\r\n", sealed(FIELDS)).parse().unwrap();
        let options = &ticket.options;
        assert_eq!((&*ticket.prefix, &*ticket.name), ("lock:", "job.7"));
        assert_eq!(
            (options.claim.kind, options.claim.weight),
            (Kind::Permits(4), 3)
        );
        assert_eq!(
            (options.max_hold, options.claim.note.as_deref()),
            (None, Some("-"))
        );
        assert_eq!(ticket.to_string(), sealed(FIELDS));
    }

    #[test]
    fn every_cut_and_every_changed_character_is_refused() {
        let text = sealed(FIELDS);
        for at in 0..text.len() {
            let changed = format!("{}x{}", &text[..at], &text[at + 1..]);
            assert!(text[..at].parse::<Ticket>().is_err(), "{}", &text[..at]);
            assert!(changed.parse::<Ticket>().is_err(), "{changed}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::seeded(1000))]

        #[test]
        fn a_right_checksum_lets_no_wrong_option_in(index in 0..13usize, field in "[-0-9%Fé.]{0,22}") {
            let mut fields = Vec::from_iter(FIELDS.split('.'));
            fields[index] = &field;
            if let Ok(ticket) = sealed(&fields.join(".")).parse::<Ticket>() {
                prop_assert!(ticket.options.check().is_ok() && !ticket.name.is_empty());
                prop_assert_eq!(ticket.to_string().parse::<Ticket>().unwrap(), ticket);
            }
        }
    }
}
