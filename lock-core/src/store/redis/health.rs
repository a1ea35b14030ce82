//! Whether the servers would grant a lock now.

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use redis::Value;

use super::connection::Delivery;
use super::script::HEALTH;
use super::{Redis, errors};
use crate::protocol::StoreError;

impl Redis {
    /// Writes on every primary, and has the replicas confirm it if a grant would need that. A
    /// beat then shows whether a grant would count.
    pub(crate) async fn check_health(&self) -> Result<(), StoreError> {
        let delivery = Delivery {
            replicas: self.replicas,
            ..Delivery::plain(self.timeout)
        };
        let (primaries, mut checks) = (self.primaries(), Vec::new());
        for node in &primaries {
            let Some(shard) = self.shard_on(node) else {
                continue;
            };
            let (layout, mut counter) = (&self.encoder.layout, Vec::new());
            layout.write_counter(&mut counter, shard);
            checks.push(async move {
                let call = HEALTH.call((2, layout.probe_key(shard), counter));
                match self.run_with(node, &HEALTH, &call, delivery).await? {
                    Value::Int(1) => node.gate.check(&self.primary(node)).boxed().await,
                    _ => Err(errors::garbled()),
                }
            });
        }
        if checks.is_empty() {
            return Err(StoreError::transient(
                "no node of the Cluster serves the locks' hash slots",
            ));
        }
        try_join_all(checks).await.map(drop)
    }
}
