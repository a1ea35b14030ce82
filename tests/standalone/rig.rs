//! A server of the case's own, with one client behind a proxy and one beside it.

use futures_util::future::LocalBoxFuture;
use lock_tests::{Proxy, Route, Server};
use tokio::sync::Semaphore;

use lock_tests::cases::*;

/// Where [`KEY`] is under the default prefix.
pub const STORED_KEY: &str = "lock:report";
/// The `timeout` of the clients.
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// What the client did just before the case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    Idle,
    /// A burst, after which callers send their own requests on the client's direct socket.
    Dense,
}

pub const IDLE: &[Traffic] = &[Traffic::Idle];
pub const ANY_TRAFFIC: &[Traffic] = &[Traffic::Idle, Traffic::Dense];
pub const PLAIN: &[Kind] = &[Kind::Exclusive];

pub struct Rig {
    pub kind: Kind,
    pub traffic: Traffic,
    /// Behind the proxy.
    pub a: Client,
    pub b: Client,
    pub server: Server,
}

impl Rig {
    pub fn run(kinds: &[Kind], traffic: &[Traffic], case: fn(Rig) -> LocalBoxFuture<'static, ()>) {
        let pairs = kinds
            .iter()
            .flat_map(|kind| traffic.iter().map(|traffic| (*kind, *traffic)));
        // Starting every case's servers at once would starve the ones that hold leases.
        static TURNS: Semaphore = Semaphore::const_new(4);
        let _turn = runtime().block_on(TURNS.acquire());
        side_by_side(&Vec::from_iter(pairs), |(kind, traffic)| {
            Box::pin(async move {
                let server = Server::start_routed(Route::Proxied, &[]);
                let (a, b) = (
                    connect(&server.url()).await,
                    connect(&direct_url(&server)).await,
                );
                let rig = Self {
                    kind,
                    traffic,
                    a,
                    b,
                    server,
                };
                rig.warm_up().await;
                case(rig).await;
            })
        });
    }

    /// Sends the rig's kind of traffic.
    pub async fn warm_up(&self) {
        if self.traffic == Traffic::Idle {
            return;
        }
        // Bounded, because an overloaded machine cannot send densely.
        let (lock, mut cycles_since_open) = (self.a.lock("burst"), 0);
        for _ in 0..60 {
            lock.run(async |_| ()).await.unwrap();
            cycles_since_open += u32::from(self.has_direct_socket());
            if cycles_since_open == 3 {
                break;
            }
        }
    }

    pub fn has_direct_socket(&self) -> bool {
        self.proxy().open_connections() >= self.proxy().subscribers() + 2
    }

    pub fn proxy(&self) -> &Proxy {
        self.server.proxy()
    }

    pub fn lock(&self) -> Lock {
        self.kind.lock(&self.a, KEY, TWIN)
    }

    pub fn rival(&self) -> Lock {
        self.kind.rival(&self.b)
    }

    pub async fn await_waiters(&self, count: u32) {
        promptly(await_waiters(&self.b, KEY, count)).await;
    }

    /// Every key but the token counter.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        let mut keys = self.server.keys("");
        keys.retain(|key| key != b"lock:\xFFtoken");
        keys
    }

    pub async fn becomes_empty(&self) {
        promptly(eventually("no key is left", || self.keys().is_empty())).await;
    }

    pub fn assert_every_key_expires(&self) {
        for key in self.keys() {
            let expiry: i64 = self.server.query(("PTTL", &key));
            assert_ne!(expiry, -1, "{} has no expiry", key.escape_ascii());
        }
    }
}

pub fn direct_url(server: &Server) -> String {
    format!("redis://127.0.0.1:{}/", server.port())
}

pub async fn connect(url: &str) -> Client {
    Client::builder()
        .timeout(TIMEOUT)
        .connect(url)
        .await
        .unwrap()
}
