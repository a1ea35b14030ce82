//! The latest answer of the credentials provider, and when to ask for another.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::callback;
use crate::model::{Credentials, Error, Provider, Result, Settings};
use crate::protocol::{ClientEvent, Log, StoreError};
use crate::util::{Timestamp, sleep_until};

/// Connections that open within this time of an answer share it.
const SHARED_FOR: Duration = Duration::from_secs(1);
/// However soon an answer expires, the provider gets this much rest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a connection waits for a new answer while it could use the last one.
const BRIEFLY: Duration = Duration::from_millis(50);
/// Azure wants the next token at least this long before the last one expires.
const MARGIN: Duration = Duration::from_secs(180);
/// A token that has little more than the margin left is still used for this long.
const SHORTEST_USE: Duration = Duration::from_secs(1);
const NO_ANSWER: &str = "gave no answer in time";

/// One answer of the provider.
pub(super) struct Login {
    pub(super) credentials: Credentials,
    given: Timestamp,
    pub(super) renew_at: Option<Timestamp>,
    expires: Option<Timestamp>,
}

impl Login {
    fn new(credentials: Credentials, now: Timestamp) -> Self {
        let lifetime = credentials.expires_in;
        Self {
            given: now,
            renew_at: lifetime
                .and_then(|time| now.checked_add(renewal_after(time, fastrand::f32()))),
            expires: lifetime.map(|time| now + time),
            credentials,
        }
    }

    pub(super) fn is_unexpired(&self) -> bool {
        self.expires
            .is_some_and(|expires| Timestamp::now() < expires)
    }

    /// `text` without the password, which a server or an SDK may have quoted.
    pub(super) fn redact(&self, text: &str) -> String {
        match self.credentials.password.as_str() {
            "" => text.to_owned(),
            password => text.replace(password, "…"),
        }
    }
}

/// When to renew a login that is good for `lifetime`. `jitter`, from 0 to 1, spreads a fleet's renewals.
fn renewal_after(lifetime: Duration, jitter: f32) -> Duration {
    let before_margin = lifetime
        .checked_sub(MARGIN)
        .map(|time| time.max(SHORTEST_USE));
    let latest = (lifetime / 3 * 2).min(before_margin.unwrap_or(Duration::MAX));
    (latest - (latest / 10).mul_f32(jitter)).max(SHORTEST_PAUSE)
}

/// The logins of one client, for all its servers. Dropping it ends the provider's thread.
pub(crate) struct Logins {
    state: Arc<watch::Sender<State>>,
    wanted: mpsc::Sender<()>,
    timeout: Duration,
    pub(super) log: Log,
}

/// Its receivers are woken by answers only.
struct State {
    answer: Result<Arc<Login>, StoreError>,
    /// Until then `answer` is given out, and the provider is left alone.
    stands_until: Timestamp,
    /// The latest login, even if the provider has failed since.
    last_login: Option<Arc<Login>>,
    /// The provider's failures in a row.
    failures: u32,
    /// The refusals since a server last accepted a login, and when they began.
    refusals: Option<(u32, Timestamp)>,
    was_ever_accepted: bool,
}

impl State {
    fn record(&mut self, answer: Result<Credentials, String>, log: &Log) {
        let now = Timestamp::now();
        let answer = answer.and_then(|credentials| match credentials.expires_in {
            Some(Duration::ZERO) => Err("gave credentials that have expired".into()),
            _ => Ok(Arc::new(Login::new(credentials, now))),
        });
        match answer {
            Ok(login) => {
                let shared_until = now + SHARED_FOR;
                self.stands_until = login.renew_at.unwrap_or(shared_until).min(shared_until);
                (self.failures, self.last_login) = (0, Some(login.clone()));
                self.answer = Ok(login);
            }
            Err(cause) => {
                let redacted = self.last_login.as_ref().map(|login| login.redact(&cause));
                let error = provider_error(&redacted.unwrap_or(cause));
                if self.failures == 0 {
                    log(ClientEvent::NoCredentials(error.clone()));
                }
                self.failures = self.failures.saturating_add(1);
                (self.answer, self.stands_until) = (Err(error), now + pause(self.failures));
            }
        }
    }
}

fn provider_error(what: &str) -> StoreError {
    StoreError::transient(format_args!("the credentials provider {what}"))
}

/// The pause after `setbacks` in a row, with jitter, since a whole fleet meets the same ones.
pub(super) fn pause(setbacks: u32) -> Duration {
    let longest = LONGEST_PAUSE.min(SHORTEST_PAUSE * (1 << setbacks.min(8)));
    longest.mul_f32(0.5 + fastrand::f32() / 2.0)
}

impl Logins {
    /// `None` if the settings have no provider.
    pub(crate) fn start(settings: &Settings, log: &Log) -> Result<Option<Arc<Self>>> {
        let Some(provider) = settings.credentials.clone() else {
            return Ok(None);
        };
        let state = Arc::new(watch::Sender::new(State {
            answer: Err(provider_error("has not been asked")),
            stands_until: Timestamp::START,
            last_login: None,
            failures: 0,
            refusals: None,
            was_ever_accepted: false,
        }));
        let ((wanted, wishes), timeout) = (mpsc::channel(1), settings.timeout);
        let task = serve(provider, 2 * timeout, wishes, state.clone(), log.clone());
        callback::spawn("lock-core-login", task).map_err(|error| Error::Unavailable {
            reason: format!("cannot start a thread for the credentials provider: {error}"),
        })?;
        Ok(Some(Arc::new(Self {
            state,
            wanted,
            timeout,
            log: log.clone(),
        })))
    }

    /// Until when a connection that opens now waits for the provider: a little less than `timeout`,
    /// so that a caller who waits that long learns the cause.
    pub(super) fn deadline(&self) -> Timestamp {
        Timestamp::now() + self.timeout / 10 * 9
    }

    /// The answer that stands, or else the next.
    pub(super) async fn fresh(&self, deadline: Timestamp) -> Result<Arc<Login>, StoreError> {
        let mut state = self.state.subscribe();
        if Timestamp::now() >= state.borrow_and_update().stands_until {
            // If the channel is full, somebody has just asked.
            let _ = self.wanted.try_send(());
            let answered = tokio::time::timeout_at(deadline.instant(), state.changed()).await;
            answered.map_err(|_| provider_error(NO_ANSWER))?.ok();
        }
        state.borrow().answer.clone()
    }

    /// Like [`fresh`](Self::fresh), but a login that has yet to expire stands in for a provider
    /// that is slow or fails.
    pub(super) async fn usable(&self, deadline: Timestamp) -> Result<Arc<Login>, StoreError> {
        let (now, last_login) = (Timestamp::now(), self.state.borrow().last_login.clone());
        match last_login.filter(|login| login.is_unexpired()) {
            Some(login) => Ok(self
                .fresh(deadline.min(now + BRIEFLY))
                .await
                .unwrap_or(login)),
            None => self.fresh(deadline).await,
        }
    }

    /// Waits for a later login than `old`, however long the provider fails.
    pub(super) async fn successor_of(&self, old: &Arc<Login>) -> Arc<Login> {
        loop {
            match self.fresh(self.deadline()).await {
                Ok(login) if !Arc::ptr_eq(&login, old) => return login,
                _ => {
                    let next_chance = self.state.borrow().stands_until;
                    sleep_until(next_chance).await;
                }
            }
        }
    }

    pub(super) fn was_ever_accepted(&self) -> bool {
        self.state.borrow().was_ever_accepted
    }

    pub(super) fn record_acceptance(&self) {
        self.state.send_if_modified(|state| {
            (state.refusals, state.was_ever_accepted) = (None, true);
            false
        });
    }

    /// Has the provider asked again: at once, or after a pause if refusals go on. Returns whether
    /// this may be a change of password that has yet to reach both the server and the provider.
    pub(super) fn record_refusal(&self, login: &Arc<Login>) -> bool {
        let (now, mut may_pass) = (Timestamp::now(), false);
        self.state.send_if_modified(|state| {
            let (count, since) = state.refusals.get_or_insert((0, now));
            may_pass = state.was_ever_accepted && now - *since < self.timeout;
            if matches!(&state.answer, Ok(latest) if Arc::ptr_eq(latest, login)) {
                let ask_at = match *count {
                    0 => now,
                    count => login.given + pause(count),
                };
                state.stands_until = state.stands_until.min(ask_at);
                *count = count.saturating_add(1);
            }
            false
        });
        may_pass
    }
}

/// Asks the provider whenever an answer is wanted and none stands, until the client is gone.
async fn serve(
    provider: Provider<Credentials>,
    patience: Duration,
    mut wishes: mpsc::Receiver<()>,
    state: Arc<watch::Sender<State>>,
    log: Log,
) {
    while wishes.recv().await.is_some() {
        if Timestamp::now() < state.borrow().stands_until {
            continue;
        }
        let client_is_gone = async { while wishes.recv().await.is_some() {} };
        let warn = || log(ClientEvent::NoCredentials(provider_error(NO_ANSWER)));
        tokio::select! {
            () = client_is_gone => return,
            answer = callback::ask(&provider, patience, warn) => {
                state.send_modify(|state| state.record(answer, &log));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn renewal(seconds: u64) -> Duration {
        let credentials = Credentials::new("", "token").expires_in(Duration::from_secs(seconds));
        Login::new(credentials, Timestamp::START).renew_at.unwrap() - Timestamp::START
    }

    #[test]
    fn a_token_is_renewed_three_minutes_or_more_before_its_end_and_not_by_all_at_once() {
        for (lifetime, latest) in [(240, 60), (300, 120), (900, 600), (90, 60)] {
            let times = Vec::from_iter((0..50).map(|_| renewal(lifetime)));
            let latest = Duration::from_secs(latest);
            assert!(
                times
                    .iter()
                    .all(|time| (latest / 2..=latest).contains(time))
            );
            assert!(times.iter().any(|time| *time != times[0]));
        }
    }

    #[test]
    fn any_lifetime_gives_a_pause() {
        for lifetime in [Duration::from_nanos(1), MARGIN, Duration::MAX] {
            assert!(renewal_after(lifetime, 1.0) >= SHORTEST_PAUSE);
        }
    }
}
