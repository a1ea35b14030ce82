//! A server of the case's own, with one client behind a proxy and one beside it.

use std::sync::{Arc, Mutex};

use futures_util::future::LocalBoxFuture;
use lock_tests::{Proxy, Route, Server, burst};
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
    /// The case fails unless it does send some there.
    Dense,
}

/// A stall of a second closes the direct socket. A case that missed it is played again.
const PLAYS: u32 = 6;

pub const IDLE: &[Traffic] = &[Traffic::Idle];
pub const ANY_TRAFFIC: &[Traffic] = &[Traffic::Idle, Traffic::Dense];
pub const PLAIN: &[Kind] = &[Kind::Exclusive];

pub struct Rig {
    pub kind: Kind,
    pub traffic: Traffic,
    /// Behind the proxy.
    pub a: Client,
    pub b: Client,
    pub server: Arc<Server>,
    stretches: Arc<Mutex<Stretches>>,
}

/// Counts of script calls.
#[derive(Clone, Copy, Debug)]
struct Calls {
    all: u64,
    direct: u64,
}

impl Calls {
    fn so_far(proxy: &Proxy) -> Self {
        Self {
            all: proxy.count("evalsha") + proxy.count("hdel"),
            direct: proxy.direct_calls(),
        }
    }
}

/// What the case itself sent, from each burst to the next.
#[derive(Debug, Default)]
struct Stretches {
    start: Option<Calls>,
    ended: Vec<Calls>,
}

impl Stretches {
    fn end(&mut self, proxy: &Proxy) {
        let now = Calls::so_far(proxy);
        let stretch = self.start.take().map(|start| Calls {
            all: now.all - start.all,
            direct: now.direct - start.direct,
        });
        self.ended.extend(stretch.filter(|calls| calls.all > 0));
    }

    fn each_used_the_direct_socket(&self) -> bool {
        !self.ended.is_empty() && self.ended.iter().all(|calls| calls.direct > 0)
    }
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
                for play in 1.. {
                    let rig = Self::start(kind, traffic).await;
                    let (server, stretches) = (rig.server.clone(), rig.stretches.clone());
                    case(rig).await;
                    let mut stretches = stretches.lock().unwrap();
                    stretches.end(server.proxy());
                    // The chain of a `lock_all` always goes by the driver.
                    let may_miss_it = traffic == Traffic::Idle || kind == Kind::All;
                    if may_miss_it || stretches.each_used_the_direct_socket() {
                        break;
                    }
                    assert!(play < PLAYS, "it misses the direct socket: {stretches:?}");
                }
            })
        });
    }

    async fn start(kind: Kind, traffic: Traffic) -> Self {
        let server = Arc::new(Server::start_routed(Route::Proxied, &[]));
        let rig = Self {
            kind,
            traffic,
            a: connect(&server.url()).await,
            b: connect(&direct_url(&server)).await,
            server,
            stretches: Arc::default(),
        };
        rig.warm_up().await;
        rig
    }

    /// Makes `a` a new client, which has sent no traffic yet.
    pub async fn replace_client(&mut self) {
        self.stretches.lock().unwrap().end(self.proxy());
        self.a = connect(&self.server.url()).await;
    }

    /// Sends the rig's kind of traffic.
    pub async fn warm_up(&self) {
        if self.traffic == Traffic::Dense {
            self.stretches.lock().unwrap().end(self.proxy());
            self.reach_direct_socket().await;
            self.stretches.lock().unwrap().start = Some(Calls::so_far(self.proxy()));
        }
    }

    /// Takes and releases a lock on `a` until both requests go on the direct socket.
    pub async fn reach_direct_socket(&self) {
        let lock = self.a.lock("burst");
        eventually_async("a cycle takes the direct socket", async || {
            let before = self.proxy().direct_calls();
            lock.run(async |_| ()).await.unwrap();
            let was_direct = self.proxy().direct_calls() >= before + 2;
            if !was_direct {
                burst(&self.a, "burst").await;
            }
            was_direct
        })
        .await;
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

    /// The keys in which holders describe themselves. They come and go by the clock.
    pub fn cards(&self) -> Vec<Vec<u8>> {
        let mut keys = self.server.keys("");
        keys.retain(|key| key.starts_with(b"lock:\xFFcards:"));
        keys
    }

    /// Every key but the token counter and the cards.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        let mut keys = self.server.keys("");
        keys.retain(|key| key != b"lock:\xFFtoken" && !key.starts_with(b"lock:\xFFcards:"));
        keys
    }

    pub async fn becomes_empty(&self) {
        let start = Instant::now();
        eventually("no key is left", || {
            let left = self.keys().join(&b' ');
            let is_in_time = left.is_empty() || start.elapsed() < SLACK;
            assert!(is_in_time, "keys are left: {}", left.escape_ascii());
            left.is_empty()
        })
        .await;
    }

    pub fn assert_every_key_expires(&self) {
        for key in [self.keys(), self.cards()].concat() {
            let expiry: i64 = self.server.query(("PTTL", &key));
            assert_ne!(expiry, -1, "{} has no expiry", key.escape_ascii());
        }
    }
}

pub fn direct_url(server: &Server) -> String {
    format!("redis://127.0.0.1:{}/?grace=0", server.port())
}

pub async fn connect(url: &str) -> Client {
    Client::builder()
        .grace(Duration::ZERO)
        .timeout(TIMEOUT)
        .connect(url)
        .await
        .unwrap()
}
