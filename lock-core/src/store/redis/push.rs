//! The wire form of pushed grants. `scripts/lib/push.lua` is the other side.

use super::decode;
use super::keys::Layout;
use crate::model::Trust;
use crate::protocol::{Notice, PushedGrant, Secret};

/// A stored secret is a score, so it has 53 bits: this one, which sets it apart from the heartbeats,
/// then the secret itself, and then the tokens wanted, less one.
const MARK: u64 = 1 << 52;
const TOKEN_BITS: u32 = 52 - Secret::BITS;

/// The number that a request leaves in the queue, or 0 for none.
pub(super) fn stored_secret(secret: Option<Secret>, tokens: u32) -> u64 {
    let tokens = u64::from(tokens.clamp(1, 1 << TOKEN_BITS) - 1);
    secret.map_or(0, |secret| MARK | secret.bits() << TOKEN_BITS | tokens)
}

/// The same for one token that is to be pushed to the direct socket. Its mark is the next higher bit,
/// which leaves the score exact because its low bits are zero.
pub(super) fn direct_secret(secret: Secret) -> u64 {
    MARK << 1 | secret.bits() << TOKEN_BITS
}

/// What a message on the client's channel says. A damaged grant is only a hint.
pub(crate) fn notice(layout: &Layout, message: &[u8]) -> Option<Notice> {
    let mut parts = message.splitn(2, |byte| *byte == 0xFF);
    let name = layout.name(parts.next()?)?;
    let rest = str::from_utf8(parts.next().unwrap_or_default()).unwrap_or_default();
    let forced = rest
        .strip_prefix("forced ")
        .and_then(|token| token.parse().ok());
    Some(match (forced, grant(rest)) {
        (Some(token), _) => Notice::Forced(name, token),
        (None, Some(grant)) => Notice::Granted(name, grant, Trust::default()),
        (None, None) => Notice::Free(name),
    })
}

fn grant(text: &str) -> Option<PushedGrant> {
    let mut words = text.splitn(3, ' ');
    let stored: u64 = words.next()?.parse().ok()?;
    let (count, first) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    Some(PushedGrant {
        secret: Secret::new(stored >> TOKEN_BITS),
        tokens: decode::tokens(first, count)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Tokens;

    fn read(rest: &str) -> Option<Notice> {
        let message = [b"lock:a b\xFF", rest.as_bytes()].concat();
        notice(&Layout::new("lock:", false).unwrap(), &message)
    }

    #[test]
    fn a_secret_comes_back_as_it_was_stored() {
        for (bits, count) in [(0, 1), (u64::MAX, 2048), (12345, 7)] {
            let secret = Secret::new(bits);
            let stored = stored_secret(Some(secret), count);
            assert!((1 << 52..1 << 53).contains(&stored));
            assert_eq!(stored % 2048 + 1, u64::from(count));
            let Some(Notice::Granted(name, grant, _)) = read(&format!("{stored} {count} 70"))
            else {
                panic!("{stored} grants nothing");
            };
            let tokens = Tokens { first: 70, count };
            assert_eq!(
                (&*name, grant.secret, grant.tokens),
                ("a b", secret, tokens)
            );
        }
    }

    #[test]
    fn a_damaged_grant_is_only_a_hint() {
        let too_high = "5 1 9007199254740992";
        for rest in ["", "5", "5 1", "5 0 70", "5 -1 70", "5 1 70 1", too_high] {
            assert!(matches!(read(rest), Some(Notice::Free(_))), "{rest:?}");
        }
    }
}
