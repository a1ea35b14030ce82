//! Reads a duration as people type it, in the same way for the attribute and for every flag.
//!
//! It is a crate because a procedural macro's crate can export no function.

use std::time::Duration;

const EXAMPLE: &str = "write one such as 2s, 500ms or 1h 30m";

/// Reads `humantime`'s syntax in any case, less the forms that are likely to mean something else.
///
/// # Errors
///
/// A message that says how to write it.
pub fn parse(text: &str) -> Result<Duration, String> {
    // A message may quote it, and should be one line.
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let duration = humantime::parse_duration(&text.to_ascii_lowercase())
        .map_err(|cause| format!("not a duration: {cause}; {EXAMPLE}"))?;
    let [minutes, months] = ["m", "months"].map(|unit| replace_lone_m(&text, unit));
    if minutes != text {
        return Err(format!(
            "`M` could be minutes or months; write `{minutes}` or `{months}`"
        ));
    }
    if joins_two_numbers(&text) {
        return Err(format!("each number needs a unit; {EXAMPLE}"));
    }
    Ok(duration)
}

/// Replaces the unit `M`, but not that letter in `MS` or `MIN`.
fn replace_lone_m(text: &str, unit: &str) -> String {
    let is_separator = |c: char| !c.is_alphabetic();
    let replace = |piece: &str| match piece.trim_end_matches(is_separator) {
        "M" => piece.replace('M', unit),
        _ => piece.to_owned(),
    };
    text.split_inclusive(is_separator).map(replace).collect()
}

/// `humantime` skips spaces in a number, so `1 30m` would be 130 minutes. `1 000ms` is one number.
fn joins_two_numbers(text: &str) -> bool {
    let words: Vec<_> = text.split_whitespace().collect();
    words.windows(2).any(|pair| {
        let digits = pair[1].bytes().take_while(u8::is_ascii_digit).count();
        pair[0].ends_with(|c: char| c.is_ascii_digit()) && ![0, 3].contains(&digits)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_with_one_meaning_is_read() {
        for (text, millis) in [
            (" 0\n", 0),
            ("10m", 600_000),
            ("10 min", 600_000),
            ("1m 30s", 90_000),
            ("1m30s", 90_000),
            ("1.5s", 1500),
            ("30 000 ms", 30_000),
            ("1H", 3_600_000),
            ("30S", 30_000),
            ("10MS", 10),
            ("1 Hour 5 MIN", 3_900_000),
            ("2days", 172_800_000),
            ("1month", 2_630_016_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn any_other_is_refused_with_the_right_form() {
        for (text, advice) in [
            ("10M", "`10m` or `10months`"),
            ("1h 5 M", "`1h 5 m` or `1h 5 months`"),
            ("1 30m", "each number needs a unit"),
            ("1h 5 30s", "each number needs a unit"),
            ("PT10M", EXAMPLE),
            ("00:05", EXAMPLE),
            ("1H30M", "`1H30m` or `1H30months`"),
            ("5MS\n1M", "`5MS 1m` or `5MS 1months`"),
            ("1,5s", EXAMPLE),
            ("10", EXAMPLE),
            ("", EXAMPLE),
        ] {
            let message = parse(text).unwrap_err();
            assert!(message.contains(advice), "{text}: {message}");
        }
    }
}
