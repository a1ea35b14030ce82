//! Amounts in whole cents, and their split into shares.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MOST_CENTS: i64 = 100_000_000_000;
pub const MOST_SHARES: u32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cents(pub i64);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadAmount {
    #[error("write the amount as digits with an optional point, such as 1234.50")]
    Malformed,
    #[error("the amount is zero")]
    Zero,
    #[error("the amount is negative")]
    Negative,
    #[error("the amount is finer than a cent")]
    FinerThanACent,
    #[error("the amount is more than the limit of {}", Cents(MOST_CENTS))]
    TooLarge,
    #[error("{amount} is too small for {shares} shares of at least a cent each")]
    TooSmall { amount: Cents, shares: u32 },
    #[error("a packet has from 1 to {MOST_SHARES} shares")]
    ShareCount,
}

/// Reads the digits as text: a float holds few amounts exactly.
impl FromStr for Cents {
    type Err = BadAmount;

    fn from_str(text: &str) -> Result<Self, BadAmount> {
        let text = text.trim();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(BadAmount::Malformed);
        }
        if digits.bytes().all(|byte| byte == b'0') {
            return Err(BadAmount::Zero);
        }
        if text.starts_with('-') {
            return Err(BadAmount::Negative);
        }
        let fraction = fraction.trim_end_matches('0');
        if fraction.len() > 2 {
            return Err(BadAmount::FinerThanACent);
        }
        match format!("{whole}{fraction:0<2}").parse() {
            Ok(cents @ ..=MOST_CENTS) => Ok(Self(cents)),
            _ => Err(BadAmount::TooLarge),
        }
    }
}

impl fmt::Display for Cents {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{}.{:02}", self.0 / 100, self.0 % 100))
    }
}

pub fn check_shares(amount: Cents, shares: u32) -> Result<(), BadAmount> {
    if !(1..=MOST_SHARES).contains(&shares) {
        return Err(BadAmount::ShareCount);
    }
    if amount.0 < shares.into() {
        return Err(BadAmount::TooSmall { amount, shares });
    }
    Ok(())
}

/// Splits `amount` by the double-mean method: each share but the last is uniform from a cent to
/// just under twice the mean of what remains, so opening early or late is worth the same.
pub fn split(amount: Cents, shares: u32, rng: &mut fastrand::Rng) -> Result<Vec<Cents>, BadAmount> {
    check_shares(amount, shares)?;
    let mut rest = amount.0;
    let mut split = Vec::new();
    for shares_left in (2..=i64::from(shares)).rev() {
        // Even the greatest draw leaves a cent for each of the others.
        let share = rng.i64(1..=(2 * rest - 1) / shares_left);
        split.push(Cents(share));
        rest -= share;
    }
    split.push(Cents(rest));
    Ok(split)
}
