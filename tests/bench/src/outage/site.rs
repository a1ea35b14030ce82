//! The servers for each form of outage, and how the outage begins and ends.

use std::time::Duration;

use clap::ValueEnum;
use lock_tests::{Deployment, Kind, Proxy, Route, Server};

use crate::deployment::outlast_grace;

/// Between the bytes of a slow node's replies, so that it is never silent for long.
const SLOW_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Form {
    /// Connections are refused
    Refused,
    /// Connections are accepted and closed
    Closed,
    /// Silence, after which the traffic arrives late
    Stalled,
    /// Silence, after which only new connections work
    BlackHole,
    /// One node in a quorum of three is slow
    SlowNode,
    /// `replicas(1)` with the replica down
    ReplicaDown,
}

pub struct Site {
    form: Form,
    deployment: Deployment,
    /// The way to the first server, if the outage is the network's.
    proxy: Option<Proxy>,
}

impl Site {
    pub fn start(form: Form) -> Self {
        let deployment = match form {
            Form::SlowNode => Deployment::start(Kind::Quorum, Route::Direct),
            Form::ReplicaDown => Deployment::start(Kind::Replicas, Route::Direct),
            _ => Deployment::start(Kind::Standalone, Route::Direct),
        };
        let is_crash = matches!(form, Form::Refused | Form::ReplicaDown);
        Self {
            form,
            proxy: (!is_crash).then(|| Proxy::start(&deployment.servers()[0])),
            deployment,
        }
    }

    pub fn url(&self) -> String {
        let (url, first) = (self.deployment.bare_url(), &self.deployment.servers()[0]);
        match &self.proxy {
            Some(proxy) => url.replacen(&first.address(), &proxy.address(), 1),
            None => url,
        }
    }

    /// How many replicas the client is to require.
    pub fn replicas(&self) -> u32 {
        (self.form == Form::ReplicaDown).into()
    }

    pub fn outlast_grace(&self) {
        self.deployment.servers().iter().for_each(outlast_grace);
    }

    pub fn begin_outage(&self) {
        match (&self.proxy, self.form) {
            (None, _) => self.victim().kill(),
            (Some(proxy), Form::Closed) => proxy.refuse(),
            (Some(proxy), Form::SlowNode) => proxy.trickle_replies(SLOW_PAUSE),
            (Some(proxy), _) => proxy.silence(),
        }
    }

    /// Returns once the servers answer. The grace of one that has restarted is still to come.
    pub fn end_outage(&self) {
        match (&self.proxy, self.form) {
            (None, _) => self.victim().restart_empty(),
            (Some(proxy), Form::BlackHole) => proxy.admit_new(),
            (Some(proxy), _) => proxy.heal(),
        }
        if self.replicas() > 0 {
            self.deployment.servers()[0].wait_for_replicas(self.replicas());
        }
    }

    /// The server that crashes: the replica, if there is one.
    fn victim(&self) -> &Server {
        &self.deployment.servers()[self.replicas() as usize]
    }
}
