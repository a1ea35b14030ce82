//! What takes a server of its own, a proxy or another process to show.

/// Makes each case, an `async fn(Rig)`, a test that runs for each kind and each kind of traffic.
macro_rules! cases {
    ($kinds:expr, $traffic:expr => $($case:ident),+ $(,)?) => {$(
        mod $case {
            use super::*;

            #[test]
            fn test() {
                Rig::run($kinds, $traffic, |rig| Box::pin(super::$case(rig)));
            }
        }
    )+};
}

mod bad_neighbours;
mod blocking;
mod cancellation;
mod chains;
mod coordination;
mod crowds;
mod dead_crowds;
mod direct_socket;
mod expiries;
mod fast_paths;
mod forced_release;
mod foreign_keys;
mod logs;
mod memory_tokens;
mod processes;
mod pushed_grants;
mod replay;
mod rig;
mod runtimes;
mod stalled_queues;
mod stored_form;
mod strangers;
mod token_counter;
mod traffic;
mod unknown_errors;

mod prelude {
    pub use crate::rig::*;
    pub use lock_tests::burst;
    pub use lock_tests::cases::*;
}
