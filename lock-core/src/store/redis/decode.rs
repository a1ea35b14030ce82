//! The batch script's replies as outcomes. The files in `scripts/ops` describe them.

use std::time::Duration;

use redis::Value;

use super::errors;
use crate::model::Trust;
use crate::protocol::{Action, Busy, Fault, Outcome, Request, StoreError, Tokens, all_failed};

/// The scripts count in doubles, which are exact below this.
const TOKEN_LIMIT: u64 = 1 << 53;

/// One outcome for each request, whatever the reply.
pub(super) fn outcomes(requests: &[Request], reply: Result<Value, StoreError>) -> Vec<Outcome> {
    let reply = match reply {
        Ok(reply) => reply,
        Err(error) => return all_failed(requests, error),
    };
    let decode = |(index, request): (usize, &Request)| match (&reply, request.action) {
        (Value::Array(values), _) if values.len() == 2 * requests.len() => {
            outcome(request, values.chunks(2).nth(index)?)
        }
        // The fast paths' replies: all were released or renewed, or all got tokens from this one up.
        (Value::Int(0), Action::Release { .. }) => Some(Outcome::Done),
        (Value::Int(0), Action::Renew { tokens: None, .. }) => {
            Some(Outcome::Renewed(Trust::default()))
        }
        (Value::BulkString(first), Action::Acquire { .. }) => {
            let first: u64 = str::from_utf8(first).ok()?.parse().ok()?;
            granted(first.checked_add(index as u64)?, 1)
        }
        _ => None,
    };
    let garbled = || Outcome::Failed(errors::garbled());
    let decoded = requests.iter().enumerate().map(decode);
    Vec::from_iter(decoded.map(|outcome| outcome.unwrap_or_else(garbled)))
}

pub(super) fn tokens(first: u64, count: u32) -> Option<Tokens> {
    (first < TOKEN_LIMIT && count > 0).then_some(Tokens { first, count })
}

fn granted(first: u64, count: u32) -> Option<Outcome> {
    tokens(first, count).map(|tokens| Outcome::Granted(tokens, Trust::default()))
}

fn outcome(request: &Request, pair: &[Value]) -> Option<Outcome> {
    let busy = |free_in| {
        Outcome::Busy(Busy {
            free_in,
            partly_granted: false,
        })
    };
    let (status, value) = match pair {
        [Value::Int(-3), Value::BulkString(error)] if error == b"NEWCOUNTER" => {
            let error = StoreError::transient("its token counter is new").after_sending();
            return Some(Outcome::Failed(error.with_fault(Fault::NewCounter)));
        }
        [Value::Int(-3), Value::BulkString(error)] => {
            let error = errors::in_script(&String::from_utf8_lossy(error));
            return Some(Outcome::Failed(error));
        }
        [Value::Int(status), Value::Int(value)] => (*status, u64::try_from(*value).ok()?),
        _ => return None,
    };
    Some(match (request.action, status) {
        (Action::Acquire { tokens, .. }, 1..) => {
            granted(value, u32::try_from(status).ok()?.min(tokens))?
        }
        (Action::Acquire { .. }, 0) => busy(Some(Duration::from_millis(value))),
        (Action::Acquire { .. }, -1) => busy(None),
        (Action::Renew { .. }, 1) => Outcome::Renewed(Trust::default()),
        (_, 1) => Outcome::Done,
        (_, 0) => Outcome::Gone,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::Queueing;

    const ACQUIRE: Action = Action::Acquire {
        ttl: Duration::MAX,
        lease: Duration::MAX,
        tokens: 4,
        queueing: Queueing::Skip,
    };
    const RELEASE: Action = Action::Release {
        token: None,
        entry: None,
        keep: Duration::ZERO,
    };
    const COUNT: Action = Action::Count {
        count: 2,
        ttl: Duration::MAX,
    };

    fn decode(actions: &[Action], reply: Value) -> Vec<Outcome> {
        let request = |&action| Request::plain("a", 1, action);
        outcomes(&Vec::from_iter(actions.iter().map(request)), Ok(reply))
    }

    fn describe(actions: &[Action], reply: Value) -> Vec<String> {
        let describe = |outcome| match outcome {
            Outcome::Granted(tokens, _) => format!("{}..={}", tokens.first, tokens.last()),
            Outcome::Busy(busy) => format!("busy {:?}", busy.free_in),
            Outcome::Failed(error) if error.to_string() == errors::garbled().to_string() => {
                "garbled".into()
            }
            Outcome::Failed(error) => format!("{:?}", error.severity),
            other => format!("{other:?}"),
        };
        decode(actions, reply).into_iter().map(describe).collect()
    }

    fn numbers(numbers: &[i64]) -> Value {
        Value::Array(numbers.iter().copied().map(Value::Int).collect())
    }

    fn text(text: &str) -> Value {
        Value::BulkString(text.into())
    }

    #[test]
    fn each_status_has_its_outcome() {
        for (action, pair, expected) in [
            (ACQUIRE, [2, 70], "70..=71"),
            (ACQUIRE, [9, 70], "70..=73"),
            (ACQUIRE, [0, 25], "busy Some(25ms)"),
            (ACQUIRE, [-1, 0], "busy None"),
            (ACQUIRE, [-2, 5], "garbled"),
            (RELEASE, [1, 0], "Done"),
            (COUNT, [0, 0], "Gone"),
        ] {
            assert_eq!(describe(&[action], numbers(&pair)), [expected]);
        }
    }

    #[test]
    fn a_fast_paths_reply_answers_every_request() {
        assert_eq!(describe(&[ACQUIRE; 2], text("70")), ["70..=70", "71..=71"]);
        assert_eq!(describe(&[RELEASE; 2], Value::Int(0)), ["Done", "Done"]);
        let renewals = [None, tokens(70, 1)].map(|tokens| Action::Renew {
            ttl: Duration::MAX,
            tokens,
            patience: Duration::MAX,
        });
        let expected = ["Renewed(Trust(None))", "garbled"];
        assert_eq!(describe(&renewals, Value::Int(0)), expected);
    }

    #[test]
    fn a_failed_request_leaves_the_others_their_outcomes() {
        let [failed, one, zero] = [-3, 1, 0].map(Value::Int);
        let reply = vec![
            failed,
            text("LOCKCORE no"),
            Value::Nil,
            Value::Nil,
            one,
            zero,
        ];
        let outcomes = describe(&[ACQUIRE, ACQUIRE, RELEASE], Value::Array(reply));
        assert_eq!(outcomes, ["Rejected", "garbled", "Done"]);
    }

    #[test]
    fn a_malformed_reply_neither_grants_nor_releases() {
        for (action, reply) in [
            (ACQUIRE, Value::Nil),
            (ACQUIRE, Value::Int(0)),
            (ACQUIRE, text("-1")),
            (ACQUIRE, text("9007199254740992")),
            (ACQUIRE, numbers(&[1])),
            (ACQUIRE, numbers(&[1, 70, 1, 71])),
            (ACQUIRE, numbers(&[1, -70])),
            (ACQUIRE, numbers(&[1, 1 << 53])),
            (ACQUIRE, numbers(&[1 << 32, 70])),
            (ACQUIRE, numbers(&[-3, 0])),
            (RELEASE, Value::Okay),
            (RELEASE, text("70")),
            (RELEASE, text("abc")),
            (RELEASE, numbers(&[2, 0])),
            (COUNT, Value::Int(0)),
        ] {
            assert_eq!(describe(&[action], reply.clone()), ["garbled"], "{reply:?}");
        }
    }

    fn values() -> impl Strategy<Value = Value> {
        prop_oneof![
            4 => (-4..4i64).prop_map(Value::Int),
            1 => any::<i64>().prop_map(Value::Int),
            1 => (0..3u64).prop_map(|below| text(&(u64::MAX - below).to_string())),
            1 => any::<Vec<u8>>().prop_map(Value::BulkString),
            1 => Just(Value::Nil),
        ]
    }

    proptest! {
        #![proptest_config(crate::util::seeded(2000))]

        #[test]
        fn any_reply_gives_one_outcome_per_request(
            actions in prop::collection::vec(prop::sample::select(&[ACQUIRE, RELEASE, COUNT][..]), 0..3),
            reply in prop_oneof![values(), prop::collection::vec(values(), 0..5).prop_map(Value::Array)],
        ) {
            prop_assert_eq!(describe(&actions, reply).len(), actions.len());
        }
    }
}
