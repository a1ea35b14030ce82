//! `lockctl`, run as a user would run it, against real servers.

#![cfg(all(feature = "cli", unix))]

mod doctor;
mod harness;
mod locks;
mod options;
mod run;
mod signals;
// It needs util-linux's setsid and GNU's env.
#[cfg(target_os = "linux")]
mod terminal;
