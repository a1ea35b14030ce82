//! Configuring a client.

use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
#[cfg(feature = "tls-no-provider")]
use crate::model::Certificates;
use crate::model::{AddressMap, Credentials, Dialect, Provider, Result, Settings};
use crate::protocol::ClientEvent;
use crate::runtime::{Driver, Reporter};
use crate::store::{Address, Remarks};

/// Configures a [`Client`]. A wrong setting is reported by [`connect`](Self::connect).
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> lock_core::Result<()> {
/// let client = lock_core::Client::builder()
///     .prefix("shop:lock:")
///     .lease(Duration::from_secs(10))
///     .connect("memory://")
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until it connects"]
pub struct ClientBuilder {
    pub(crate) settings: Settings,
}

impl Client {
    /// Connects with the default settings, and checks the server.
    ///
    /// | URL | Store |
    /// |---|---|
    /// | `redis://user:password@host:6379/0` | One server |
    /// | `redis+unix:///run/redis.sock` | One server, on a Unix socket |
    /// | `redis+cluster://host:port,host:port` | Redis Cluster |
    /// | `redis+sentinel://host:port,host:port/service/0` | A primary that Sentinel watches |
    /// | `redis+quorum://host:port,host:port,host:port` | A majority of independent servers |
    /// | `memory://` | This client's own memory, for tests |
    /// | `memory://?clock=tokio` | The same, on the clock of the Tokio runtime that connects |
    ///
    /// # Writing a URL
    ///
    /// - With the `tls` feature, `rediss` in place of `redis` uses TLS. `#insecure` at the end turns
    ///   verification off, for every server. You can also write `valkey` and `valkeys`.
    /// - The login goes before the first host, and applies to all hosts. In it, write `/ ? # @ %` as
    ///   `%2F %3F %23 %40 %25`. `redis://:password@host` has no user name, and `redis://app@host` an
    ///   empty password, which suits a `nopass` user.
    /// - An IPv6 address goes in brackets: `redis://[::1]:6379`.
    /// - The default port is 6379, or 26379 for a sentinel. The default database is 0. A Redis Cluster
    ///   has no other. A Valkey 9 Cluster can have several, which is not tested.
    ///
    /// | Parameter | Meaning |
    /// |---|---|
    /// | `grace=5s` | The same as [`ClientBuilder::grace`] |
    /// | `db`, `user`, `pass` | The database and the login, for a Unix socket. Write `+ & # %` as `%2B %26 %23 %25`. |
    /// | `sentinel_username`, `sentinel_password` | The sentinels' own login. Write `& # @ %` as `%26 %23 %40 %25`. |
    /// | `sentinel_tls=true` or `false` | Whether the sentinels have TLS, if they differ from the data servers |
    ///
    /// Other libraries also read the database, the login, the servers or TLS from parameters, such as
    /// `db=3` or `ssl=true`. Unless those agree with the rest of the URL, they are refused, with what to
    /// write instead. `protocol` changes nothing, and any other parameter is ignored with a warning.
    ///
    /// # Sentinel
    ///
    /// - One sentinel that answers is enough to connect. The client dials the others with the same login.
    /// - One address may stand for all sentinels, as a Kubernetes Service does.
    /// - Sentinels that you rebuild count failovers from 0 again. The client follows them to another
    ///   primary once a majority of the old number names it, and none has named the old one for 5 s. If
    ///   you rebuild with fewer sentinels than that majority, restart the clients.
    ///
    /// # Cluster
    ///
    /// - One of the named nodes must answer now. After that, the client does not depend on them.
    /// - Requests share a script call only within one hash slot. Names with the same hash tag, such as
    ///   `{show:7}seat:1` and `{show:7}seat:2`, are in one slot.
    /// - A token counter stays in each slot that has ever had a lock. The first lock there makes it,
    ///   which takes a few more round trips.
    /// - A node that gets new slots waits out a grace if the client cannot ask their old owner about
    ///   them. That is so if another primary is silent, or if the old owner has no slots left.
    /// - A node that loses slots may also wait out a grace, if `INFO commandstats` cannot rule out a
    ///   flush: it is hidden, or shows a `FLUSHALL`, a `FLUSHDB` or a `CONFIG RESETSTAT` since the start.
    ///   Before Redis 7, any `CONFIG` counts.
    /// - A node that announces the host `?` cannot be reached, unless it is the only node. Its locks get
    ///   [`Unavailable`](crate::Error::Unavailable), and the others work.
    ///
    /// # Quorum
    ///
    /// - It needs three servers or more, and does not wait for a slow minority. The time that a grant
    ///   takes counts against its lease.
    /// - A server does not vote during its grace. With `grace=0`, keep clients away from a restarted
    ///   server for the longest lease in use.
    /// - Two names for one server are refused, or have one vote if the client finds out later. With
    ///   `grace=0`, it notices only an address that is repeated exactly.
    /// - Every client must spell the addresses the same way, in any order. Otherwise two readers that
    ///   ask at the same moment can, rarely, get the same token.
    ///
    /// # Tokio's clock
    ///
    /// On Tokio's clock, a test with paused time is instant and repeatable. Such a client closes when
    /// its runtime shuts down, and a blocking call on it can't wait.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> lock_core::Result<()> {
    /// // In a `#[tokio::test(start_paused = true)]`:
    /// let client = lock_core::Client::connect("memory://?clock=tokio").await?;
    /// let guard = client.lock("report").max_hold(Duration::from_secs(3600)).acquire().await?;
    /// guard.lost().await; // An hour passes in no time.
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`ClientBuilder::connect`].
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe. Dropping the future stops the attempt, and closes its connections.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::builder().connect(url).await
    }

    /// Starts configuring a client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }
}

impl ClientBuilder {
    /// What every key and channel starts with. The default is `lock:`. It may be empty, and can have up
    /// to 4,096 bytes. An ACL's key and channel patterns must cover it.
    ///
    /// On a Cluster, a hash tag in it puts every lock in one slot. Moving that slot then always costs a
    /// [grace](Self::grace), and ends the holds if it takes longer than one. An unclosed `{` or an empty
    /// `{}` is refused there.
    pub fn prefix(mut self, prefix: &str) -> Self {
        self.settings.prefix = Some(prefix.to_owned());
        self
    }

    /// The lease of locks that set none: the longest that a dead holder blocks the others. The default is 30 s.
    ///
    /// For holds to survive a failover, make it at least 1.5 × (failover time + [`grace`](Self::grace)).
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// The wait of locks that set none. The default is 30 s. It covers both a busy lock and an outage.
    ///
    /// | What happens to a request | What the client does |
    /// |---|---|
    /// | No answer, or an error that passes, such as `LOADING`, `BUSY`, `OOM`, `READONLY` or `CLUSTERDOWN` | It retries until the wait ends, at most half a second apart. |
    /// | An error that no retry can mend: a wrong login, an ACL rule, a missing command | It returns [`Rejected`](crate::Error::Rejected) at once. |
    /// | An error that it does not know, such as a proxy's | It retries. After a [`timeout`](Self::timeout) of only such errors it returns [`Unavailable`](crate::Error::Unavailable), however long the wait. |
    ///
    /// An outage builds no backlog of requests. While a connection fails, only a few acquires are sent on
    /// it at a time. The others wait in the client, and their waits still end on time.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.settings.wait = wait;
        self
    }

    /// Ends a wait with [`Error::Unavailable`](crate::Error::Unavailable) once Redis has been unable
    /// to serve it for this long, however long it would wait for a busy lock. The default is no limit.
    /// Only a lock with [`wait_forever`](crate::Lock::wait_forever) outlasts it. It also ends a
    /// re-entry, a `resume`, a `detach`, a `downgrade` and a [`Watch::next`](crate::Watch::next), but no hold.
    ///
    /// The time counts from the first request that failed, and no sooner than the wait began. It starts
    /// over when Redis answers. A request that gets no answer fails only after [`timeout`](Self::timeout).
    /// A [`grace`](Self::grace) counts as an outage, so make this longer to ride out a failover.
    pub fn outage_wait(mut self, limit: Duration) -> Self {
        self.settings.outage_wait = limit;
        self
    }

    /// Logs in with what `provider` gives, in place of the URL's user and password. Sentinels keep
    /// their own login.
    ///
    /// It is asked when a connection opens, after a refused login, and before an answer
    /// [expires](Credentials::expires_in). Connections that open within a second share one answer. Each
    /// call has a thread to itself, in a Tokio runtime of the client's, so it may block.
    ///
    /// ```no_run
    /// use lock_core::{Client, Credentials};
    ///
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// let builder = Client::builder().credentials(|| async {
    ///     let password = std::fs::read_to_string("/run/secrets/redis")?;
    ///     Ok(Credentials::new("locks", password.trim()))
    /// });
    /// let client = builder.connect("redis://127.0.0.1/").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # When the provider fails
    ///
    /// If it fails, panics or takes nearly [`timeout`](Self::timeout), open connections stay in use. A new
    /// one uses the last answer, if that has an expiry which has not passed. Otherwise calls get
    /// [`Unavailable`](crate::Error::Unavailable) with the cause, and so does `connect`. So use
    /// [`connect_lazy`](Self::connect_lazy) for a provider whose first answer is slow.
    ///
    /// One that fails is asked again after pauses that grow to 2 s. One that hangs is called again after
    /// twice `timeout`, and then at doubling intervals up to a minute. The text of its errors is shown, so
    /// keep secrets out of those.
    ///
    /// # When Redis refuses the login
    ///
    /// Once the client has logged in, it takes a refusal for a change of password that is under way, and
    /// retries. When refusals have lasted for `timeout`, calls get [`Rejected`](crate::Error::Rejected).
    /// An open connection whose new login is refused stays in use, and tries the next answer.
    pub fn credentials<F>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, Box<dyn std::error::Error + Send + Sync>>> + 'static,
    {
        self.settings.credentials = Some(Provider::new(provider));
        self
    }

    /// How long Redis may leave a request, or an attempt to connect, unanswered. The default is 2 s. Set
    /// it above your slowest normal request, from 1 ms to 365 days.
    ///
    /// A connection that is silent for this long is replaced, and no request takes more than twice this.
    /// At most 1,024 acquires are on their way to a server at once. Any number can wait for their turn in
    /// the client, and while Redis keeps answering, that time does not count.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// For how long a primary that may have forgotten a lock grants none. The default is 5 s. The URL
    /// parameter `grace=5s` sets it too, and must not differ from this. Clients that share locks must give
    /// the same value.
    ///
    /// A holder relies on one copy of its lock for a little less than this. So it has stopped before
    /// a server that restarted, failed over, was flushed or evicted a key lets the next one in. A
    /// longer grace lets a hold ride out a longer outage, and makes each of those pauses longer.
    ///
    /// Zero turns the protection off, which suits a test's own server. Any other value must be from
    /// 100 ms to 1 hour. Under 4 s, a dead replica stops the locks of a Sentinel service or a Cluster,
    /// since the word of the other servers counts as 2 s old. `memory://` and
    /// [`sharded_endpoint`](Self::sharded_endpoint) have no grace.
    ///
    /// While nothing fails, it costs each primary an `INFO` and a script call from each client about once
    /// a second, and in a Cluster a `CLUSTER SLOTS`. An ACL must therefore allow `+info`, unless this is zero.
    ///
    /// ```no_run
    /// use std::time::Duration;
    ///
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// let builder = lock_core::Client::builder().grace(Duration::from_secs(8));
    /// let client = builder.connect("redis://127.0.0.1/").await?;
    /// # Ok(()) }
    /// ```
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.grace = Some(grace);
        self
    }

    /// Goes on granting locks on a server that evicts keys. If it evicts a held lock, two holders can
    /// run at once.
    ///
    /// Without this, each eviction starts a [grace](Self::grace), so a server that evicts all the time
    /// grants nothing. Locks are also slower on any server that *can* evict: each grant is checked with
    /// `INFO`, and neither the [direct socket](Self::direct_socket) nor a grant by the previous holder's
    /// release is used. This removes those costs, and keeps the grace for other faults.
    ///
    /// Clients that share locks must all set it, or none.
    pub fn allow_eviction(mut self) -> Self {
        self.settings.allow_eviction = true;
        self
    }

    /// Counts a grant or a renewal only once `WAIT` reports that this many replicas have it. The default
    /// is 0. In a Cluster, those are replicas of the lock's shard.
    ///
    /// | If too few replicas confirm | Then |
    /// |---|---|
    /// | A grant | The client undoes it and tries again. If the wait ends first, the error is [`Unavailable`](crate::Error::Unavailable). |
    /// | A renewal | The holder goes by its last confirmed lease, and loses the lock when that ends. |
    /// | A release | Nothing happens: releases do not wait for replicas. |
    ///
    /// Unless this is all of the replicas, a failover can still promote one that did not confirm. A server
    /// that forbids `WAIT` gives [`Rejected`](crate::Error::Rejected).
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.settings.replicas = replicas;
        self
    }

    /// For a proxy that looks like one server, but spreads keys over several. Each script call then
    /// carries one lock, with its helper keys in the same hash slot. The proxy needs no command but
    /// `EVALSHA` and `EVAL`.
    ///
    /// - Set it on every client or on none, because it changes the names of the helper keys.
    /// - **There is no [grace](Self::grace)**, so a restart, a failover or an eviction behind the proxy
    ///   can admit a second holder.
    /// - The proxy must lead only to primaries, and all its instances must send a key to the same server.
    /// - A proxy that hashes keys needs this even if it never answers `CROSSSLOT`. Without it, `connect`
    ///   fails if it finds that keys lead to different servers, or if the endpoint refuses a script with
    ///   no key or hangs up on `HELLO`. It cannot recognise a proxy that hides all of that.
    /// - Redis Enterprise's standard hashing policy reads a hash tag up to the *last* `}`. Braces in the
    ///   prefix or a name then part a lock from its helper keys, and the acquire fails. Leave them out,
    ///   or create the database with the Redis hashing policy, which the OSS Cluster API does not offer.
    pub fn sharded_endpoint(mut self) -> Self {
        self.settings.sharded_endpoint = true;
        self
    }

    /// Shares exclusive locks with Java's Redisson (`RLock`): each side excludes and wakes the
    /// other. The default prefix becomes empty, and other kinds of lock are refused.
    ///
    /// - After about half of its releases, a client waits 2 ms, to give Java's waiters a chance.
    /// - Any `shardedSubscriptionMode` works on Java's side.
    /// - The count of waiters in [`Client::inspect`] leaves out Java's.
    /// - A holder learns of Java's `forceUnlock` only at its next renewal.
    pub fn redisson_compatible(mut self) -> Self {
        self.settings.dialect = Dialect::Redisson;
        self
    }

    /// Whether a caller may send its request itself, on a socket that its own Tokio runtime watches.
    /// The default is `true`. That saves two thread switches when the client has only one request to
    /// send. The socket is an extra connection, which opens to any node that often gets such requests.
    /// There is none with [`replicas`](Self::replicas), on a quorum, or on a server that can evict.
    ///
    /// Turn it off if you take locks on a Tokio runtime that was built without I/O. Locks work there
    /// either way, but Tokio tells of the lack only by a panic. We catch that, once for each runtime,
    /// but your panic hook sees it.
    pub fn direct_socket(mut self, allowed: bool) -> Self {
        self.settings.direct_socket = allowed;
        self
    }

    /// Logs a warning when a wait has lasted this long. The default is never.
    pub fn warn_wait(mut self, threshold: Duration) -> Self {
        self.settings.warn_wait = threshold;
        self
    }

    /// Logs a warning when a hold has lasted this long. The default is never.
    pub fn warn_hold(mut self, threshold: Duration) -> Self {
        self.settings.warn_hold = threshold;
        self
    }

    /// Dials what `map` returns for a host and a port, in their place. It is for Cluster nodes and
    /// sentinels that announce addresses from behind NAT.
    ///
    /// `map` gets every TCP address, those in the URL too, and returns unchanged the ones that
    /// need no change. **It must be quick and must not block**: it runs on the thread that renews
    /// the locks. So return a host name, and leave the lookup to the client.
    ///
    /// A panic in it gives [`Invalid`](crate::Error::Invalid) for an address in the URL, and
    /// [`Unavailable`](crate::Error::Unavailable) for an announced one. Mapping two servers of a quorum
    /// to one address is `Invalid`.
    ///
    /// ```
    /// let builder = lock_core::Client::builder().map_address(|host, port| match host {
    ///     "10.0.0.5" => ("gateway.example.com".to_owned(), 7005),
    ///     _ => (host.to_owned(), port),
    /// });
    /// ```
    pub fn map_address(
        mut self,
        map: impl Fn(&str, u16) -> (String, u16) + Send + Sync + 'static,
    ) -> Self {
        self.settings.address_map = AddressMap::new(Box::new(map));
        self
    }

    /// Expects this name in every server's certificate, sentinels included, instead of the host that is
    /// dialled. It is also sent in the handshake (SNI). The certificate must still come from a trusted
    /// authority. Under `#insecure` the name has no effect.
    ///
    /// If each node has a name of its own, [map its address](Self::map_address) to that name instead.
    #[cfg(feature = "tls-no-provider")]
    pub fn tls_server_name(mut self, name: &str) -> Self {
        self.settings.tls_server_name = Some(name.trim().to_owned());
        self
    }

    /// Trusts these certificate authorities, given as PEM text, instead of the system's.
    ///
    /// | A server's certificate that is refused | What to do |
    /// |---|---|
    /// | From an unknown issuer, or self-signed | Give the authority's certificate here, or the self-signed one. |
    /// | Marked as an authority, as `openssl req -x509` makes it | Issue one with `basicConstraints=CA:FALSE`. |
    /// | X.509 version 1, or with a common name only | Issue one of version 3, with a `subjectAltName`. |
    /// | For another name | Set [`tls_server_name`](Self::tls_server_name). |
    #[cfg(feature = "tls-no-provider")]
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.settings.certificates.roots = Some(pem.into());
        self
    }

    /// Presents this certificate chain and private key, given as PEM text, to the server. The key must
    /// not be encrypted. With `ring` it can be RSA, P-256, P-384 or Ed25519.
    #[cfg(feature = "tls-no-provider")]
    pub fn client_certificate(
        mut self,
        chain_pem: impl Into<Vec<u8>>,
        key_pem: impl Into<Vec<u8>>,
    ) -> Self {
        self.settings.certificates.client = Some((chain_pem.into(), key_pem.into()));
        self
    }

    /// Asks `provider` for certificates whenever a connection opens, so that renewed ones are used
    /// without a restart. What an answer leaves out comes from
    /// [`root_certificates`](Self::root_certificates) and [`client_certificate`](Self::client_certificate).
    ///
    /// It runs like the provider of [`credentials`](Self::credentials), so it may block. If it fails,
    /// gives what can't be used, or takes over a tenth of [`timeout`](Self::timeout), the last good
    /// answer is used. Until there is one, connecting fails with the cause.
    ///
    /// ```no_run
    /// use std::fs::read;
    ///
    /// use lock_core::{Certificates, Client};
    ///
    /// # #[tokio::main] async fn main() -> lock_core::Result<()> {
    /// let builder = Client::builder().certificates(|| async {
    ///     let (chain, key) = (read("/run/tls/tls.crt")?, read("/run/tls/tls.key")?);
    ///     Ok(Certificates::new().roots(read("/run/tls/ca.crt")?).client(chain, key))
    /// });
    /// let client = builder.connect("rediss://127.0.0.1/").await?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tls-no-provider")]
    pub fn certificates<F>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Certificates, Box<dyn std::error::Error + Send + Sync>>>
            + 'static,
    {
        self.settings.certificate_provider = Some(Provider::new(provider));
        self
    }

    /// Connects and checks the server. See [`Client::connect`] for the URLs.
    ///
    /// If the server has just started, this waits until its [`grace`](Self::grace) is over, so that a
    /// program can connect and then try a lock once. In a Cluster it waits only if every shard has just
    /// started. It does not wait for a grace with any other cause.
    ///
    /// Afterwards the client reconnects by itself, and follows a host name that points to a new primary.
    /// It keeps a connection for commands to each primary, one for wake-up notices, and two to each
    /// sentinel. A primary that has replicas gets one more, and another with [`replicas`](Self::replicas).
    ///
    /// # Permissions
    ///
    /// It tries the commands that the scripts use, and names those that an ACL denies. It fails if every
    /// exclusive lock needs one of them. It only logs a warning if just some uses do, such as waiting or
    /// `shared`, if the user may read but not write, or if some nodes of a Cluster allow them.
    ///
    /// For that it declares the key `lock:\xffprobe`, and stores nothing there. If the ACL's patterns are
    /// narrower than the prefix, add `"~lock:\xffprobe*"`, or it warns and checks only `TIME`. In
    /// redis-cli, the quotes make `\xff` one byte.
    ///
    /// # TLS
    ///
    /// It uses the process's default rustls provider. If there is none, it installs `ring` under the
    /// feature `tls`. Under `tls-no-provider` it installs the one that your program has turned on in
    /// rustls, and fails if that is none or both.
    ///
    /// # Errors
    ///
    /// - [`Invalid`](crate::Error::Invalid) for a wrong URL or setting.
    /// - [`Unavailable`](crate::Error::Unavailable) if the server cannot be reached, or is a replica.
    /// - [`Rejected`](crate::Error::Rejected) for a wrong password or a missing permission, or if scripts
    ///   may not call `TIME`. Leases and tokens go by the server's clock, since those of clients disagree.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe. Dropping the future stops the attempt, and closes its connections.
    pub async fn connect(self, url: &str) -> Result<Client> {
        let (url, settings, reporter) = self.prepare(url)?;
        let driver = Driver::start(url, settings, reporter).await?;
        Ok(Client {
            driver: Arc::new(driver),
        })
    }

    /// Checks the URL and the settings, and connects in the background, so that a service can start
    /// while Redis is down. It needs no runtime.
    ///
    /// Until it has connected, the client behaves as in an outage. If the server refuses it, calls
    /// get the error that [`connect`](Self::connect) would give, and it tries again every second.
    ///
    /// ```
    /// let client = lock_core::Client::builder().connect_lazy("memory://")?;
    /// # Ok::<(), lock_core::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) for a wrong URL or setting.
    pub fn connect_lazy(self, url: &str) -> Result<Client> {
        let (url, settings, reporter) = self.prepare(url)?;
        let driver = Driver::start_lazily(url, settings, reporter)?;
        Ok(Client {
            driver: Arc::new(driver),
        })
    }

    fn prepare(self, url: &str) -> Result<((Address, Remarks), Settings, Arc<Reporter>)> {
        let (address, remarks) = Address::parse(url)?;
        let settings = self.settings.with_url_grace(remarks.grace)?;
        let reporter = Reporter::new();
        if let Some(warning) = &remarks.warning {
            reporter.client_event(ClientEvent::IgnoredInUrl(warning.clone()));
        }
        Ok(((address, remarks.under(&settings)), settings, reporter))
    }
}
