//! Cases in which the test itself makes every step, and asserts exactly what follows.

mod cards;
mod holds;
mod pushed;
mod queues;
mod scene;
mod timing;
