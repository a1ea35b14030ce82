//! What others see of a hold: its token, its note, and each of its permits.

use super::visit::Visit;
use crate::model::Kind;
use crate::protocol::TakenLock;

/// `seen` has what each server shows of the key that `visit` has just got, with no fault near.
pub(crate) fn check(visit: &Visit, token: u64, seen: Vec<Option<TakenLock>>) {
    let options = &visit.job.options;
    let shows_it = |TakenLock { info, .. }: &TakenLock| match options.claim.kind {
        Kind::Exclusive => {
            info.token.is_some_and(|granted| granted <= token)
                && info.note.as_deref() == options.claim.note.as_deref()
        }
        _ => info.holders >= options.claim.weight,
    };
    assert!(
        2 * seen.iter().flatten().filter(|seen| shows_it(seen)).count() > seen.len(),
        "reading: {visit} is shown as {seen:?}"
    );
}
