//! One process's connections, and the life of a run from set-up to clean-up.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use lock_core::Client;
use private_redis::PrivateRedis;
use serde::{Deserialize, Serialize};

use crate::claim::beside;
use crate::cli::Options;
use crate::{Audit, Claim, DatabaseFile, Redis, ride_out, shutdown};

/// The version of the applications' layout in Redis, and a part of every key.
const FORMAT: &str = "v1";
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

/// Which keys and files belong to a run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scope {
    prefix: String,
    temporary: bool,
    temporary_dir: Option<PathBuf>,
}

impl Scope {
    /// Keys that no other run shares, and that are deleted at the end.
    pub fn temporary(application: &str) -> Self {
        Self {
            temporary: true,
            ..Self::lasting(application, &format!("run.{:016x}", fastrand::u64(..)))
        }
    }

    /// Keys that stay, shared by every process that gives the same `name`.
    pub fn lasting(application: &str, name: &str) -> Self {
        Self {
            prefix: format!("{application}:{FORMAT}:{name}:"),
            temporary: false,
            temporary_dir: None,
        }
    }

    /// Lets the workers remove a temporary database if their parent is killed.
    #[must_use]
    pub fn with_database(mut self, file: &DatabaseFile) -> Self {
        self.temporary_dir = file.temporary_dir().map(PathBuf::from);
        self
    }

    /// The full Redis key for `name`.
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub(crate) fn remove_files(&self) {
        if let Some(dir) = &self.temporary_dir {
            // Another worker may have been quicker.
            let _ = std::fs::remove_dir_all(dir);
        }
    }
}

/// Whose Redis server a run uses.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Server {
    Given,
    /// It is the run's own, and saves nothing.
    Throwaway,
    /// It is the run's own, and keeps its data beside the database.
    Durable,
}

/// What a process needs to join a run. It holds the password, so it is not `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    redis_url: String,
    server: Server,
    pub scope: Scope,
    lease: Duration,
    wait: Duration,
    no_lock: bool,
}

/// One process of a run.
pub struct Node {
    pub(crate) settings: Settings,
    redis: Redis,
    locks: Client,
}

impl Node {
    /// Joins a run that is under way. Its server has worked, so an outage is worth waiting out.
    pub(crate) async fn join(settings: Settings) -> Result<Self> {
        log_to_stderr();
        if settings.server == Server::Given {
            ride_out(|| Self::connect(settings.clone())).await
        } else {
            // Nobody restarts that one.
            Self::connect(settings).await
        }
    }

    /// Also sets the client that `#[distributed_lock]` uses.
    async fn connect(settings: Settings) -> Result<Self> {
        let redis = Redis::new(&settings.redis_url)?;
        let locks = Client::builder()
            .prefix(&settings.scope.key("lock:"))
            .lease(settings.lease)
            .wait(settings.wait)
            .connect(&settings.redis_url)
            .await?;
        locks.set_global_default()?;
        Ok(Self {
            settings,
            redis,
            locks,
        })
    }

    /// The connection for the application's own data.
    pub fn redis(&self) -> Redis {
        self.redis.clone()
    }

    /// The run's keys.
    pub fn scope(&self) -> &Scope {
        &self.settings.scope
    }

    /// False under `--no-lock`.
    pub fn uses_lock(&self) -> bool {
        !self.settings.no_lock
    }

    /// For a service, whose callers may take its answers for lasting. `remedy` names the flag to give.
    pub fn warn_if_nothing_is_kept(&self, remedy: &str) {
        if self.scope().temporary || self.settings.server == Server::Throwaway {
            tracing::warn!(
                "this server keeps nothing once it stops; to keep its data, give {remedy}"
            );
        }
    }

    /// A global default client is not dropped at exit, so its last releases need this.
    pub(crate) async fn close_locks(&self) {
        self.locks.close(TIME_TO_FINISH).await;
    }

    pub(crate) async fn clean_up(&self) {
        self.close_locks().await;
        let scope = self.scope();
        let delete = || self.redis.delete_under(&scope.prefix);
        let deleted = match self.settings.server {
            Server::Given if scope.temporary => ride_out(delete).await,
            Server::Durable if scope.temporary => delete().await,
            _ => Ok(()),
        };
        if let Err(error) = deleted {
            tracing::warn!("keys may be left under {}: {error:#}", scope.prefix);
        }
    }
}

fn log_to_stderr() {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
}

/// Runs `application` on the given Redis server or a throwaway one, and then cleans up.
pub async fn run(
    options: &Options,
    scope: Scope,
    application: impl AsyncFnOnce(&Node) -> Result<Audit>,
) -> Result<Audit> {
    shutdown::listen()?;
    if let Some(url) = options.redis_url() {
        return run_on(Server::Given, url.into(), options, scope, application).await;
    }
    let redis = PrivateRedis::start()?;
    run_on(
        Server::Throwaway,
        redis.throwaway_url(),
        options,
        scope,
        application,
    )
    .await
}

/// Like [`run`], where Redis has data that belongs to `database`. A private server then keeps that
/// data beside the file, and no process with another server may use the file meanwhile.
pub async fn run_beside(
    database: &DatabaseFile,
    options: &Options,
    scope: Scope,
    application: impl AsyncFnOnce(&Node) -> Result<Audit>,
) -> Result<Audit> {
    const RULE: &str = "to share a file, give every process the same --redis-url";
    if options.redis_url().is_some() || database.temporary_dir().is_some() {
        let _claim = Claim::shared(database.path(), RULE).await?;
        return run(options, scope, application).await;
    }
    let Claim(lock) = Claim::sole(database.path(), RULE).await?;
    shutdown::listen()?;
    let redis = PrivateRedis::start_durable(&beside(database.path(), "-redis")?, &lock)?;
    run_on(Server::Durable, redis.url(), options, scope, application).await
}

async fn run_on(
    server: Server,
    redis_url: String,
    options: &Options,
    scope: Scope,
    application: impl AsyncFnOnce(&Node) -> Result<Audit>,
) -> Result<Audit> {
    log_to_stderr();
    let node = Node::connect(Settings {
        redis_url,
        server,
        scope,
        lease: options.lease,
        wait: options.wait,
        no_lock: options.no_lock,
    })
    .await?;
    let outcome = application(&node).await;
    node.clean_up().await;
    outcome
}
