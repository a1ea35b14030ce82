//! Tests of two engines and the memory store, in which the test itself makes every step.

mod cases;
mod timing;
mod world;
