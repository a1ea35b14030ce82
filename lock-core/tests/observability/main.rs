//! Log events, spans and metrics, as an application's subscriber and recorder receive them.

mod blocking;
mod events;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "metrics")]
mod recorder;

use std::time::Duration;

use lock_core::{Client, ClientBuilder};
use lock_tests::{Deployment, Kind, unique_prefix};

/// Long enough to survive a busy machine, and short enough for a renewal to come soon.
const LEASE: Duration = Duration::from_secs(3);

/// A client of the shared server. Logs and metrics are global, so each test has its own labels.
async fn connect(builder: ClientBuilder) -> (Client, impl Fn(&str)) {
    let (deployment, prefix) = (Deployment::shared(Kind::Standalone), unique_prefix());
    let client = builder
        .prefix(&prefix)
        .connect(&deployment.url())
        .await
        .unwrap();
    let delete = move |name: &str| deployment.servers()[0].run(("DEL", format!("{prefix}{name}")));
    (client, delete)
}
