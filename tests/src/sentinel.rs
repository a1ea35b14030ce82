use std::collections::HashMap;
use std::time::Duration;

use crate::server::address_list;
use crate::{Replicated, Route, Server, wait_until};

const SERVICE: &str = Sentinel::SERVICE;
const REPLICAS: u32 = 2;
const SENTINELS: u32 = 3;

/// A primary with two replicas, watched by three sentinels.
pub struct Sentinel {
    sentinels: Vec<Server>,
    group: Replicated,
}

impl Sentinel {
    pub const SERVICE: &str = "locks";

    /// `route` is that of the data servers; sentinels are always reached directly.
    pub fn start(route: Route) -> Self {
        Self::watch(Replicated::start(route, REPLICAS), &[], None)
    }

    /// The data servers and the sentinels each demand their own password.
    pub fn start_with_passwords(data: &str, sentinel: &str) -> Self {
        let data_args = ["--requirepass", data, "--masterauth", data];
        let group = Replicated::start_with(Route::Direct, REPLICAS, &data_args);
        Self::watch(group, &["--requirepass", sentinel], Some(data))
    }

    fn watch(group: Replicated, args: &[&str], data_password: Option<&str>) -> Self {
        let args = [args, &["--sentinel"]].concat();
        let sentinels = (0..SENTINELS).map(|_| Server::start_with(&args));
        let set = Self {
            sentinels: sentinels.collect(),
            group,
        };
        let (port, majority) = (set.group.primary().public_port(), SENTINELS / 2 + 1);
        for sentinel in &set.sentinels {
            sentinel.run(("SENTINEL", "MONITOR", SERVICE, "127.0.0.1", port, majority));
            sentinel.run(("SENTINEL", "SET", SERVICE, "failover-timeout", 5_000));
            if let Some(password) = data_password {
                sentinel.run(("SENTINEL", "SET", SERVICE, "auth-pass", password));
                // Redis 6.2 logs in only on new connections.
                sentinel.run(("SENTINEL", "RESET", SERVICE));
            }
        }
        wait_until("the sentinels know each other and the replicas", || {
            set.sentinels.iter().all(knows_everyone)
        });
        set
    }

    /// Sets how long a primary must be unreachable before it is replaced. The default is 30 s.
    pub fn fail_over_after(&self, silence: Duration) {
        let millis = silence.as_millis().to_string();
        for sentinel in &self.sentinels {
            sentinel.run((
                "SENTINEL",
                "SET",
                SERVICE,
                "down-after-milliseconds",
                &millis,
            ));
        }
    }

    pub fn url(&self) -> String {
        format!(
            "redis+sentinel://{}/{SERVICE}",
            address_list(&self.sentinels)
        )
    }

    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// The data servers.
    pub fn servers(&self) -> &[Server] {
        self.group.servers()
    }

    /// The primary, once all the sentinels that answer name the same one.
    pub fn primary(&self) -> &Server {
        let mut agreed = None;
        wait_until("the sentinels agree on the primary", || {
            agreed = self.agreed_primary();
            agreed.is_some()
        });
        agreed.expect("the wait ends only on agreement")
    }

    /// Promotes a replica as an operator would, and returns it. The old primary keeps its
    /// sockets, and takes writes for some seconds more.
    pub fn fail_over(&self) -> &Server {
        let old = self.primary();
        // A failover can time out, so ask until one succeeds. Asking while one runs does nothing.
        wait_until("a sentinel promotes a replica", || {
            let mut answering = self
                .sentinels
                .iter()
                .filter_map(|sentinel| Some((sentinel, named_port(sentinel)?)));
            let (leader, port) = answering.next().expect("a sentinel answers");
            if port == old.public_port() {
                leader.probe::<()>(("SENTINEL", "FAILOVER", SERVICE));
            }
            port != old.public_port()
        });
        self.successor_of(old)
    }

    /// Waits until the sentinels agree on a primary other than `old`.
    pub fn successor_of(&self, old: &Server) -> &Server {
        wait_until("another server is the primary", || {
            self.agreed_primary()
                .is_some_and(|new| new.port() != old.port())
        });
        self.primary()
    }

    fn agreed_primary(&self) -> Option<&Server> {
        let mut named = self.sentinels.iter().filter_map(named_port);
        let port = named.next()?;
        let primary = self
            .servers()
            .iter()
            .find(|server| server.public_port() == port);
        primary.filter(|_| named.all(|other| other == port))
    }
}

/// The port of the primary according to `sentinel`, if that answers.
fn named_port(sentinel: &Server) -> Option<u16> {
    let (_host, port): (String, u16) =
        sentinel.probe(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE))?;
    Some(port)
}

fn knows_everyone(sentinel: &Server) -> bool {
    let state: HashMap<String, String> = sentinel.query(("SENTINEL", "MASTER", SERVICE));
    state["num-slaves"] == REPLICAS.to_string()
        && state["num-other-sentinels"] == (SENTINELS - 1).to_string()
}
