//! The hash slot of a key, as Redis Cluster computes it.

pub(super) const SLOT_COUNT: usize = 16_384;

pub(crate) fn slot_of(key: impl AsRef<[u8]>) -> u16 {
    let key = key.as_ref();
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).unwrap_or(key)) % SLOT_COUNT as u16
}

/// What stands between the first `{` and the next `}`, unless that is nothing.
fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    let tag = &rest[..rest.iter().position(|&byte| byte == b'}')?];
    (!tag.is_empty()).then_some(tag)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use redis::cluster_routing::Slot;

    proptest! {
        #![proptest_config(crate::util::seeded(2000))]

        #[test]
        fn a_key_has_the_slot_that_the_redis_crate_gives_it(key in "[ab{}é]{0,8}") {
            prop_assert_eq!(Slot::new(super::slot_of(&key)), Some(Slot::for_key(&key)));
        }
    }
}
