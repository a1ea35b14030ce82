//! One case's view of a deployment: two clients under a prefix of their own, and a kind of lock.

use futures_util::future::LocalBoxFuture;
use lock_core::LockInfo;
use lock_tests::{Deployment, unique_prefix};

use lock_tests::cases::*;

pub struct World {
    pub kind: Kind,
    pub prefix: String,
    pub a: Client,
    /// Another client; in memory, where that would be another world, a clone of `a`.
    pub b: Client,
    /// `None` is `memory://`.
    deployment: Option<&'static Deployment>,
}

impl World {
    pub fn run(
        deployment: Option<lock_tests::Kind>,
        kinds: &[Kind],
        case: fn(World) -> LocalBoxFuture<'static, ()>,
    ) {
        let deployment = deployment.map(Deployment::shared);
        side_by_side(kinds, |kind| {
            Box::pin(async move {
                let world = Self::new(deployment, kind).await;
                if world.is_quorum() && matches!(kind, Kind::Permits | Kind::Fair) {
                    let message = assert_error!(world.lock().acquire().await, Invalid);
                    assert!(message.contains("quorum"), "{message}");
                    world.assert_free().await;
                } else {
                    case(world).await;
                }
            })
        });
    }

    async fn new(deployment: Option<&'static Deployment>, kind: Kind) -> Self {
        let prefix = unique_prefix();
        let a = connect(deployment, &prefix, |builder| builder)
            .await
            .unwrap();
        let mut world = Self {
            kind,
            prefix,
            b: a.clone(),
            a,
            deployment,
        };
        world.b = world.connect().await;
        world
    }

    pub fn is_memory(&self) -> bool {
        self.deployment.is_none()
    }

    pub fn is_quorum(&self) -> bool {
        matches!(self.deployment, Some(Deployment::Quorum(_)))
    }

    pub fn can_scan(&self) -> bool {
        !matches!(self.deployment, Some(Deployment::Twemproxy(_)))
    }

    /// One more client like `b`.
    pub async fn connect(&self) -> Client {
        if self.is_memory() {
            self.a.clone()
        } else {
            self.connect_with(|builder| builder).await
        }
    }

    /// A new client, which in memory is a new world.
    pub async fn connect_with(&self, settings: impl Settings) -> Client {
        self.try_connect_with(settings).await.unwrap()
    }

    pub async fn try_connect_with(&self, settings: impl Settings) -> Result<Client, Error> {
        connect(self.deployment, &self.prefix, settings).await
    }

    /// The builder and the URL for a new client.
    pub fn settings(&self) -> (ClientBuilder, String) {
        usual_settings(self.deployment, &self.prefix)
    }

    /// The lock under test, on `a`.
    pub fn lock(&self) -> Lock {
        self.lock_on(&self.a)
    }

    pub fn lock_on(&self, client: &Client) -> Lock {
        self.kind.lock(client, KEY, TWIN)
    }

    /// A lock that conflicts with the one under test, on `b`.
    pub fn rival(&self) -> Lock {
        self.rival_on(&self.b)
    }

    pub fn rival_on(&self, client: &Client) -> Lock {
        self.kind.rival(client)
    }

    pub fn names(&self) -> &'static [&'static str] {
        if self.kind == Kind::All {
            &[KEY, TWIN]
        } else {
            &[KEY]
        }
    }

    /// Deletes the lock behind its holder's back.
    pub fn displace(&self) {
        for name in self.names() {
            let key = format!("{}{name}", self.prefix);
            match self.deployment {
                Some(deployment) => deployment.run(&key, ("DEL", &key)),
                None => self.a.simulator().unwrap().lose(name),
            }
        }
    }

    /// Starts an acquire, and returns once it has its place in the queue.
    pub async fn enqueue(&self, lock: Lock) -> Waiter {
        // A client counts its own waiters before the server knows of them, so a third one looks.
        let observer = self.connect().await;
        let waiters = async || observer.inspect(KEY).await.unwrap().unwrap().waiters;
        let before = waiters().await;
        let waiter = spawn_acquire(lock);
        eventually_async("the waiter has queued", async || waiters().await > before).await;
        waiter
    }

    pub async fn info(&self) -> LockInfo {
        self.b
            .inspect(KEY)
            .await
            .unwrap()
            .expect("the key is taken")
    }

    pub async fn time_left(&self) -> Duration {
        self.info().await.time_left.expect("the key has an expiry")
    }

    pub async fn hold_count(&self) -> u32 {
        self.info().await.hold_count
    }

    pub async fn waiters(&self) -> u32 {
        self.info().await.waiters
    }

    async fn holds(&self) -> Vec<LockInfo> {
        let infos = try_join_all(self.names().iter().map(|name| self.b.inspect(name))).await;
        infos.unwrap().into_iter().flatten().collect()
    }

    /// Asks from another task, because in memory `b` would re-enter the caller's scope.
    pub async fn assert_taken(&self) {
        assert_error!(spawn_acquire(self.rival().wait(ZERO)).await.unwrap(), Busy);
    }

    pub async fn assert_free(&self) {
        let holds = self.holds().await;
        assert!(holds.is_empty(), "{holds:?}");
    }

    /// Waits until the lock is free, and nothing of it is left on any server.
    pub async fn becomes_free(&self) {
        promptly(eventually_async("the lock is free", async || {
            self.holds().await.is_empty()
        }))
        .await;
        if let Some(deployment) = self.deployment {
            promptly(eventually("no key is left", || {
                deployment.leftovers(&self.prefix).is_empty()
            }))
            .await;
        }
    }
}

pub trait Settings: FnOnce(ClientBuilder) -> ClientBuilder {}
impl<F: FnOnce(ClientBuilder) -> ClientBuilder> Settings for F {}

fn usual_settings(deployment: Option<&Deployment>, prefix: &str) -> (ClientBuilder, String) {
    let (builder, url) = match deployment {
        Some(deployment) => (deployment.builder(), deployment.url()),
        None => (Client::builder(), "memory://".to_owned()),
    };
    (builder.prefix(prefix).timeout(SLACK / 3), url)
}

async fn connect(
    deployment: Option<&Deployment>,
    prefix: &str,
    settings: impl Settings,
) -> Result<Client, Error> {
    let (builder, url) = usual_settings(deployment, prefix);
    // Redis serves nobody while it works through a burst of handshakes, and leases would run out.
    static HANDSHAKE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _one_at_a_time = if url.starts_with("rediss") {
        Some(HANDSHAKE.lock().await)
    } else {
        None
    };
    settings(builder).connect(&url).await
}
