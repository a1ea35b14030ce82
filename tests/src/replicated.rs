use crate::{Route, Server};

/// Replicas get their first copy at once, rather than after five seconds.
pub(crate) const PROMPT_SYNC: [&str; 2] = ["--repl-diskless-sync-delay", "0"];

/// A primary and its replicas, with nothing that fails over.
pub struct Replicated {
    /// The primary comes first.
    servers: Vec<Server>,
}

impl Replicated {
    pub fn start(route: Route, replicas: u32) -> Self {
        Self::start_with(route, replicas, &[])
    }

    /// Gives `args` to every server.
    pub fn start_with(route: Route, replicas: u32, args: &[&str]) -> Self {
        let args = [&PROMPT_SYNC, args].concat();
        let servers = (0..=replicas).map(|_| Server::start_routed(route, &args));
        let group = Self {
            servers: servers.collect(),
        };
        for replica in group.replicas() {
            replica.follow(group.primary());
        }
        group.primary().wait_for_replicas(replicas);
        group
    }

    /// The server that started as the primary.
    pub fn primary(&self) -> &Server {
        &self.servers[0]
    }

    pub fn replicas(&self) -> &[Server] {
        &self.servers[1..]
    }

    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    pub fn url(&self) -> String {
        self.primary().url()
    }
}
