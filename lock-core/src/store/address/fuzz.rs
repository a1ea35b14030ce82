//! No URL makes the parser panic.

use proptest::prelude::*;

use super::Address;
use crate::model::Error;
use crate::util::fuzz::damaged;

const URLS: &[&[u8]] = &[
    b"redis://app:pw@host:6379/3?db=3&protocol=resp3",
    b"rediss://:p%40w@[::1]:1/0?ssl=true#insecure",
    b"valkey+cluster://app:pw@a:7000,b:7001,[fe80::1]?cluster=on",
    b"redis+quorum://:one@a,:two@b:1,c/2",
    b"rediss+sentinel://u:p@a:26379,b/locks/1?sentinel_username=w&sentinel_password=x&sentinel_tls=no",
    b"redis+unix:///run/redis.sock?db=1&user=app&pass=pw",
    b"memory://?clock=tokio",
];

#[rustfmt::skip]
const WORDS: &[&str] = &[
    ":", "/", "//", "@", ",", "?", "&", ";", "=", "#", "%", "%ff", "%00", "+", "[", "]", ".", " ", "\t",
    "-1", "0", "65536", "99999999999999999999", "é", "İ", "+cluster", "+sentinel", "+quorum", "+unix",
    "&db=", "&host=", "&port=", "&password=", "&user=", "&ssl=", "&verify=", "&master=", "&path=",
];

proptest! {
    #![proptest_config(crate::util::seeded(1000))]

    #[test]
    fn a_damaged_url_is_read_or_refused_as_invalid(url in damaged(URLS, WORDS)) {
        let error = Address::parse(&String::from_utf8_lossy(&url)).err();
        prop_assert!(matches!(error, None | Some(Error::Invalid { .. })), "{error:?}");
    }
}
