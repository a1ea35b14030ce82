//! Tokens grow from one version's holds to the other's.

use std::fs;

use lock_tests::{unique_prefix, wait_until};
use tempfile::NamedTempFile;

use crate::protocol::{Lock, Request};
use crate::stage::Stage;

cases! {
    in_both_modes: [
        tokens_come_from_one_counter,
        crowds_take_turns_with_local_hand_overs,
        crowds_that_name_keys_in_opposite_orders_do_not_deadlock,
    ],
    in_native_mode: [],
}

const HOUR_IN_MICROSECONDS: u64 = 3_600_000_000;
const TURNS: usize = 20;

/// The server's clock alone would keep tokens in order, so the counter is first put ahead of it.
fn tokens_come_from_one_counter(stage: &Stage) {
    let (prefix, lock) = (unique_prefix(), Lock::unique());
    let stage @ Stage { first, second, .. } = &stage.with_prefix(&prefix);
    let mut last = first.take(&lock).release().tokens[0] + HOUR_IN_MICROSECONDS;
    let server = stage.redis.servers_for(&format!("{prefix}{}", lock.name()))[0];
    let counter = [prefix.as_bytes(), b"\xFFtoken"].concat();
    let mut keys = server.keys(&prefix).into_iter();
    let counter = keys.find(|key| key.starts_with(&counter));
    server.run((
        "SET",
        counter.expect("the counter has its released name"),
        last,
    ));

    for kind in stage.kinds_of(&lock) {
        for peer in [second, first] {
            let token = peer.take(&kind).release().tokens[0];
            assert!(
                token > last,
                "{:?} got {token} after {last}: {kind:?}",
                peer.version
            );
            last = token;
        }
    }
}

struct Entry {
    pid: u32,
    tokens: Vec<u64>,
}

/// The complete holds in a crowd's journal. Panics if two overlap or a token fails to grow.
fn read(journal: &NamedTempFile) -> Vec<Entry> {
    let text = fs::read_to_string(journal).unwrap();
    let lines: Vec<_> = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .collect();
    let entry = |pair: &[&str]| {
        let hold = pair[0].strip_prefix("enter ");
        assert!(
            hold.is_some() && hold == pair[1].strip_prefix("leave "),
            "overlap: {pair:?}"
        );
        let mut words = hold.unwrap().split_whitespace();
        Entry {
            pid: words.next().unwrap().parse().unwrap(),
            tokens: words.map(|token| token.parse().unwrap()).collect(),
        }
    };
    let entries: Vec<_> = lines.chunks_exact(2).map(entry).collect();
    for pair in entries.windows(2) {
        let (earlier, later) = (&pair[0].tokens, &pair[1].tokens);
        let grew = earlier
            .iter()
            .zip(later)
            .all(|(earlier, later)| later > earlier);
        assert!(grew, "tokens {later:?} came after {earlier:?}");
    }
    entries
}

/// Runs a crowd in each peer until they have had many turns, and `enough` is true of the journal.
fn contend(stage: &Stage, locks: [Lock; 2], enough: impl Fn(&[Entry]) -> bool) {
    let (journal, peers) = (NamedTempFile::new().unwrap(), [&stage.first, &stage.second]);
    for (peer, lock) in peers.into_iter().zip(locks) {
        peer.call::<()>(Request::StartCrowd(lock, journal.path().to_owned()));
    }
    wait_until("the crowds take turns", || {
        let entries = read(&journal);
        entries.chunk_by(|a, b| a.pid == b.pid).count() >= TURNS && enough(&entries)
    });
    for peer in peers {
        peer.call::<()>(Request::StopCrowd);
    }
    read(&journal);
}

fn crowds_take_turns_with_local_hand_overs(stage: &Stage) {
    // With a counter of its own, two tokens in a row come only from one grant's reserve.
    let (stage, lock) = (stage.with_prefix(&unique_prefix()), Lock::unique());
    contend(&stage, [lock.clone(), lock], |entries| {
        [stage.first.pid(), stage.second.pid()].iter().all(|pid| {
            entries.windows(2).any(|pair| {
                [pair[0].pid, pair[1].pid] == [*pid; 2]
                    && pair[1].tokens[0] == pair[0].tokens[0] + 1
            })
        })
    });
}

fn crowds_that_name_keys_in_opposite_orders_do_not_deadlock(stage: &Stage) {
    let forward = Lock::unique().and_another_key();
    let mut backward = forward.clone();
    backward.names.reverse();
    contend(stage, [forward, backward], |_| true);
}
