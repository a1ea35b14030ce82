//! lock-core's costs in round trips, through a link so slow that little else counts.

mod hand_over;
mod lock_all;

use anyhow::Result;
use lock_tests::{Cluster, Route, Server};

use crate::deployment::{FAR, Servers};
use crate::report::Report;
use crate::{Options, Part};

/// The servers of the parts that are wanted.
pub struct Sites {
    hand_over: Option<Servers>,
    lock_all: Option<(Server, Cluster)>,
}

impl Sites {
    pub fn start(options: &Options) -> Self {
        let hand_over = || Servers::behind_proxy(FAR);
        let lock_all = || (Server::start(), Cluster::start(Route::Direct));
        Self {
            hand_over: options.wants(Part::HandOver).then(hand_over),
            lock_all: options.wants(Part::LockAll).then(lock_all),
        }
    }

    pub fn measure(self, options: &Options, report: &mut Report) -> Result<()> {
        if let Some(servers) = self.hand_over {
            report.add(hand_over::measure(servers, options)?)?;
        }
        if let Some((server, cluster)) = self.lock_all {
            report.add(lock_all::measure(&server, &cluster, options)?)?;
        }
        Ok(())
    }
}
