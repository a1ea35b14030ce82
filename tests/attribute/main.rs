//! `#[distributed_lock]` against a real server.
//!
//! The lint levels are part of the test: the attribute must add no warning to any function here.

#![deny(unused, unfulfilled_lint_expectations)]
#![deny(clippy::pedantic)]

mod arguments;
mod blocking;
mod clients;
mod companions;
mod expressions;
mod handlers;
mod keys;
mod lints;
mod nesting;
mod options;
mod refusals;
mod shapes;
mod world;
