//! A loopback TCP proxy that plays a faulty network.

mod relay;
mod request;
mod state;

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use private_redis::Port;
use tokio::sync::{oneshot, watch};

use crate::{Server, eventually};
use state::{Armed, Effect, Link, State};

/// Stands between clients and one server, on a thread of its own.
///
/// Silenced traffic waits, as TCP would keep resending it, and arrives late after
/// [`heal`](Self::heal), even if its sender has hung up. [`cut`](Self::cut) discards it.
pub struct Proxy {
    state: watch::Sender<State>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    port: Port,
}

/// What becomes of a connection that has lost a request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aftermath {
    /// It closes, so the client knows at once.
    Reset,
    /// It stays open and silent until [`Proxy::heal`], so the client has to time out.
    /// New connections work.
    Silence,
}

/// How many of the matching requests meet a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Times {
    Once,
    UntilHealed,
}

/// A fault that waits for its request.
pub struct Trap(Arc<AtomicBool>);

impl Trap {
    pub fn has_sprung(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Waits until the fault has happened.
    pub async fn sprung(&self) {
        eventually("the proxy's trap springs", || self.has_sprung()).await;
    }
}

impl Proxy {
    pub fn start(server: &Server) -> Self {
        let proxy = Self::without_target();
        proxy.retarget(server);
        proxy
    }

    pub(crate) fn without_target() -> Self {
        let port = Port::reserve().unwrap();
        let listener = TcpListener::bind(("127.0.0.1", port.number())).unwrap();
        listener.set_nonblocking(true).unwrap();
        let state = watch::Sender::new(State::default());
        let (stop, stopped) = oneshot::channel();
        let shared = state.clone();
        let thread = thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_all().build().unwrap().block_on(async {
                tokio::spawn(relay::accept(listener.try_into().unwrap(), shared));
                let _ = stopped.await;
            });
        });
        Self {
            state,
            thread: Some((stop, thread)),
            port,
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// `redis://127.0.0.1:PORT/`
    pub fn url(&self) -> String {
        format!("redis://{}/", self.address())
    }

    /// Sends new connections to `server`, as a change of DNS would. Open ones stay where they are.
    pub fn retarget(&self, server: &Server) {
        self.change(|state| state.target = Some(server.port()));
    }

    /// Closes every open connection. New ones work.
    pub fn cut(&self) {
        self.change(|state| state.links.clear());
    }

    /// Closes every open connection, and each new one at once.
    pub fn refuse(&self) {
        self.change(|state| {
            state.refusing = true;
            state.links.clear();
        });
    }

    /// Lets nothing pass, on open and on new connections.
    pub fn silence(&self) {
        self.change(|state| state.silent = true);
    }

    /// Lets nothing pass on the connections that are open now. New ones work.
    pub fn silence_open(&self) {
        self.silence_links(|_| true);
    }

    /// Closes the connections that have subscribed.
    pub fn cut_subscribers(&self) {
        self.change(|state| state.links.retain(|_, link| !link.subscriber));
    }

    /// Lets nothing pass on the connections that have subscribed by now.
    pub fn silence_subscribers(&self) {
        self.silence_links(|link| link.subscriber);
    }

    /// Delays traffic by `one_way` in each direction.
    pub fn delay(&self, one_way: Duration) {
        self.change(|state| (state.request_delay, state.reply_delay) = (one_way, one_way));
    }

    /// Requests run at once, but what the server sends is late.
    pub fn delay_replies(&self, delay: Duration) {
        self.change(|state| state.reply_delay = delay);
    }

    /// Requests run at once, but what the server sends passes byte by byte.
    pub fn trickle_replies(&self, per_byte: Duration) {
        self.change(|state| state.reply_byte_time = per_byte);
    }

    /// Ends every fault, and disarms the traps. Delayed traffic in flight stays late.
    pub fn heal(&self) {
        self.change(|state| {
            (state.refusing, state.silent) = (false, false);
            (state.request_delay, state.reply_delay) = (Duration::ZERO, Duration::ZERO);
            state.reply_byte_time = Duration::ZERO;
            state.traps.clear();
            for link in state.links.values_mut() {
                (link.silent, link.reply_trap) = (false, None);
            }
        });
    }

    /// Keeps from the server the next request that has `word` as its command or as a whole
    /// argument. With [`Aftermath::Silence`], `heal` delivers it late.
    pub fn swallow_request(&self, word: &str, aftermath: Aftermath) -> Trap {
        self.arm(word, Effect::LoseRequest(aftermath), Times::Once)
    }

    /// Lets the next request that has `word` run, and keeps the reply from the client.
    pub fn swallow_reply(&self, word: &str, aftermath: Aftermath) -> Trap {
        self.arm(word, Effect::LoseReply(aftermath), Times::Once)
    }

    /// Answers a request that has `word` with `error`, and keeps it from the server.
    pub fn fail_request(&self, word: &str, error: &'static str, times: Times) -> Trap {
        self.arm(word, Effect::FailRequest(error), times)
    }

    /// Lets a request that has `word` run, and puts `error` in the place of its reply.
    pub fn fail_reply(&self, word: &str, error: &'static str, times: Times) -> Trap {
        self.arm(word, Effect::FailReply(error), times)
    }

    pub fn open_connections(&self) -> usize {
        self.state.borrow().links.len()
    }

    /// How many connections clients have made, refused ones included.
    pub fn total_connections(&self) -> u64 {
        self.state.borrow().accepted
    }

    /// How many open connections have subscribed and are not silenced.
    pub fn subscribers(&self) -> usize {
        let state = self.state.borrow();
        let links = state.links.values();
        links.filter(|link| link.subscriber && !link.silent).count()
    }

    /// How many requests clients have sent, delivered or not.
    pub fn requests(&self) -> u64 {
        self.state.borrow().requests
    }

    /// How often `word`, of letters only, was a request's command or one of its arguments.
    pub fn count(&self, word: &str) -> u64 {
        assert!(
            word.bytes().all(|byte| byte.is_ascii_alphabetic()),
            "{word:?} is not counted"
        );
        let word = word.to_ascii_lowercase().into_bytes();
        self.state
            .borrow()
            .word_counts
            .get(&word)
            .copied()
            .unwrap_or(0)
    }

    fn arm(&self, word: &str, effect: Effect, times: Times) -> Trap {
        let sprung = Arc::new(AtomicBool::new(false));
        let trap = Armed {
            word: word.to_owned(),
            effect,
            times,
            sprung: Arc::clone(&sprung),
        };
        self.change(|state| state.traps.push(trap));
        Trap(sprung)
    }

    fn silence_links(&self, chosen: impl Fn(&Link) -> bool) {
        self.change(|state| {
            for link in state.links.values_mut() {
                link.silent |= chosen(link);
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        self.state.send_modify(change);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            // A panic on that thread has been printed already.
            let _ = thread.join();
        }
    }
}
