//! Which node has a lock, for those who limit their requests to each.

use std::sync::Arc;

use super::Redis;
use crate::protocol::{NodeId, Router};

impl Redis {
    /// `None` unless it is a Cluster.
    pub(crate) fn router(self: &Arc<Self>) -> Option<Router> {
        self.is_cluster().then(|| {
            let redis = self.clone();
            Router::new(move |name| {
                let node = redis.node_for(name);
                node.map_or_else(
                    |_| NodeId::default(),
                    |node| NodeId(Arc::as_ptr(&node).addr()),
                )
            })
        })
    }
}
