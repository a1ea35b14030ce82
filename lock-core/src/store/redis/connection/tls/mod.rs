//! TLS through rustls, with one configuration for all connections of a deployment.

mod advice;
mod config;
mod provider;
mod unverified;

use std::sync::Arc;
use std::time::Duration;

use redis::ConnectionAddr;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::sync::{mpsc, watch};
use tokio_rustls::TlsConnector;

pub(super) use self::advice::explain;
use self::config::Recipe;
use super::callback;
use crate::model::{Certificates, Error, Provider, Result, Settings};
use crate::protocol::{ClientEvent, Log, Severity, StoreError};
use crate::store::address::Target;

/// The latest configuration that could be built, or else why none could. `None` before the first attempt.
type Latest = Option<Result<Arc<ClientConfig>, StoreError>>;

pub(super) struct Tls {
    /// What to expect in a certificate, in place of the host that is dialled.
    name: Option<ServerName<'static>>,
    source: Source,
}

enum Source {
    Fixed(Arc<ClientConfig>),
    /// The program's provider or the system's store may have new certificates for each dial. Both can
    /// block, so a thread reads them, which ends when `wanted` is dropped.
    Renewed {
        latest: watch::Receiver<Latest>,
        wanted: mpsc::Sender<()>,
        /// How long a dial waits for them while it could use the last ones.
        patience: Duration,
    },
}

impl Tls {
    /// `None` if `target` has no TLS.
    pub(super) fn new(
        target: &Target,
        settings: &Settings,
        log: &Log,
    ) -> Result<Option<Arc<Self>>> {
        let verifies = target.servers().find_map(|server| match server.addr() {
            ConnectionAddr::TcpTls { insecure, .. } => Some(!insecure),
            _ => None,
        });
        let Some(verifies) = verifies else {
            return refuse_unused_settings(settings).map(|()| None);
        };
        // It is not repeated: it may be a URL, with a password.
        let not_a_name = || {
            Error::invalid(
                "`tls_server_name` must be a host name or an IP address, with no scheme, port or `*`",
            )
        };
        let name = settings.tls_server_name.as_deref();
        let name = name
            .map(|name| server_name(name).ok_or_else(not_a_name))
            .transpose()?;
        let name = name.filter(|_| verifies);
        let recipe = Recipe::new(provider::install()?, verifies, &settings.certificates)
            .map_err(Error::invalid)?;
        let provider = settings.certificate_provider.clone();
        let source = if provider.is_none() && !recipe.needs_system_store() {
            Source::Fixed(recipe.build().map_err(Error::invalid)?)
        } else {
            let ((wanted, wishes), (built, latest)) = (mpsc::channel(1), watch::channel(None));
            let task = renew(
                recipe,
                provider,
                settings.timeout,
                wishes,
                built,
                log.clone(),
            );
            callback::spawn("lock-core-tls", task).map_err(|error| Error::Unavailable {
                reason: format!("cannot start a thread to read certificates: {error}"),
            })?;
            Source::Renewed {
                latest,
                wanted,
                patience: settings.timeout / 10,
            }
        };
        Ok(Some(Arc::new(Self { name, source })))
    }

    pub(super) fn name_for(&self, host: &str) -> Result<ServerName<'static>, StoreError> {
        let name = self.name.clone().or_else(|| server_name(host));
        name.ok_or_else(|| {
            StoreError::new(Severity::Invalid, "no certificate can name this host")
                .advise(advice::OTHER_NAME)
        })
    }

    pub(super) async fn connector(&self) -> Result<TlsConnector, StoreError> {
        let (mut latest, wanted, patience) = match &self.source {
            Source::Fixed(config) => return Ok(config.clone().into()),
            Source::Renewed {
                latest,
                wanted,
                patience,
            } => (latest.clone(), wanted, *patience),
        };
        let has_one = matches!(*latest.borrow_and_update(), Some(Ok(_)));
        // If the channel is full, somebody has just asked.
        let _ = wanted.try_send(());
        // Less than `timeout` in any case, so that the caller learns the cause.
        let patience = if has_one { patience } else { patience * 9 };
        let _ = tokio::time::timeout(patience, latest.changed()).await;
        let config = latest.borrow().clone();
        let silence = || {
            Err(StoreError::transient(
                "the certificates could not be read in time",
            ))
        };
        config.unwrap_or_else(silence).map(TlsConnector::from)
    }
}

fn server_name(host: &str) -> Option<ServerName<'static>> {
    host.trim_matches(['[', ']']).to_owned().try_into().ok()
}

/// Builds a configuration for each wish. A failure leaves the last one in use: a renewal on disk writes
/// the certificate and its key one after the other.
async fn renew(
    recipe: Recipe,
    provider: Option<Provider<Certificates>>,
    timeout: Duration,
    mut wishes: mpsc::Receiver<()>,
    latest: watch::Sender<Latest>,
    log: Log,
) {
    let build = async || {
        let invalid = |cause| StoreError::new(Severity::Invalid, cause);
        let Some(provider) = &provider else {
            return recipe.build().map_err(invalid);
        };
        let silence = || StoreError::transient("the certificate provider has not answered");
        let warn = || log(ClientEvent::NoCertificates(silence()));
        let given = callback::ask(provider, timeout, warn)
            .await
            .map_err(|what| {
                StoreError::transient(format_args!("the certificate provider {what}"))
            })?;
        recipe
            .with(&given)
            .and_then(|recipe| recipe.build())
            .map_err(invalid)
    };
    let mut has_warned = false;
    while wishes.recv().await.is_some() {
        let client_is_gone = async { while wishes.recv().await.is_some() {} };
        let built = tokio::select! {
            () = client_is_gone => return,
            built = build() => built,
        };
        latest.send_modify(|latest| match (built, &latest) {
            (Err(error), Some(Ok(_))) => {
                if !std::mem::replace(&mut has_warned, true) {
                    log(ClientEvent::NoCertificates(error));
                }
            }
            (built, _) => (*latest, has_warned) = (Some(built), false),
        });
    }
}

/// Whoever gives a TLS setting expects encryption, so it is not ignored.
fn refuse_unused_settings(settings: &Settings) -> Result<()> {
    let Certificates { roots, client } = &settings.certificates;
    let given = if roots.is_some() || client.is_some() || settings.certificate_provider.is_some() {
        "certificates were"
    } else if settings.tls_server_name.is_some() {
        "`tls_server_name` was"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "{given} given, but the URL does not ask for TLS; start it with rediss"
    )))
}
