//! `#[distributed_lock]` against a real server.
//!
//! The lint levels are part of the test: the attribute must add no warning to any function here.

#![deny(unused, unfulfilled_lint_expectations)]
#![deny(clippy::pedantic)]

mod arguments;
mod clients;
mod companions;
mod keys;
mod lints;
mod options;
mod refusals;
mod shapes;
mod world;
