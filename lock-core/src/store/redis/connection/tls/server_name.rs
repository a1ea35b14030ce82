//! Verifying a certificate against another name than the host that is dialled.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use redis::aio::PubSub;
use redis::io::AsyncDNSResolver;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, RedisFuture, RedisResult};
use rustls::pki_types::{self, CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;

use super::advice::{self, not_pem};
use super::provider;
use crate::model::{Error, Result, Settings};

#[derive(Clone)]
pub(crate) struct ServerName {
    name: pki_types::ServerName<'static>,
    connector: TlsConnector,
}

impl ServerName {
    /// `None` if no name was given, or no certificate is verified at `address`.
    pub(crate) fn new(address: &ConnectionAddr, settings: &Settings) -> Result<Option<Self>> {
        let Some(name) = &settings.tls_server_name else {
            return Ok(None);
        };
        // It is not repeated: it may be a URL, with a password.
        let name = name.trim_matches(['[', ']']).to_owned().try_into().map_err(|_| {
            Error::invalid(
                "`tls_server_name` must be a host name or an IP address, with no scheme, port or `*`",
            )
        })?;
        if !matches!(
            address,
            ConnectionAddr::TcpTls {
                insecure: false,
                ..
            }
        ) {
            return Ok(None);
        }
        let connector = Arc::new(client_config(settings)?).into();
        Ok(Some(Self { name, connector }))
    }

    /// The `redis` crate verifies the host that it dials. So the name becomes the host, and
    /// resolves to the real one's addresses.
    pub(crate) fn apply(
        &self,
        info: ConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> (ConnectionInfo, AsyncConnectionConfig) {
        let mut address = info.addr().clone();
        let ConnectionAddr::TcpTls { host, .. } = &mut address else {
            return (info, config);
        };
        let real_host = RealHost(std::mem::replace(host, self.name.to_str().into_owned()));
        (info.set_addr(address), config.set_dns_resolver(real_host))
    }

    /// The `redis` crate takes no resolver for a subscriber, but it takes an open stream.
    pub(crate) async fn subscriber(&self, info: &ConnectionInfo) -> RedisResult<PubSub> {
        let ConnectionAddr::TcpTls { host, port, .. } = info.addr() else {
            return Err(io::Error::from(io::ErrorKind::Unsupported).into());
        };
        let stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        let stream = self.connector.connect(self.name.clone(), stream).await?;
        PubSub::new(info.redis_settings(), stream).await
    }
}

fn client_config(settings: &Settings) -> Result<ClientConfig> {
    let chain = |pem| {
        let certificates = CertificateDer::pem_slice_iter(pem);
        certificates.collect::<Result<Vec<_>, _>>().map_err(not_pem)
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &settings.certificates.roots {
        Some(pem) => chain(pem)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(provider::install()?.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::invalid(error.to_string()))?
        .with_root_certificates(roots);
    let Some((chain_pem, key_pem)) = &settings.certificates.client_chain_and_key else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(key_pem).map_err(not_pem)?;
    let config = builder.with_client_auth_cert(chain(chain_pem)?, key);
    config.map_err(|_| Error::invalid(advice::CLIENT_CERTIFICATE))
}

struct RealHost(String);

impl AsyncDNSResolver for RealHost {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _name: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(lookup_host((self.0.as_str(), port)).await?) as _) })
    }
}
