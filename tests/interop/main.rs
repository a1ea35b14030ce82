//! The real Redisson against this library, on one server and on Cluster.
//!
//! `make interop` builds the Java side and runs this once for each version of Redisson.

/// Makes two tests of each `async fn(&Stage)`, one for each deployment.
macro_rules! on_both_deployments {
    ($($scenario:ident),+ $(,)?) => {
        on_both_deployments!(@module one_server: $($scenario),+);
        on_both_deployments!(@module cluster: $($scenario),+);
    };
    (@module $stage:ident: $($scenario:ident),+) => {
        mod $stage {
            $(
                #[tokio::test]
                async fn $scenario() {
                    super::$scenario(crate::stage::Stage::$stage()).await;
                }
            )+
        }
    };
}

mod exclusion;
mod java;
mod operating;
mod sale;
mod stage;
mod wake_ups;
