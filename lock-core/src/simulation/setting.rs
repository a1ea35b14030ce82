//! The settings that `make` passes in the environment.

use std::fmt::Display;
use std::str::FromStr;

pub(super) fn setting<T: FromStr<Err: Display>>(name: &str, default: T) -> T {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty());
    text.map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|error| panic!("{name}={text}: {error}"))
    })
}
