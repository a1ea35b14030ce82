//! Nothing that a server sends makes its reader panic.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use super::keys::Layout;
use super::wire::Wire;
use super::{errors, inspect, push};
use crate::protocol::{Action, Notice, Outcome, Queueing, Request, Tokens};
use crate::util::fuzz::damaged;

const REPLIES: &[&[u8]] = &[
    b":0\r\n",
    b"$16\r\n1800000000000000\r\n",
    b"*2\r\n:4\r\n:1800000000000000\r\n",
    b"*4\r\n:1\r\n:0\r\n:0\r\n:2500\r\n",
    b"*4\r\n:-2\r\n:3\r\n:-3\r\n$11\r\nLOCKCORE no\r\n",
    b"*7\r\n$9\r\npermits:2\r\n:1\r\n$11\r\nh:1:ab:2:70\r\n:1\r\n:900\r\n:80\r\n:0\r\n",
    b"-MOVED 12 host:7000\r\n",
    b"-ERR unknown command 'evalsha', with args beginning with: 'a'\r\n",
];
const NOTICES: &[&[u8]] = &[b"lock:a", b"lock:a\xff4503599627370503 8 1800000000000000"];

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "0", "1", "9", "-", ":", " ", "\r\n", ":1\r\n", "$-1\r\n", "*0\r\n", "*1\r\n", "_\r\n", "%1\r\n",
    ",inf\r\n", "4294967295", "9007199254740991", "9223372036854775807", "18446744073709551615", "é",
];

const ACTIONS: &[Action] = &[
    Action::Acquire {
        ttl: Duration::MAX,
        lease: Duration::MAX,
        tokens: 4,
        queueing: Queueing::Skip,
    },
    Action::Release {
        token: None,
        entry: None,
        keep: Duration::ZERO,
    },
];

/// The engine counts up from a grant's first token, and down from its count.
fn is_usable(tokens: Tokens) -> bool {
    tokens.count > 0 && tokens.first < 1 << 53
}

proptest! {
    #![proptest_config(crate::util::seeded(1000))]

    #[test]
    fn a_damaged_reply_gives_each_request_a_usable_outcome(
        bytes in damaged(REPLIES, WORDS),
        actions in prop::collection::vec(select(ACTIONS), 1..3),
    ) {
        let request = |&action| Request::plain("a", 1, action);
        let direct = super::connection::resp::read(&mut &bytes[..]);
 let reply = direct.unwrap_or_else(|| redis::parse_redis_value(&bytes)).map_err(|error| errors::of(&error, "the server"));
        _ = reply.clone().map(|reply| inspect::read("a", reply));
        let outcomes = Wire::outcomes(&Vec::from_iter(actions.iter().map(request)), reply);
        prop_assert_eq!(outcomes.len(), actions.len());
        for outcome in outcomes {
            prop_assert!(!matches!(outcome, Outcome::Granted(tokens, _) if !is_usable(tokens)));
        }
    }

    #[test]
    fn a_damaged_notice_grants_nothing_unusable(bytes in damaged(NOTICES, WORDS)) {
        let notice = push::notice(&Layout::new("lock:", false).unwrap(), &bytes);
        prop_assert!(!matches!(notice, Some(Notice::Granted(_, grant, _)) if !is_usable(grant.tokens)));
    }
}
