use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use private_redis::PrivateRedis;
use redis::{
    Cmd, Connection, FromRedisValue, IntoConnectionInfo, RedisConnectionInfo, RedisResult,
    ToRedisArgs,
};

use crate::{PATIENCE, Proxy, wait_until};

/// How clients, replicas and sentinels reach a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Direct,
    /// Through the server's own [`Proxy`], whose port it announces. The Cluster bus stays direct.
    Proxied,
}

/// One server process.
///
/// A command is a tuple or an array: `server.query::<i64>(("PTTL", key))`, `server.run("FLUSHALL")`.
pub struct Server {
    process: Mutex<PrivateRedis>,
    port: u16,
    password: Option<String>,
    proxy: Option<Proxy>,
    paused: AtomicBool,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Raw commands log in with the `--requirepass` among `args`, if there is one.
    pub fn start_with(args: &[&str]) -> Self {
        Self::start_routed(Route::Direct, args)
    }

    pub fn start_routed(route: Route, args: &[&str]) -> Self {
        let proxy = (route == Route::Proxied).then(Proxy::without_target);
        let announced = proxy.as_ref().map(|proxy| proxy.port().to_string());
        let mut all_args = args.to_vec();
        if let Some(port) = &announced {
            all_args.extend(["--cluster-announce-port", port]);
            all_args.extend(["--replica-announce-port", port]);
        }
        let process = PrivateRedis::start_with(&all_args).expect("a server starts");
        let password = args.windows(2).find(|pair| pair[0] == "--requirepass");
        let mut server = Self {
            port: process.port(),
            process: Mutex::new(process),
            password: password.map(|pair| pair[1].to_owned()),
            proxy: None,
            paused: AtomicBool::new(false),
        };
        server.proxy = proxy.inspect(|proxy| proxy.retarget(&server));
        server
    }

    /// The proxy of a server started with [`Route::Proxied`].
    #[track_caller]
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the server's route is proxied")
    }

    /// The server's own port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The port that clients use: the proxy's, if the route is proxied.
    pub fn public_port(&self) -> u16 {
        self.proxy.as_ref().map_or(self.port, Proxy::port)
    }

    /// `127.0.0.1:PORT`, with the public port.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.public_port())
    }

    /// `redis://127.0.0.1:PORT/`, with the public port.
    pub fn url(&self) -> String {
        format!("redis://{}/", self.address())
    }

    pub fn dir(&self) -> PathBuf {
        self.process().dir().to_owned()
    }

    /// A new raw connection.
    #[track_caller]
    pub fn connection(&self) -> Connection {
        self.connect().expect("a raw connection opens")
    }

    /// Runs one command on a connection of its own.
    pub fn try_query<T: FromRedisValue>(&self, command: impl ToRedisArgs) -> RedisResult<T> {
        Cmd::new().arg(command).query(&mut self.connect()?)
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: impl ToRedisArgs) -> T {
        self.try_query(command).expect("a raw command succeeds")
    }

    /// [`query`](Self::query) without the reply.
    #[track_caller]
    pub fn run(&self, command: impl ToRedisArgs) {
        self.query(command)
    }

    #[track_caller]
    pub fn exists(&self, key: &str) -> bool {
        self.query(("EXISTS", key))
    }

    /// The keys that start with `prefix`, sorted. Helper keys are not UTF-8.
    #[track_caller]
    pub fn keys(&self, prefix: &str) -> Vec<Vec<u8>> {
        let mut keys: Vec<Vec<u8>> = self.query(("KEYS", "*"));
        keys.retain(|key| key.starts_with(prefix.as_bytes()));
        keys.sort();
        keys
    }

    /// The channels that have a subscriber and start with `prefix`.
    #[track_caller]
    pub fn channels(&self, prefix: &str) -> Vec<String> {
        let mut channels: Vec<String> = self.query(("PUBSUB", "CHANNELS"));
        channels.retain(|channel| channel.starts_with(prefix));
        channels
    }

    /// One field of INFO, or `None` if there is no such field or the server doesn't answer.
    pub fn info(&self, section: &str, field: &str) -> Option<String> {
        field_of(&self.probe::<String>(("INFO", section))?, field)
    }

    /// How often `command` has run, inside scripts too, since the start or `CONFIG RESETSTAT`.
    #[track_caller]
    pub fn command_count(&self, command: &str) -> u64 {
        let stats: String = self.query(("INFO", "commandstats"));
        field_of(&stats, &format!("cmdstat_{}", command.to_lowercase())).map_or(0, |line| {
            let calls = line.split(['=', ',']).nth(1);
            calls
                .and_then(|n| n.parse().ok())
                .expect("calls=N comes first")
        })
    }

    /// Whether the server answers and is no replica.
    pub fn is_primary(&self) -> bool {
        self.info("replication", "role").as_deref() == Some("master")
    }

    /// Whether the server is a replica with a working link to its primary.
    pub fn is_replicating(&self) -> bool {
        self.info("replication", "master_link_status").as_deref() == Some("up")
    }

    /// Makes the server a replica of `primary`, across restarts too, and waits until it is one.
    pub fn follow(&self, primary: &Server) {
        self.run(("REPLICAOF", "127.0.0.1", primary.public_port()));
        self.run(("CONFIG", "REWRITE"));
        wait_until("the replica has its primary's data", || {
            self.is_replicating()
        });
    }

    /// Waits until `replicas` replicas have confirmed all that the server has written so far.
    pub fn wait_for_replicas(&self, replicas: u32) {
        // WAIT covers its own connection's writes, and PUBLISH is one that leaves no key.
        let mut pipeline = redis::pipe();
        pipeline.publish("replication-probe", "").ignore();
        pipeline.cmd("WAIT").arg(replicas).arg(100);
        wait_until("the replicas have caught up", || {
            let (confirmed,): (u32,) = pipeline.query(&mut self.connection()).expect("WAIT runs");
            confirmed >= replicas
        });
    }

    /// SIGKILL. The port stays reserved for a restart.
    pub fn kill(&self) {
        self.process().kill();
    }

    /// Kills the server if it runs, and starts it on the same port with no data and no scripts.
    pub fn restart_empty(&self) {
        let mut process = self.process();
        process.kill();
        if let Err(error) = fs::remove_file(process.dir().join("dump.rdb")) {
            assert_eq!(error.kind(), io::ErrorKind::NotFound, "{error}");
        }
        process.restart().expect("the server restarts");
        self.paused.store(false, Ordering::SeqCst);
    }

    /// Saves and stops the running server in one step, so that no confirmed write is lost,
    /// and starts it on the same port.
    pub fn restart_with_data(&self) {
        let shutdown = self.try_query::<()>(("SHUTDOWN", "SAVE"));
        assert!(
            shutdown.is_err_and(|error| error.is_io_error()),
            "the server saves and stops"
        );
        self.process().restart().expect("the server restarts");
    }

    /// SIGSTOP: sockets stay open and nothing answers, raw commands included.
    pub fn pause(&self) {
        self.paused.store(true, Ordering::SeqCst);
        self.signal("STOP");
    }

    pub fn resume(&self) {
        self.signal("CONT");
        self.paused.store(false, Ordering::SeqCst);
    }

    /// Runs a command on a server that may be dead or paused.
    pub(crate) fn probe<T: FromRedisValue>(&self, command: impl ToRedisArgs) -> Option<T> {
        if self.paused.load(Ordering::SeqCst) {
            return None;
        }
        self.try_query(command).ok()
    }

    fn connect(&self) -> RedisResult<Connection> {
        let mut settings = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(password) = &self.password {
            settings = settings.set_password(password);
        }
        let address = ("127.0.0.1", self.port).into_connection_info()?;
        let client = redis::Client::open(address.set_redis_settings(settings))?;
        let connection = client.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.process().pid());
        let status = Command::new("sh").args(["-c", &script]).status();
        assert!(status.is_ok_and(|status| status.success()), "{script}");
    }

    fn process(&self) -> MutexGuard<'_, PrivateRedis> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `host:port,host:port`, as URLs of several nodes list them.
pub(crate) fn address_list(servers: &[Server]) -> String {
    let addresses: Vec<_> = servers.iter().map(Server::address).collect();
    addresses.join(",")
}

fn field_of(info: &str, field: &str) -> Option<String> {
    info.lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
        .map(str::to_owned)
}
