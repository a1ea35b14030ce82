//! The names of keys and channels.
//!
//! A helper key is the prefix, the byte 0xFF, and more. No UTF-8 text has that byte, so no lock name
//! can collide with one.

use std::sync::LazyLock;

use super::slots::{SLOT_COUNT, slot_of};
use crate::model::{Error, Name, Result};
use crate::store::batcher::Shard;

/// For each hash slot, the lowest number whose decimal form hashes to it, with that slot. They are
/// in the order of the numbers.
static TAGS_IN_ORDER: LazyLock<Vec<(u32, u16)>> = LazyLock::new(|| {
    let mut has_tag = vec![false; SLOT_COUNT];
    (0u32..)
        .map(|tag| (tag, slot_of(itoa::Buffer::new().format(tag))))
        .filter(|&(_, slot)| !std::mem::replace(&mut has_tag[usize::from(slot)], true))
        .take(SLOT_COUNT)
        .collect()
});

/// The same numbers, indexed by slot.
static SLOT_TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![0; SLOT_COUNT];
    for &(tag, slot) in TAGS_IN_ORDER.iter() {
        tags[usize::from(slot)] = tag;
    }
    tags
});

#[derive(Debug)]
pub(crate) struct Layout {
    prefix: String,
    /// Keys of one script call must share a hash slot.
    sharded: bool,
}

impl Layout {
    pub(crate) fn new(prefix: &str, sharded: bool) -> Result<Self> {
        // An open or empty tag in the prefix would leave helper keys no way to follow their lock.
        let tag = prefix.split_once('{').map(|(_, rest)| rest.find('}'));
        if sharded && matches!(tag, Some(None | Some(0))) {
            return Err(Error::invalid(format!(
                "the prefix {prefix:?} has a `{{` that opens no hash tag; on a sharded deployment, close it or remove it"
            )));
        }
        if sharded {
            LazyLock::force(&SLOT_TAGS);
        }
        Ok(Self {
            prefix: prefix.to_owned(),
            sharded,
        })
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    pub(super) fn is_sharded(&self) -> bool {
        self.sharded
    }

    pub(crate) fn key(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }

    /// The lock that `key` stands for, if it is one of this layout.
    pub(crate) fn name(&self, key: &[u8]) -> Option<Name> {
        std::str::from_utf8(key)
            .ok()?
            .strip_prefix(&self.prefix)
            .map(Name::from)
    }

    /// What the helper keys of locks in one hash slot have in common.
    pub(crate) fn shard_of(&self, name: &str) -> Shard {
        let tag = || SLOT_TAGS[usize::from(slot_of(self.key(name)))];
        Shard(self.sharded.then(tag))
    }

    pub(super) fn write_key(&self, text: &mut Vec<u8>, name: &str) {
        text.extend_from_slice(self.prefix.as_bytes());
        text.extend_from_slice(name.as_bytes());
    }

    pub(super) fn write_counter(&self, text: &mut Vec<u8>, shard: Shard) {
        self.write_helper(text, b"\xfftoken", shard);
    }

    pub(super) fn write_queue(&self, text: &mut Vec<u8>, shard: Shard, name: &str) {
        self.write_helper(text, b"\xffqueue:", shard);
        text.extend_from_slice(name.as_bytes());
    }

    /// It is in the slot of the lock of the same name.
    pub(super) fn latch(&self, name: &str) -> Vec<u8> {
        self.beside(b"\xfflatch:", name)
    }

    /// The latch that `key` stands for, if it is one of this layout.
    #[cfg(feature = "cli")]
    pub(super) fn latch_name(&self, key: &[u8]) -> Option<Name> {
        let rest = key
            .strip_prefix(self.prefix.as_bytes())?
            .strip_prefix(b"\xfflatch:")?;
        let rest = std::str::from_utf8(rest).ok()?;
        let name = if self.sharded {
            rest.split_once('}')?.1
        } else {
            rest
        };
        Name::checked(name).ok()
    }

    pub(super) fn cards(&self, name: &str) -> Vec<u8> {
        self.beside(b"\xffcards:", name)
    }

    fn beside(&self, role: &[u8], name: &str) -> Vec<u8> {
        let mut key = Vec::new();
        self.write_helper(&mut key, role, self.shard_of(name));
        key.extend_from_slice(name.as_bytes());
        key
    }

    /// Where every latch tells of its opening. No client's id is like it.
    pub(crate) fn latch_channel(&self) -> String {
        self.channel_start() + "latches"
    }

    /// A key for `connect` and health checks to try. It never outlasts a script call.
    pub(super) fn probe_key(&self, shard: Shard) -> Vec<u8> {
        let mut key = Vec::new();
        self.write_helper(&mut key, b"\xffprobe", shard);
        key
    }

    /// The marker of a server that has all the locks.
    pub(crate) fn marker_key(&self) -> Vec<u8> {
        let mut key = Vec::new();
        self.write_helper(&mut key, b"\xffmarker", Shard::default());
        key
    }

    /// Where a Cluster's node may keep its marker, best first, among the slots that it `serves`.
    pub(super) fn marker_keys(
        &self,
        run_id: &str,
        serves: impl Fn(u16) -> bool,
    ) -> impl Iterator<Item = Vec<u8>> {
        let only_slot = (!self.spreads()).then(|| (0, slot_of(self.marker_key())));
        let any_slot = self.spreads().then(|| TAGS_IN_ORDER.iter().copied());
        (only_slot.into_iter().chain(any_slot.into_iter().flatten()))
            .filter(move |(_, slot)| serves(*slot))
            .map(move |(tag, _)| [self.marker_key(), format!("{{{tag}}}{run_id}").into()].concat())
    }

    /// Whether locks fall in any hash slot. A hash tag in the prefix keeps them in one.
    pub(super) fn spreads(&self) -> bool {
        self.sharded && !self.prefix.contains('{')
    }

    /// A lock name for each hash slot that a lock can be in.
    pub(super) fn name_in_each_slot(&self) -> impl Iterator<Item = String> {
        let others = self.spreads().then(|| &TAGS_IN_ORDER[1..]);
        let others = others.into_iter().flatten().map(|(tag, _)| *tag);
        (std::iter::once(0).chain(others)).map(|tag| format!("{{{tag}}}"))
    }

    fn write_helper(&self, text: &mut Vec<u8>, role: &[u8], shard: Shard) {
        text.extend_from_slice(self.prefix.as_bytes());
        text.extend_from_slice(role);
        if let Shard(Some(tag)) = shard {
            for part in ["{", itoa::Buffer::new().format(tag), "}"] {
                text.extend_from_slice(part.as_bytes());
            }
        }
    }

    /// A client's channel is this, followed by its id.
    pub(crate) fn channel_start(&self) -> String {
        format!("{}wake:", self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_node_with_any_one_slot_has_a_place_for_its_marker_there() {
        let places = |prefix, slot| {
            let layout = Layout::new(prefix, true).unwrap();
            Vec::from_iter(layout.marker_keys("run", |own| own == slot).map(slot_of))
        };
        let tagged = slot_of("shop");
        for slot in [0, tagged, 16_383] {
            assert_eq!(places("lock:", slot), [slot]);
            assert_eq!(places("{shop}:", slot).contains(&slot), slot == tagged);
        }
    }

    #[test]
    fn a_helper_keys_tag_is_the_lowest_number_in_its_locks_slot() {
        let layout = Layout::new("lock:", true).unwrap();
        assert_eq!(layout.latch("stock"), b"lock:\xfflatch:{41171}stock");
        let seat = layout.cards("{show:7}seat:1");
        assert_eq!(seat, b"lock:\xffcards:{18705}{show:7}seat:1");
    }

    proptest! {
        #![proptest_config(crate::util::seeded(2000))]

        #[test]
        fn helper_keys_share_the_slot_of_any_name(prefix in "[a{}]{0,4}", name in "[ab{}é]{1,8}") {
            if let Ok(layout) = Layout::new(&prefix, true) {
                let (shard, slot) = (layout.shard_of(&name), slot_of(layout.key(&name)));
                let (mut queue, mut counter) = (Vec::new(), Vec::new());
                layout.write_queue(&mut queue, shard, &name);
                layout.write_counter(&mut counter, shard);
                prop_assert_eq!(slot_of(counter), slot);
                prop_assert_eq!(slot_of(&queue), slot);
                prop_assert!(queue.starts_with(prefix.as_bytes()) && layout.name(&queue).is_none());
            } else {
                prop_assert!(prefix.contains('{'), "only an opening brace is a reason to refuse");
            }
        }
    }
}
