//! Whole deployments on one thread and a made-up clock. `docs/simulation.md` says how to use this.

mod caller;
mod exact;
mod faults;
mod host;
mod job;
mod latch;
mod link;
mod message;
mod network;
mod plan;
mod process;
mod random;
mod record;
mod rules;
mod seeds;
mod sequel;
mod setting;
mod site;
mod stored;
mod tasks;
mod trace;
mod walk;
mod world;
