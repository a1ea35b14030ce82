//! A holder, and a rival that wants its lock. When the rival enters, the holder must have stopped.

use futures_util::future::join_all;
use lock_core::{ClientBuilder, Held};
use tokio::task::JoinHandle;

use crate::prelude::*;

pub struct Duel {
    guard: Guard,
    /// Gives whether the holder still held when the rival entered.
    rival: JoinHandle<bool>,
}

impl Duel {
    /// The rival tries again and again.
    pub fn against_attempts(guard: Guard, rival: Lock) -> Self {
        Self::new(guard, async move { keep_trying(&rival).await })
    }

    /// The rival tries with no pause, as the only caller of its client, so that it takes shortcuts.
    pub fn against_dense_attempts(guard: Guard, rival: Lock) -> Self {
        Self::new(guard, async move {
            loop {
                match rival.try_acquire().await {
                    Ok(Some(guard)) => return guard,
                    Ok(None) => {}
                    Err(Error::Unavailable { .. }) => sleep(RETRY / 10).await,
                    Err(error) => panic!("{error}"),
                }
            }
        })
    }

    /// The rival starts a new wait again and again, so a `lock_all` keeps asking for all its keys at once.
    pub fn against_short_waits(guard: Guard, rival: Lock) -> Self {
        let rival = rival.wait(RETRY);
        Self::new(guard, async move {
            loop {
                match rival.acquire().await {
                    Ok(guard) => return guard,
                    Err(Error::Busy { .. } | Error::Unavailable { .. }) => {}
                    Err(error) => panic!("{error}"),
                }
            }
        })
    }

    /// The rival makes one long wait.
    pub fn against_waiter(guard: Guard, rival: Lock) -> Self {
        let rival = rival.wait_forever();
        Self::new(guard, async move { rival.acquire().await.unwrap() })
    }

    /// `holder` takes the lock `name`, which `rival` then tries for.
    pub async fn over(name: &str, holder: &Client, rival: &Client) -> Self {
        Self::against_attempts(hold(holder, name).await, rival.lock(name))
    }

    fn new(guard: Guard, entry: impl Future<Output = Guard> + Send + 'static) -> Self {
        let held = Held::clone(&guard);
        let rival = tokio::spawn(async move {
            let _next = entry.await;
            held.is_held()
        });
        Self { guard, rival }
    }

    /// Waits until each rival has entered, alone. Gives the guards that were lost.
    pub async fn settle(duels: impl IntoIterator<Item = Self>) -> Vec<Guard> {
        let outcomes = join_all(duels.into_iter().map(async |Self { guard, rival }| {
            let what = format!("the rival gets {:?}", guard.key());
            (soon(&what, rival).await.unwrap(), guard)
        }));
        let outcomes = outcomes.await;
        let shared = outcomes.iter().filter(|(overlapped, _)| *overlapped);
        let shared = Vec::from_iter(shared.map(|(_, guard)| guard.key()));
        assert!(shared.is_empty(), "two holders at once of {shared:?}");
        outcomes.into_iter().map(|(_, guard)| guard).collect()
    }
}

/// Duels on one server: with holders that stay in touch, get no notices or are cut off, and over
/// each kind of lock.
pub struct Duels {
    reconnecting: Client,
    deaf: Client,
    cut_off: Client,
    rival: Client,
    _deaf_link: Proxy,
    cut_link: Proxy,
    duels: Vec<Duel>,
}

impl Duels {
    /// No lock is taken yet.
    pub async fn connect(builder: ClientBuilder, server: &Server) -> Self {
        let (deaf_link, cut_link) = (Proxy::start(server), Proxy::start(server));
        refuse_subscriptions(&deaf_link);
        let client = async |url: String| connect_with(builder.clone(), &url).await;
        Self {
            reconnecting: client(server.bare_url()).await,
            deaf: client(deaf_link.bare_url()).await,
            cut_off: client(cut_link.bare_url()).await,
            rival: client(server.bare_url()).await,
            _deaf_link: deaf_link,
            cut_link,
            duels: Vec::new(),
        }
    }

    /// Takes locks of every kind, and cuts one holder off.
    pub async fn begin(&mut self) {
        let (holder, rival) = (&self.cut_off, &self.rival);
        let permits = |client: &Client| client.lock("permits").permits(5);
        for (ours, theirs) in [
            (holder.lock("read").shared(), rival.lock("read")),
            (holder.lock("fair").fair(), rival.lock("fair").fair()),
            (holder.lock_all(["one", "both"]), rival.lock("both")),
            (self.deaf.lock("fixed").renew(false), rival.lock("fixed")),
            (permits(holder).weight(5), permits(rival)),
        ] {
            let guard = ours.acquire().await.unwrap();
            self.duels.push(Duel::against_waiter(guard, theirs));
        }
        self.begin_exclusive().await;
    }

    /// Takes only exclusive locks, and cuts one holder off.
    pub async fn begin_exclusive(&mut self) {
        for (name, holder) in [
            ("reconnecting", &self.reconnecting),
            ("deaf", &self.deaf),
            ("cut off", &self.cut_off),
        ] {
            self.duels.push(Duel::over(name, holder, &self.rival).await);
            let name = format!("{name}, awaited");
            let (guard, theirs) = (hold(holder, &name).await, self.rival.lock(name));
            self.duels.push(Duel::against_waiter(guard, theirs));
        }
        self.cut_link.silence();
    }

    /// Waits until each rival has entered, alone.
    pub async fn settle(self) {
        Duel::settle(self.duels).await;
        // Or its client, as it is dropped, would wait for its releases in vain.
        self.cut_link.heal();
    }
}
