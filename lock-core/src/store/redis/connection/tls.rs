//! TLS through rustls.

use redis::cluster::ClusterClientBuilder;
use redis::{ClientTlsConfig, ConnectionAddr, ConnectionInfo, TlsCertificates};

use crate::model::{Error, Result, Settings};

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

pub(crate) fn configure(info: ConnectionInfo, settings: &Settings) -> Result<ConnectionInfo> {
    let encrypted = matches!(info.addr(), ConnectionAddr::TcpTls { .. });
    if encrypted {
        // rustls panics unless it has exactly one provider. This fails if the program chose its own.
        #[allow(
            deprecated,
            reason = "ring builds everywhere; it only lacks post-quantum key exchange"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
    }
    let Some(certificates) = certificates(settings) else {
        return Ok(info);
    };
    if !encrypted {
        return Err(Error::invalid(
            "certificates were given, but the URL does not ask for TLS; start it with rediss",
        ));
    }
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
    // The cause may quote the text, and that may be the private key.
    let client = redis::Client::build_with_tls(info, certificates)
        .map_err(|_| Error::invalid("a TLS certificate or the client's key is not valid PEM"))?;
    Ok(client.get_connection_info().clone())
}

fn has_certificate(pem: &[u8]) -> bool {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    CertificateDer::from_pem_slice(pem).is_ok()
}

pub(crate) fn configure_cluster(
    builder: ClusterClientBuilder,
    settings: &Settings,
) -> ClusterClientBuilder {
    match certificates(settings) {
        Some(certificates) => builder.certs(certificates),
        None => builder,
    }
}
