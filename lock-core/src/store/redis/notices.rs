//! Hearing of releases. Without notices, waiters only poll.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use redis::aio::PubSub;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::connection::{Accept, Deployment, Dialer, Opened, Server, Session};
use super::keys::Layout;
use super::push;
use crate::model::{Name, lease};
use crate::protocol::{ClientEvent, Log, Notice, Severity, StoreError};
use crate::util::locked;

/// How often a quiet connection must prove that it is alive.
const PING: Duration = Duration::from_secs(3);
/// How soon to ask again for a channel that an ACL denied.
const DENIED_RETRY: Duration = Duration::from_secs(10);

pub(crate) type Notices = mpsc::UnboundedSender<Notice>;

/// What a channel other than the client's own tells of.
pub(super) enum Watched {
    /// Another library's releases of this lock.
    Lock(Name),
    /// Each message is the name of a latch that has opened.
    Latches,
}

pub(super) struct Subscriber {
    channel: String,
    notices: Notices,
    log: Log,
    watched: Mutex<HashMap<String, Watched>>,
    /// One for each open connection, to tell it which channel changed.
    sessions: Mutex<Vec<mpsc::UnboundedSender<String>>>,
    /// Whether the first attempt to subscribe is over.
    tried: watch::Sender<bool>,
    has_subscribed: AtomicBool,
}

impl Subscriber {
    pub(super) fn new(channel: String, notices: Notices, log: Log) -> Self {
        Self {
            channel,
            notices,
            log,
            watched: Mutex::default(),
            sessions: Mutex::default(),
            tried: watch::Sender::new(false),
            has_subscribed: AtomicBool::new(false),
        }
    }

    /// Waits for the first attempt to subscribe, and gives the client's channel if that worked.
    pub(super) async fn first_attempt(&self) -> Option<&str> {
        let _ = self.tried.subscribe().wait_for(|tried| *tried).await;
        self.has_subscribed.load(Relaxed).then_some(&self.channel)
    }

    /// The channel for grants that are pushed to a direct socket, if this client may subscribe.
    pub(super) fn direct_channel(&self) -> Option<String> {
        (self.has_subscribed.load(Relaxed)).then(|| format!("{}:direct", self.channel))
    }

    pub(super) fn watch(&self, channel: String, watched: Option<Watched>) {
        match watched {
            Some(watched) => locked(&self.watched).insert(channel.clone(), watched),
            None => locked(&self.watched).remove(&channel),
        };
        locked(&self.sessions).retain(|session| session.send(channel.clone()).is_ok());
    }

    /// The channels that a new connection must catch up with, now and as they change.
    pub(super) fn changes(&self) -> mpsc::UnboundedReceiver<String> {
        let (session, changes) = mpsc::unbounded_channel();
        let mut sessions = locked(&self.sessions);
        for channel in locked(&self.watched).keys() {
            let _ = session.send(channel.clone());
        }
        sessions.retain(|session| !session.is_closed());
        sessions.push(session);
        changes
    }

    pub(super) fn is_watched(&self, channel: &str) -> bool {
        locked(&self.watched).contains_key(channel)
    }

    pub(super) fn log_polling(&self, error: StoreError) {
        let what = "for latches, or for another library's releases";
        (self.log)(ClientEvent::Polling { what, error });
    }

    fn notify(&self, notice: Notice) {
        // It fails only once the client has stopped.
        let _ = self.notices.send(notice);
    }

    /// Says that a message on `channel` may have been missed.
    pub(super) fn notify_watcher(&self, channel: &str) {
        self.pass_on(channel, None);
    }

    fn pass_on(&self, channel: &str, message: Option<&[u8]>) {
        match locked(&self.watched).get(channel) {
            Some(Watched::Lock(name)) => self.notify(Notice::Free(name.clone())),
            Some(Watched::Latches) => {
                let latch = message.map(|name| Name::from(&*String::from_utf8_lossy(name)));
                self.notify(Notice::Opened(latch));
            }
            None => {}
        }
    }

    /// Runs until it is dropped.
    pub(super) async fn listen(&self, deployment: &Deployment, layout: &Layout) {
        let mut failures = 0;
        loop {
            let node = deployment.node_for_notices().await;
            let error = tokio::select! {
                biased;
                () = deployment.unfit_for_notices(&node) => continue,
                Err(error) = self.session(&node.dialer, layout, &mut failures) => error,
            };
            self.tried.send_replace(true);
            failures = failures.saturating_add(1);
            if failures == 1 {
                (self.log)(ClientEvent::NoNotices(error.clone()));
            }
            sleep(pause_after(&error, failures)).await;
        }
    }

    async fn session(
        &self,
        dialer: &Dialer,
        layout: &Layout,
        failures: &mut u32,
    ) -> Result<Infallible, StoreError> {
        let server = dialer.server().await?;
        let (mut connection, mut login) = self.subscribe(&server, Accept::Unexpired).await?;
        *failures = 0;
        loop {
            if self.tried.send_replace(true) {
                self.notify(Notice::Reconnected);
            }
            (connection, login) = tokio::select! {
                Err(error) = self.converse(&server, connection, layout) => return Err(error),
                next = self.replacement(&server, &login) => next,
            };
        }
    }

    async fn subscribe(
        &self,
        server: &Server,
        accept: Accept,
    ) -> Result<(PubSub, Session), StoreError> {
        let Opened {
            mut connection,
            session: login,
            ..
        } = server.subscriber(accept).await?;
        let subscribed = server.within(connection.subscribe(&self.channel)).await;
        subscribed.map_err(|error| {
            // A proxy's way to refuse is to hang up.
            if server.is_proxy && !self.has_subscribed.load(Relaxed) {
                StoreError::new(Severity::Rejected, format_args!("{error}, at SUBSCRIBE"))
            } else {
                error
            }
        })?;
        self.has_subscribed.store(true, Relaxed);
        Ok((connection, login))
    }

    /// A subscribed connection can't log in again, so another takes over before its `login` expires.
    async fn replacement(&self, server: &Server, login: &Session) -> (PubSub, Session) {
        loop {
            login.outdated().await;
            match self.subscribe(server, Accept::Fresh).await {
                Ok(next) => return next,
                Err(error) => sleep(pause_after(&error, u32::MAX).min(PING)).await,
            }
        }
    }

    async fn converse(
        &self,
        server: &Server,
        connection: PubSub,
        layout: &Layout,
    ) -> Result<Infallible, StoreError> {
        let (mut commands, mut messages) = connection.split();
        let talk = async {
            let (mut changes, mut subscribed) = (self.changes(), HashSet::new());
            loop {
                match tokio::time::timeout(PING, changes.recv())
                    .await
                    .ok()
                    .flatten()
                {
                    // Changes that have cancelled out cost nothing, so they can't pile up.
                    Some(channel) if self.is_watched(&channel) == subscribed.contains(&channel) => {
                        self.notify_watcher(&channel)
                    }
                    Some(channel) if subscribed.insert(channel.clone()) => {
                        match server.within(commands.subscribe(&channel)).await {
                            // The release may have come just before.
                            Ok(()) => self.notify_watcher(&channel),
                            Err(error) if error.severity == Severity::Transient => {
                                return Err(error);
                            }
                            Err(error) => self.log_polling(error),
                        }
                    }
                    Some(channel) => {
                        subscribed.remove(&channel);
                        server.within(commands.unsubscribe(&channel)).await?
                    }
                    // Even a refusal shows that the server is there.
                    None => match server.within(commands.ping::<redis::Value>()).await {
                        Err(error) if error.severity == Severity::Transient => return Err(error),
                        _ => {}
                    },
                }
            }
        };
        let hear = async {
            while let Some(message) = messages.next().await {
                if message.get_channel_name() != self.channel {
                    self.pass_on(
                        message.get_channel_name(),
                        Some(message.get_payload_bytes()),
                    );
                } else if let Some(notice) = push::notice(layout, message.get_payload_bytes()) {
                    self.notify(notice);
                }
            }
            Err(StoreError::transient(format_args!(
                "{}: the connection was closed",
                server.address()
            )))
        };
        tokio::select! {
            ended = talk => ended,
            ended = hear => ended,
        }
    }
}

/// A server that refuses to subscribe will most likely go on refusing.
pub(super) fn pause_after(error: &StoreError, failures: u32) -> Duration {
    match error.severity {
        Severity::Transient => lease::backoff(failures, fastrand::f32()),
        _ => DENIED_RETRY,
    }
}
