//! TLS through rustls.

mod advice;
mod provider;
mod server_name;

use redis::{ClientTlsConfig, ConnectionAddr, ConnectionInfo, TlsCertificates};

pub(super) use self::advice::explain;
use self::advice::not_pem;
pub(super) use self::server_name::ServerName;
use crate::model::{Error, Result, Settings};
use crate::store::address::Target;

fn certificates(settings: &Settings) -> Option<TlsCertificates> {
    let given = settings.certificates.clone();
    let client_tls = given
        .client_chain_and_key
        .map(|(client_cert, client_key)| ClientTlsConfig {
            client_cert,
            client_key,
        });
    (client_tls.is_some() || given.roots.is_some()).then_some(TlsCertificates {
        client_tls,
        root_cert: given.roots,
    })
}

fn is_encrypted(info: &ConnectionInfo) -> bool {
    matches!(info.addr(), ConnectionAddr::TcpTls { .. })
}

/// Whoever gives a TLS setting expects encryption, so it is not ignored.
pub(super) fn refuse_unused_settings(target: &Target, settings: &Settings) -> Result<()> {
    let given = match (certificates(settings), &settings.tls_server_name) {
        _ if target.servers().any(is_encrypted) => return Ok(()),
        (None, None) => return Ok(()),
        (Some(_), _) => "certificates were",
        (None, Some(_)) => "`tls_server_name` was",
    };
    Err(Error::invalid(format!(
        "{given} given, but the URL does not ask for TLS; start it with rediss"
    )))
}

pub(super) fn configure(info: ConnectionInfo, settings: &Settings) -> Result<ConnectionInfo> {
    if !is_encrypted(&info) {
        return Ok(info);
    }
    provider::install()?;
    let Some(certificates) = certificates(settings) else {
        return Ok(info);
    };
    let chains = [
        certificates.root_cert.as_ref(),
        certificates
            .client_tls
            .as_ref()
            .map(|client| &client.client_cert),
    ];
    if chains
        .into_iter()
        .flatten()
        .any(|pem| !has_certificate(pem))
    {
        return Err(Error::invalid(
            "no certificate was found in the given text; pass the contents of a PEM file",
        ));
    }
    let client = redis::Client::build_with_tls(info, certificates).map_err(not_pem)?;
    Ok(client.get_connection_info().clone())
}

fn has_certificate(pem: &[u8]) -> bool {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    CertificateDer::from_pem_slice(pem).is_ok()
}
