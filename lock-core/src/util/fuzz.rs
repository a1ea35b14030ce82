//! Input for the fuzz tests: valid samples, damaged at random. `make fuzz` runs them for longer.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

/// One of `samples`, in which a few spans are replaced: by nothing, by any bytes, or by one of `words`.
pub(crate) fn damaged(
    samples: &'static [&'static [u8]],
    words: &'static [&'static str],
) -> impl Strategy<Value = Vec<u8>> {
    let replacement = prop_oneof![
        4 => select(words).prop_map(Vec::from),
        1 => vec(any::<u8>(), 0..3),
        1 => any::<char>().prop_map(|any| any.to_string().into_bytes()),
    ];
    let length = prop_oneof![3 => 0..3usize, 1 => 0..30usize];
    let edits = vec((any::<Index>(), length, replacement), 0..5);
    (select(samples), edits).prop_map(|(sample, edits)| {
        let mut bytes = sample.to_vec();
        for (start, length, replacement) in edits {
            let start = start.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + length), replacement);
        }
        bytes
    })
}
