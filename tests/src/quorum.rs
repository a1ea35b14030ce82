use crate::server::address_list;
use crate::{Route, Server};

/// Independent servers, of which a majority decides.
pub struct Quorum {
    servers: Vec<Server>,
}

impl Quorum {
    pub fn start(route: Route, nodes: usize) -> Self {
        let servers = (0..nodes).map(|_| Server::start_routed(route, &[]));
        Self {
            servers: servers.collect(),
        }
    }

    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    pub fn url(&self) -> String {
        format!("redis+quorum://{}", address_list(&self.servers))
    }
}
