//! Tests of two engines and the memory store, in which the test itself makes every step.

mod cases;
mod holds;
mod pushed;
mod steps;
mod timing;
mod world;
