//! Tests of the engine in a simulated world, where time is exact and a seed repeats a run.

mod cases;
mod timing;
mod world;
