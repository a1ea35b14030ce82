//! The released library beside today's, each in a process of its own. `make upgrade` runs this.
//!
//! To add a case, write a `fn(&Stage)`, and name it in its file's `cases!`.

/// Makes a test of each case for each deployment, and for each version in the first role.
/// The cases under `in_both_modes` are also run with both clients in Redisson mode.
macro_rules! cases {
    (in_both_modes: $both:tt, in_native_mode: $native:tt $(,)?) => {
        mod native {
            cases!(@stages Native $both);
        }
        mod native_only {
            cases!(@stages Native $native);
        }
        mod redisson {
            cases!(@stages Redisson $both);
        }
    };
    (@stages $mode:ident []) => {};
    (@stages $mode:ident $cases:tt) => {
        cases!(@tests one_server_released_first: Standalone $mode Released $cases);
        cases!(@tests one_server_current_first: Standalone $mode Current $cases);
        cases!(@tests cluster_released_first: Cluster $mode Released $cases);
        cases!(@tests cluster_current_first: Cluster $mode Current $cases);
    };
    (@tests $module:ident: $kind:ident $mode:ident $first:ident [$($case:ident),+ $(,)?]) => {
        mod $module {
            use crate::peer::Version;
            use crate::stage::{Mode, Stage};
            $(
                #[test]
                fn $case() {
                    let stage = Stage::new(lock_tests::Kind::$kind, Mode::$mode, Version::$first);
                    super::super::$case(&stage);
                }
            )+
        }
    };
}

mod coordination;
mod defaults;
mod exclusion;
mod operating;
mod peer;
#[path = "../peer/protocol.rs"]
mod protocol;
mod stage;
mod stored_format;
mod tokens;
mod waiting;
