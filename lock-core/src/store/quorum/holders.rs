//! The holders of a lock, from what several servers of a quorum show.

use std::collections::BTreeMap;

use crate::protocol::HoldRecord;

/// Those that a `majority` does not deny, oldest first, each with its latest card.
pub(crate) fn merge<'a>(
    answers: impl ExactSizeIterator<Item = &'a [HoldRecord]>,
    majority: usize,
) -> Vec<HoldRecord> {
    let (servers, mut seen) = (answers.len(), BTreeMap::<u64, Vec<&HoldRecord>>::new());
    for records in answers {
        // Until they are confirmed, two readers can have one token on the same server.
        let by_token = records.iter().map(|record| (record.granted_token, record));
        for (token, record) in BTreeMap::from_iter(by_token) {
            seen.entry(token).or_default().push(record);
        }
    }
    // A server that granted, but missed the confirmation, has the same holder under a token of its own.
    let most = seen.values().map(Vec::len).max().unwrap_or(0);
    let stands = |records: &Vec<&HoldRecord>| {
        servers - records.len() < majority && records.len() >= most.min(majority)
    };
    let version = |record: &&HoldRecord| record.card.as_ref().map(|card| card.version);
    let latest = |records: Vec<&HoldRecord>| records.into_iter().max_by_key(version).cloned();
    seen.into_values()
        .filter(stands)
        .filter_map(latest)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{HoldInfo, HoldStatus, LockKind};

    #[test]
    fn a_token_that_a_server_shows_twice_counts_once() {
        let info = HoldInfo {
            host: "host".into(),
            pid: 1,
            age: Duration::ZERO,
            time_left: Duration::ZERO,
            token: 7,
            weight: 1,
            note: None,
            status: HoldStatus::Held,
            detached: false,
            site: None,
            waits_for: Vec::new(),
        };
        let twice = vec![HoldRecord::new(info, LockKind::Shared, None); 2];
        let merged = merge([&twice[..], &twice[..], &twice[..1]].into_iter(), 2);
        assert_eq!(
            Vec::from_iter(merged.iter().map(|hold| hold.granted_token)),
            [7]
        );
        assert!(merge([&twice[..], &[], &[]].into_iter(), 2).is_empty());
    }
}
