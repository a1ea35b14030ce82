//! No key template makes the parser panic. `make fuzz` runs this for longer.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{format_string, parse, placeholders};

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "{", "}", "{{", "}}", "{a}", "{a", "{a.b:", "{self.", ":", ".", "0", "65536", "r#", "_", " ", "<",
    "^", "+", "#", "?", "x", "$", "*", "é", "库", "\u{301}",
];

fn templates() -> impl Strategy<Value = String> {
    let word = prop_oneof![
        9 => select(WORDS).prop_map(str::to_owned),
        1 => any::<char>().prop_map(String::from),
    ];
    vec(word, 0..10).prop_map(|words| words.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(0x10c4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_template_gives_a_format_string_or_a_reason(template in templates()) {
        match parse(&template) {
            Ok(pieces) => {
                let slots = format_string(&pieces).replace("{{", "").matches("{:").count();
                prop_assert_eq!(slots, placeholders(&pieces).count());
            }
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }
}
