//! The Rust end of `InteropPeer.java`.

use std::io::BufRead;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::time::Duration;
use std::{env, fs, io};

use lock_tests::{PATIENCE, soon};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Redisson's `lockWatchdogTimeout`.
pub const WATCHDOG_LEASE: Duration = Duration::from_secs(4);

/// A JVM with one Redisson client.
pub struct Jvm {
    /// It ends when its input closes, so at the latest with this process.
    _process: Child,
    port: u16,
}

impl Jvm {
    /// `mode` is `single` or `cluster`.
    pub fn start(mode: &str, address: &str) -> Self {
        let built = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/java/target");
        let jars = fs::read_to_string(built.join("classpath"))
            .expect("the Java side is built: run `make interop`");
        let mut process = Command::new("java")
            .env(
                "CLASSPATH",
                format!("{}:{jars}", built.join("classes").display()),
            )
            .args(["-XX:TieredStopAtLevel=1", "peers.InteropPeer", mode])
            .arg(format!("redis://{address}"))
            .arg(WATCHDOG_LEASE.as_millis().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("java starts");
        let output = io::BufReader::new(process.stdout.as_mut().unwrap());
        let port = output.lines().next().expect("Redisson connects").unwrap();
        Self {
            port: port.parse().expect("the first line is a port"),
            _process: process,
        }
    }

    /// The `RLock` called `name`, in a new Java thread.
    pub async fn lock(&self, name: &str) -> JavaLock {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        JavaLock {
            socket: BufReader::new(socket),
            name: name.to_owned(),
        }
    }
}

/// One thread's view of one `RLock`. The methods are Redisson's, unless they say otherwise.
pub struct JavaLock {
    socket: BufReader<TcpStream>,
    name: String,
}

impl JavaLock {
    pub async fn lock(&mut self) {
        assert_eq!(self.call("lock", "").await, "done");
    }

    /// `lock(leaseTime, unit)`, which has no watchdog.
    pub async fn lock_for(&mut self, lease: Duration) {
        let lease = lease.as_millis().to_string();
        assert_eq!(self.call("lockFor", &lease).await, "done");
    }

    /// The error is the exception's text.
    pub async fn unlock(&mut self) -> Result<(), String> {
        let reply = self.call("unlock", "").await;
        if reply == "done" { Ok(()) } else { Err(reply) }
    }

    pub async fn try_lock(&mut self) -> bool {
        self.get("tryLock").await
    }

    pub async fn force_unlock(&mut self) -> bool {
        self.get("forceUnlock").await
    }

    pub async fn is_locked(&mut self) -> bool {
        self.get("isLocked").await
    }

    pub async fn is_held_by_current_thread(&mut self) -> bool {
        self.get("isHeldByCurrentThread").await
    }

    pub async fn hold_count(&mut self) -> u32 {
        self.get("getHoldCount").await
    }

    pub async fn remain_time_to_live(&mut self) -> Duration {
        Duration::from_millis(self.get("remainTimeToLive").await)
    }

    /// The peer's own: how many Java threads sleep until a message comes or the key's TTL is over.
    pub async fn sleepers(&mut self) -> usize {
        self.get("sleepers").await
    }

    /// The peer's own: buys from the counter at `stock` until it is 0, and gives the items' numbers.
    pub async fn buy(&mut self, stock: &str) -> Vec<u32> {
        // A whole sale takes longer than any single call.
        let reply = timeout(5 * PATIENCE, self.exchange("buy", stock)).await;
        let reply = reply.expect("the sale ends");
        let items = reply.split_whitespace().map(str::parse);
        items.collect::<Result<_, _>>().expect(&reply)
    }

    /// The peer's own: the version in Redisson's jar.
    pub async fn version(&mut self) -> String {
        self.get("version").await
    }

    async fn get<T: FromStr>(&mut self, call: &str) -> T {
        let reply = self.call(call, "").await;
        let value = reply.parse();
        value.unwrap_or_else(|_| panic!("Java's {call} on {} gave: {reply}", self.name))
    }

    async fn call(&mut self, call: &str, argument: &str) -> String {
        let what = format!("Java's {call} on {} returns", self.name);
        soon(&what, self.exchange(call, argument)).await
    }

    async fn exchange(&mut self, call: &str, argument: &str) -> String {
        let request = format!("{call}\t{}\t{argument}\n", self.name);
        self.socket.write_all(request.as_bytes()).await.unwrap();
        let reply = (&mut self.socket).lines().next_line().await;
        reply.unwrap().expect("the JVM is running")
    }
}
