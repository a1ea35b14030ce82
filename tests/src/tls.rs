use std::fs;

use private_redis::Port;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::Server;

/// A certificate authority made for one test.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its private key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let name = format!("Test authority {}", fastrand::u64(..));
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// The authority's own certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// An identity for `127.0.0.1`, good for a server and for a client.
    pub fn issue(&self) -> Identity {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        Identity {
            certificate: params.signed_by(&key, &self.0).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }
}

/// A server with a TLS port for clients, beside the plain one that raw commands use.
pub struct TlsServer {
    server: Server,
    authority: Authority,
    port: Port,
}

impl TlsServer {
    /// Asks clients for no certificate.
    pub fn start() -> Self {
        Self::start_with(Authority::generate(), &["--tls-auth-clients", "no"])
    }

    /// Demands a client certificate from `authority`, unless `args` say otherwise.
    pub fn start_with(authority: Authority, args: &[&str]) -> Self {
        let port = Port::reserve().unwrap();
        let identity = authority.issue();
        let files = TempDir::new().unwrap();
        let write = |name: &str, pem: &str| {
            let path = files.path().join(name);
            fs::write(&path, pem).unwrap();
            path.display().to_string()
        };
        let tls_args = [
            ["--tls-port", &port.number().to_string()],
            ["--tls-ca-cert-file", &write("ca.pem", &authority.pem())],
            ["--tls-cert-file", &write("cert.pem", &identity.certificate)],
            ["--tls-key-file", &write("key.pem", &identity.key)],
        ];
        // The server has read the files once it is up. They go now, so it cannot be restarted.
        let server = Server::start_with(&[tls_args.as_flattened(), args].concat());
        Self {
            server,
            authority,
            port,
        }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// The TLS port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `rediss://127.0.0.1:PORT/`
    pub fn url(&self) -> String {
        format!("rediss://127.0.0.1:{}/", self.port())
    }
}
