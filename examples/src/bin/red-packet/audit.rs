//! Checks that the ledger neither lost nor made money.

use lock_examples::Audit;

use crate::ledger::Totals;

/// Ends the report with the line `sent=… claimed=… claims=… duplicates=…`.
pub fn check(totals: &Totals, audit: &mut Audit) {
    let Totals {
        sent,
        claimed,
        claims,
        second_claims,
        ..
    } = totals;
    for (fault, cases) in [
        ("claims by a user who had a share", totals.second_claims),
        ("claims to another user's share", totals.conflicting_claims),
        (
            "packets whose shares don't add up",
            totals.badly_split_packets,
        ),
        (
            "claims that differ from their share",
            totals.claims_unlike_their_share,
        ),
    ] {
        audit.forbid(fault, cases as usize);
    }
    audit.say(format!(
        "sent={sent} claimed={claimed} claims={claims} duplicates={second_claims}"
    ));
}
