//! Numbers as Redis reads and writes them.

use crate::reply::Error;

/// Only the shortest form counts: no plus sign, leading zero or minus zero.
pub(crate) fn integer(text: &[u8]) -> Result<i64, Error> {
    let is_shortest = matches!(text, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number
        .filter(|_| is_shortest)
        .ok_or(Error::new("ERR value is not an integer or out of range"))
}

pub(crate) fn float(text: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    (!number.is_nan()).then_some(number)
}

/// C's `%.17g`.
pub(crate) fn format_float(number: f64) -> String {
    if number.fract() == 0.0 && number.abs() < 1e17 && number != 0.0 {
        return (number as i64).to_string();
    }
    let scientific = format!("{number:.16e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return scientific.to_lowercase();
    };
    let trim = |digits: &str| {
        digits
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned()
    };
    match exponent.parse::<i32>().expect("an exponent") {
        exponent @ -4..17 => trim(&format!("{number:.*}", (16 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trim(digits)),
    }
}
