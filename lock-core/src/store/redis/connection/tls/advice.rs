//! What to do about a failed handshake. The `redis` crate passes on only the text of rustls's error.

use crate::model::Error;
use crate::protocol::StoreError;

pub(super) const CLIENT_CERTIFICATE: &str =
    "the client's certificate must be X.509 version 3, and the key must be its own";
const UNTRUSTED: &str = "no trusted authority signed it; give the authority's certificate to \
    `root_certificates` (lockctl: --cacert), and have the server send any intermediate ones";
const OTHER_NAME: &str =
    "give a name that the certificate has to `tls_server_name` (lockctl: --tls-server-name)";
const CLIENT_REFUSED: &str = "the server wants a certificate from an authority that it trusts; \
    give one to `client_certificate` (lockctl: --cert and --cert-key)";

/// The first sign that an error has decides.
const ADVICE: [(&str, &str); 12] = [
    ("Unable to build client with TLS", CLIENT_CERTIFICATE),
    ("UnknownIssuer", UNTRUSTED),
    ("BadSignature", UNTRUSTED),
    (
        "CaUsedAsEndEntity",
        "the server presents an authority's certificate, as `openssl req -x509` makes; \
         give it one with basicConstraints=CA:FALSE and a subjectAltName",
    ),
    (
        "UnsupportedCertVersion",
        "the server's certificate is X.509 version 1; issue one of version 3, with a subjectAltName",
    ),
    (
        "not valid for any names",
        "issue the server a certificate with a subjectAltName; a common name is not enough",
    ),
    ("not valid for name", OTHER_NAME),
    ("NotValidForName", OTHER_NAME),
    (
        "certificate expired",
        "renew the server's certificate, or correct this machine's clock",
    ),
    ("certificate not valid yet", "check this machine's clock"),
    ("alert: CertificateRequired", CLIENT_REFUSED),
    ("alert: UnknownCA", CLIENT_REFUSED),
];

pub(crate) fn explain(error: StoreError) -> StoreError {
    match ADVICE.iter().find(|(sign, _)| error.cause().contains(sign)) {
        Some((_, advice)) => error.advise(advice),
        None => error,
    }
}

/// The cause may quote the text, and that may be the private key.
pub(super) fn not_pem<E>(_cause: E) -> Error {
    Error::invalid("a TLS certificate or the client's key is not valid PEM")
}
