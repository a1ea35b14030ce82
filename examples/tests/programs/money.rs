//! Amounts, and the properties of their split.

#[path = "../../src/bin/red-packet/money.rs"]
mod subject;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use subject::{BadAmount, Cents, split};

fn cents_of(amount: i64, shares: u32, seed: u64) -> Vec<i64> {
    let shares = split(Cents(amount), shares, &mut Rng::with_seed(seed)).unwrap();
    shares.iter().map(|share| share.0).collect()
}

/// An amount and a number of shares that it suffices for, often only just.
fn packets() -> impl Strategy<Value = (i64, u32)> {
    let spare = prop_oneof![0..5_i64, 0..1000_i64, 0..99_000_000_000_i64];
    let shares = prop_oneof![1..4_u32, 1..300_u32];
    (spare, shares).prop_map(|(spare, shares)| (spare + i64::from(shares), shares))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        cases: 1000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn shares_sum_exactly_and_each_is_at_least_a_cent((amount, count) in packets(), seed: u64) {
        let shares = cents_of(amount, count, seed);
        prop_assert_eq!(shares.len(), count as usize);
        prop_assert_eq!(shares.iter().sum::<i64>(), amount);
        prop_assert!(shares.iter().all(|&share| share >= 1));
    }

    #[test]
    fn each_share_is_under_twice_the_mean_of_the_rest((amount, count) in packets(), seed: u64) {
        let mut rest = amount;
        for (share, left) in cents_of(amount, count, seed).into_iter().zip((1..=count).rev()) {
            prop_assert!(share * i64::from(left) < 2 * rest);
            rest -= share;
        }
    }

    #[test]
    fn one_share_takes_everything(amount in 1..100_000_000_000_i64, seed: u64) {
        prop_assert_eq!(cents_of(amount, 1, seed), [amount]);
    }

    #[test]
    fn as_many_shares_as_cents_are_a_cent_each(count in 1..500_u32, seed: u64) {
        prop_assert_eq!(cents_of(count.into(), count, seed), vec![1; count as usize]);
    }

    #[test]
    fn a_printed_amount_reads_back(cents in 1..=100_000_000_000_i64) {
        prop_assert_eq!(Cents(cents).to_string().parse(), Ok(Cents(cents)));
    }

    #[test]
    fn no_text_reads_as_less_than_a_cent(text in "[-+ ]?[0-9.,e¥٣]{0,24}") {
        prop_assert!(text.parse::<Cents>().ok().is_none_or(|cents| cents.0 >= 1));
    }
}

#[test]
fn the_first_share_is_uniform_up_to_just_under_twice_the_mean() {
    let mut draws = [0; 11];
    for seed in 0..9000 {
        draws[cents_of(20, 4, seed)[0] as usize] += 1;
    }
    assert_eq!((draws[0], draws[10]), (0, 0));
    assert!(
        draws[1..10].iter().all(|n| (880..1120).contains(n)),
        "{draws:?}"
    );
}

#[test]
fn amounts_are_read_as_people_write_them() {
    for text in ["12.50", "12.5", " 12.50 ", "+12.5", "012.500"] {
        assert_eq!(text.parse(), Ok(Cents(1250)), "{text:?}");
    }
    for (text, cents) in [("12", 1200), ("12.", 1200), (".07", 7), ("0.29", 29)] {
        assert_eq!(text.parse(), Ok(Cents(cents)), "{text:?}");
    }
    for text in [
        "", ".", "ten", "1,000.00", "12,50", "$5", "1e3", "NaN", "1.2.3", "--1", "１２",
    ] {
        assert_eq!(text.parse::<Cents>(), Err(BadAmount::Malformed), "{text:?}");
    }
}
