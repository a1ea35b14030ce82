//! Small tools that know nothing about locks.

mod clock;
mod escape;
mod fork;
#[cfg(test)]
pub(crate) mod fuzz;
mod id_map;
#[cfg(test)]
pub(crate) mod made_up_clock;
mod non_empty;
mod panics;
mod thread_end;
mod time;

pub(crate) use self::clock::Clock;
pub(crate) use self::escape::{escape, one_line, unescape};
pub(crate) use self::fork::Process;
pub(crate) use self::id_map::IdMap;
pub(crate) use self::non_empty::NonEmpty;
pub(crate) use self::panics::{catch_panic, guarded, locked, panic_message, supervise};
pub(crate) use self::thread_end::can_enter_a_runtime;
pub(crate) use self::time::{Latest, Timestamp, block_until, earliest, sleep_until};

/// 64 bits from the system's generator, so that no other process has them. A system without one
/// can't make a `HashMap` or a Tokio runtime either.
pub(crate) fn random_id() -> u64 {
    getrandom::u64().expect("the system has no source of random numbers")
}

/// Property tests draw the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x10c4),
        failure_persistence: None,
        ..Default::default()
    }
}
